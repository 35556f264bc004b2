"""Trains the grouping model on boards that are composed from single drawings."""
