"""Photo search, its indexer and its index file."""
