"""Decoding, tracing and rendering images."""
