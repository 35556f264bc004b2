"""The recognition service, its batcher and its streams."""
