"""Distillation: teachers, their labeled batches, and the two-teacher recipe."""
