"""Decides which strokes form an object, with the shipped grouping model."""
