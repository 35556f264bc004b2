"""Boards: sketches that hold several objects, which are grouped first and classified second."""
