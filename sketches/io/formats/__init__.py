"""One module per file format, and their shared helpers.

Each format has `read_drawings(stream, name)`. It yields each valid drawing, yields an `InputError`
for each invalid one, and raises `InputError` if the rest of the file is unreadable. A drawing's
`source` is `name` if it is the whole file, and `name:number` otherwise.
"""
