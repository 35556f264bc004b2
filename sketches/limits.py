"""Input limits. Input that exceeds one is rejected with a `LimitError` that names it."""

MEGABYTE = 1 << 20

MAX_POINTS = 100_000  # per sketch
MAX_STROKES = 5_000  # per sketch
MAX_ROW_BYTES = 16 * MEGABYTE  # per row, SVG file or request, after decompression
MAX_SKETCHES_PER_CALL = 1_024
MAX_DRAWINGS_PER_MESSAGE = 10_000  # of an Ingest stream
MAX_JSON_BYTES = 256 * MEGABYTE  # per JSON document
MAX_NPZ_MEMBER_BYTES = 1024 * MEGABYTE  # after decompression
MAX_PIXELS = 64_000_000  # per picture
MAX_PICTURE_BYTES = 256 * MEGABYTE
MAX_PICTURES_PER_CALL = 64
MAX_UPLOAD_BYTES = 2 * MEGABYTE  # per stroke file that a client uploads
MAX_EXAMPLES = 2_000  # per call of `teach`
MAX_EXAMPLE_POINTS = 1_000_000  # summed over those examples
MAX_TEXT_LENGTH = 200  # characters of a class's label, or of a stored id or writer
MAX_XML_DEPTH = 100
MAX_XML_ELEMENTS = 100_000  # with every <use> of an SVG expanded
MAX_XML_ENTITY_LENGTH = 1_024  # characters of an entity's value, or of a namespace
# A canvas also paints ruling, erasers and brush outlines, which are not strokes of the sketch.
MAX_MARK_POINTS = 4 * MAX_POINTS
MAX_MARK_STROKES = 4 * MAX_STROKES
MAX_PARQUET_DECODER_BYTES = 512 * MEGABYTE  # of memory

# A longer sketch is not rejected: it is simplified further until it fits.
MAX_NETWORK_POINTS = 1_024
