"""Model versions, their backends and their promotion."""
