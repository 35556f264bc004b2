"""Datasets, training, calibration, few-shot learning and evaluation."""
