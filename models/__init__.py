"""The networks, their configs, the model file format and the shipped weights."""
