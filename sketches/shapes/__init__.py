"""Fits clean geometric shapes to rough strokes, and renders them."""
