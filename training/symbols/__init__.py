"""Prepares the training data of the bundled `symbols` model. Imports no torch."""
