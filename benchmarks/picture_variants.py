"""The ways in which users' pictures differ from a data set's. Each encodes a clean image."""

import io

import numpy as np
from PIL import Image, ImageOps
from scipy.ndimage import distance_transform_edt
from skimage.morphology import skeletonize

SUPERSAMPLING_FACTOR = 4  # pen widths are changed at this multiple of the picture's resolution


def encode_image(image, image_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return file.getvalue()


def encode_transparent(clean):
    image = Image.new("RGBA", clean.size)
    image.putalpha(ImageOps.invert(clean))
    return encode_image(image)


def scale_pen_width(clean, factor):
    upsampled = clean.resize(
        (clean.width * SUPERSAMPLING_FACTOR, clean.height * SUPERSAMPLING_FACTOR),
        Image.Resampling.BICUBIC,
    )
    ink = 1 - np.asarray(upsampled) / 255
    skeleton = skeletonize(ink > 0.35)
    width = ink.sum() / skeleton.sum()
    coverage = np.clip(factor * width / 2 + 0.5 - distance_transform_edt(~skeleton), 0, 1)
    return encode_image(
        Image.fromarray((255 * (1 - coverage)).astype(np.uint8)).reduce(SUPERSAMPLING_FACTOR)
    )


def add_margins(clean):
    page = Image.new("L", (clean.width * 5, clean.height * 4), 255)
    page.paste(clean, (clean.width * 3, clean.height // 2))
    return encode_image(page)


def simulate_paper_photo(clean):
    """Return a JPEG of `clean` on grey, noisy paper that is lit from one corner."""
    rng = np.random.default_rng(0)
    y, x = np.mgrid[: clean.height, : clean.width] / clean.width
    light = 110 + 100 * np.exp(-((x - 0.2) ** 2 + (y - 0.1) ** 2) / 0.7)
    grey = light * (0.25 + 0.75 * np.asarray(clean) / 255) + rng.normal(0, 3, light.shape)
    colour = (grey[..., None] * (1, 0.97, 0.9)).clip(0, 255).astype(np.uint8)
    return encode_image(Image.fromarray(colour), "JPEG", quality=75)


def rotate_with_exif(clean):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    return encode_image(clean.rotate(90, expand=True), "JPEG", quality=90, exif=exif)


VARIANTS = {
    "transparent canvas": encode_transparent,
    "light on dark": lambda clean: encode_image(ImageOps.colorize(clean, "#f0f0e0", "#203028")),
    "coloured ink": lambda clean: encode_image(ImageOps.colorize(clean, "#f0a020", "white")),
    "pen a third as thick": lambda clean: scale_pen_width(clean, 1 / 3),
    "pen three times as thick": lambda clean: scale_pen_width(clean, 3),
    "wide margins": add_margins,
    "four times the size": lambda clean: encode_image(
        clean.resize((clean.width * 4, clean.height * 4), Image.Resampling.BICUBIC)
    ),
    "JPEG on grey, unevenly lit paper": simulate_paper_photo,
    "EXIF rotation": rotate_with_exif,
}
