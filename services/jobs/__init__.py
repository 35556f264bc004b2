"""The training service, its workers and their training processes."""
