"""Datasets, splits, sampling, augmentation and batch loading."""
