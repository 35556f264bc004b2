"""The recipe of the network that chooses among the outlines that `fit_shape` fits."""
