"""Reads photos, and makes the enhanced and edge variants that the second paper trains on."""

from typing import Literal

import numpy as np
from PIL import Image

from strokewise.common.arrays import FloatArray
from strokewise.common.errors import InputError
from strokewise.sketches.images.decode import decode_image, read_image_bytes
from strokewise.sketches.io.discovery import DECOMPRESSION_ERRORS, InputFile, make_read_error

Variant = Literal["plain", "enhanced", "edges"]

MAX_PHOTO_SIZE = 256  # pixels on the longer side
# Perona and Malik's diffusion
DIFFUSION_STEP_COUNT = 10
EDGE_CONTRAST = 0.08  # a larger brightness difference is preserved, and a smaller one smoothed
ENHANCING_SIGMA = 0.5


def read_photo(file: InputFile) -> Image.Image:
    """Returns the photo in RGB, downsampled to at most `MAX_PHOTO_SIZE` pixels per side.

    Raises:
        InputError: The file is unreadable, corrupt or over a limit.
    """
    try:
        with file.open() as stream:
            image = decode_image(read_image_bytes(stream), MAX_PHOTO_SIZE)
    except InputError as error:
        error.source = file.name
        raise
    except (OSError, *DECOMPRESSION_ERRORS) as error:
        raise make_read_error(error, file.name) from None
    image.thumbnail((MAX_PHOTO_SIZE, MAX_PHOTO_SIZE))
    canvas = Image.new("RGB", image.size, "white")
    canvas.paste(image, mask=image if image.mode == "RGBA" else None)
    return canvas


def make_variant(image: Image.Image, kind: Variant) -> Image.Image:
    """Returns `image` unchanged, denoised and sharpened, or as a Canny edge map, by `kind`."""
    if kind == "plain":
        return image
    from scipy.ndimage import gaussian_filter, maximum_filter
    from skimage.feature import canny

    smoothed = apply_anisotropic_diffusion(np.divide(np.asarray(image), 255, dtype=np.float32))
    if kind == "enhanced":  # eq. 1
        sharpened = 2 * smoothed - gaussian_filter(smoothed, ENHANCING_SIGMA, axes=(0, 1))
        return Image.fromarray((sharpened.clip(0, 1) * 255).round().astype(np.uint8))
    edges = maximum_filter(canny(smoothed.mean(2), sigma=1.5), 2)
    square = Image.new("1", (max(image.size),) * 2, 1)  # square, like a traced sketch
    corner = (square.width - image.width) // 2, (square.height - image.height) // 2
    square.paste(Image.fromarray(~edges), corner)
    return square


def apply_anisotropic_diffusion(pixels: FloatArray) -> FloatArray:
    """Returns a copy of `pixels`, [height, width, channels], smoothed except at the edges."""
    pixels = pixels.copy()
    for _ in range(DIFFUSION_STEP_COUNT):
        for view in (pixels, pixels.swapaxes(0, 1)):
            gradient = view[1:] - view[:-1]
            flux = 0.2 * gradient / (1 + (gradient / EDGE_CONTRAST) ** 2)
            view[:-1] += flux
            view[1:] -= flux
    return pixels


def augment_photo(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Returns `image` mirrored with probability 0.5, and rotated by up to 15 degrees."""
    if rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return image.rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR, fillcolor="white")
