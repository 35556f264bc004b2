"""Decodes a picture or a photo, and applies its EXIF orientation."""

import io
import re
from importlib import import_module
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from strokewise.common.arrays import AnyArray
from strokewise.common.errors import InputError, LimitError, MissingExtraError
from strokewise.sketches.limits import MAX_PICTURE_BYTES, MAX_PIXELS, MEGABYTE

IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "AVIF")
_HEIC_MAGIC = re.compile(rb"(?s)....ftyp(....){0,8}?hei[cmsx]")  # among the declared brands
_TOO_MANY_PIXELS_MESSAGE = f"the picture is over the limit of {MAX_PIXELS // 10**6} megapixels"


def read_image_bytes(file: IO[bytes]) -> bytes:
    """Reads `file` to its end. Raises `LimitError` as soon as it exceeds `MAX_PICTURE_BYTES`."""
    chunks, byte_count = [], 0
    while chunk := file.read(MEGABYTE):
        chunks.append(chunk)
        byte_count += len(chunk)
        if byte_count > MAX_PICTURE_BYTES:
            raise LimitError(f"the file is over the limit of {MAX_PICTURE_BYTES // MEGABYTE} MB")
    return b"".join(chunks)


def decode_image(
    content: Path | bytes | Image.Image | AnyArray, min_size: int = 1536
) -> Image.Image:
    """Returns `content` as an upright image in mode L, RGB or RGBA.

    Args:
        content: A file's path or bytes, a Pillow image, or an array of pixels.
        min_size: A JPEG may be decoded at reduced resolution, down to this many pixels per side.

    Raises:
        InputError: `content` is corrupt, in an unsupported format, or over a limit.
        OSError: The file cannot be read.
    """
    if isinstance(content, Path):
        with content.open("rb") as file:
            content = read_image_bytes(file)
    try:
        if isinstance(content, bytes):
            image = _open_image(content)
            _check_size(*image.size)
            image.draft(None, (min_size, min_size))
        else:
            image = (
                content if isinstance(content, Image.Image) else _convert_array(np.asarray(content))
            )
            _check_size(*image.size)
            image = ImageOps.exif_transpose(image)  # copies, so the caller's image is unchanged
        ImageOps.exif_transpose(image, in_place=True)
        return _normalize_mode(image)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise LimitError(_TOO_MANY_PIXELS_MESSAGE) from None
    except UnidentifiedImageError:
        raise InputError("not a PNG, JPEG, WebP, BMP, GIF, TIFF, HEIC or AVIF picture") from None
    except Exception as error:  # each of Pillow's decoders raises different types
        raise InputError(
            f"the picture is cut off or damaged: {' '.join(str(error).split())}"
        ) from None


def _open_image(content: bytes) -> Image.Image:
    if not _HEIC_MAGIC.match(content):
        return Image.open(io.BytesIO(content), formats=IMAGE_FORMATS)
    try:
        pillow_heif = import_module("pillow_heif")
    except ModuleNotFoundError:
        raise InputError(str(MissingExtraError("imaging", "a HEIC picture"))) from None
    image: Image.Image = pillow_heif.HeifImageFile(io.BytesIO(content))
    return image


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise LimitError(f"{_TOO_MANY_PIXELS_MESSAGE}: it has {width * height:,} pixels")
    if not width * height:
        raise InputError("the picture has no pixels")


def _convert_array(array: AnyArray) -> Image.Image:
    if array.shape == (784,):  # a Quick, Draw! bitmap
        array = array.reshape(28, 28)
    if array.ndim == 4 and len(array) == 1:  # a batch of one
        array = array[0]
    if array.ndim == 3 and len(array) in (1, 3, 4) and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)  # channels first, as in PyTorch
    is_valid_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    if not is_valid_shape or array.dtype.kind not in "buif":
        raise InputError(
            "pixels must be numbers, shaped [height, width], with any 1, 3 or 4 channels first or "
            f"last, not {array.dtype} of shape {array.shape}"
        )
    _check_size(*array.shape[:2])
    if array.dtype != np.uint8 or array.max() == 1:
        low, high = min(float(array.min()), 0), float(array.max())
        if not np.isfinite(high - low):
            raise InputError("a pixel is NaN or infinite")
        white_level = 255 if low == 0 and 2 < high <= 255 else high - low or 1
        array = ((array.astype(np.float32) - low) * (255 / white_level)).round().astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _normalize_mode(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":  # `convert` would clip integer and float pixels
        return _convert_array(np.asarray(image))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)
