"""Finding, reading, writing and downloading files of drawings."""
