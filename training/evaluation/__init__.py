"""Metrics, cross-validation, reports and plots."""
