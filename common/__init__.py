"""Errors, file operations and other utilities that every layer uses."""
