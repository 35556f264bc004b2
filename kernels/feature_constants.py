"""The sizes of the input features, which their kernel and their reference share."""

PEN_FEATURE_COUNT = 40

CANVAS_SIZE = 32  # pixels per side
CANVAS_SCALE = 0.499 * CANVAS_SIZE  # pixels from the canvas's center to a coordinate of 1
RASTER_SAMPLE_COUNT = 256  # evenly spaced along a sketch's lines; usually over one per pixel
LENGTH_UNITS = 256  # per half canvas. Sums of integer lengths cannot depend on the batch.
DIRECTION_COUNT = 4
PATCH_SIZE = 5  # samples per side
SPACINGS = (2, 4)  # pixels between two samples, at each scale
INK_FEATURE_COUNT = len(SPACINGS) * PATCH_SIZE * PATCH_SIZE * DIRECTION_COUNT
