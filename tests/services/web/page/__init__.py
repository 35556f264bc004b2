"""The drawing page, in a real browser. As a package, its tests share fixtures and end them."""
