"""Finds a stored data set's likely wrong labels and near-duplicates."""
