"""The JSON of canvas libraries and whiteboards. Each module has `list_items(value)`."""
