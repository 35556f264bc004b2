"""Converts images to a backbone's input."""

import io

import numpy as np
from PIL import Image

from strokewise.common.arrays import AnyArray


def open_image(content: bytes) -> Image.Image:
    """Opens a PNG or JPEG that strokewise encoded. It applies none of the limits for user input."""
    return Image.open(io.BytesIO(content), formats=("PNG", "JPEG"))


def resize_to_square(image: Image.Image, size: int) -> AnyArray:
    """Returns `image` as uint8 RGB [size, size, 3]. It is stretched, not cropped."""
    image = image.convert("L") if image.mode == "1" else image
    return np.asarray(image.resize((size, size), Image.Resampling.LANCZOS).convert("RGB"))
