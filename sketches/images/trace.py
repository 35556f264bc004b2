"""Separates a picture's lines from its background, and redraws them at one standard width."""

import io
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageStat

from strokewise.common.arrays import AnyArray, FloatArray, matmul_without_blas
from strokewise.common.errors import InputError, require_extra

with require_extra("imaging", "reading a picture"):
    from scipy import ndimage
    from skimage.morphology import skeletonize

    from strokewise.sketches.images.ruling import remove_ruling, remove_staves
    from strokewise.sketches.images.sheets import find_paper_sheet

Mask = NDArray[np.bool_]
Pixels = NDArray[np.uint8]  # [height, width, channels]

MAX_SEARCH_SIZE = 768  # a larger picture is downsampled to this many pixels per side to find ink
TRACE_SIZE = 448  # pixels per side of the traced image
TRACE_MARGIN = 16
PEN_WIDTH = 5  # pixels of the traced image
MIN_CONTRAST = 12  # of 255; a lower contrast is paper texture or JPEG noise
# The fraction of the typical contrast at which a pixel is ink. A line may straddle two pixels.
INK_THRESHOLD_RATIO = 0.3
# In a picture this small, lines are wide and would merge at INK_THRESHOLD_RATIO.
MAX_BITMAP_SIZE = 64
MAX_SYNTHETIC_NOISE = 0.25  # a picture with less noise was rendered by a program
MIN_FAINT_LINE_CONTRAST = 45  # in a rendered picture, for a line beside darker ones
MIN_WHITE_LEVEL = 235
MAX_BLACK_LEVEL = 64
FIT_GRID_SIZE = 48  # samples per side, to which the paper's colour is fitted


def trace_image(image: Image.Image) -> Image.Image:
    """Returns the lines of `image`, black on white, centred in a 1-bit square of `TRACE_SIZE`.

    Raises:
        InputError: The image is blank.
    """
    pixels = _reduce_image(image)
    sheet_mask = find_paper_sheet(pixels)
    if (unruled_page := _remove_page_ruling(image, pixels, sheet_mask)) is not None:
        # A crop may show too few lines to recognise them, so the search is not repeated.
        ink, threshold, box = _find_ink(*unruled_page)
        return _redraw_skeleton(_crop_and_center(ink, box) >= threshold)
    ink, threshold, box = _find_ink(pixels, sheet_mask)
    left, top, right, bottom = box
    reduction = image.width / ink.shape[1]
    if reduction > 1 and max(right - left, bottom - top) < TRACE_SIZE / 2:
        # The drawing is small: repeat the search on a crop, at a higher resolution.
        padding = max(right - left, bottom - top) / 2 + 4
        corners = np.array(box) + np.array([-padding, -padding, padding, padding])
        _, pixels, sheet_mask = _crop_page(image, sheet_mask, corners * reduction)
        ink, threshold, box = _find_ink(pixels, sheet_mask)
    return _redraw_skeleton(_crop_and_center(ink, box) >= threshold)


def check_traced_png(content: bytes) -> None:
    """Raises `InputError` unless untrusted `content` has the format of `trace_image`'s result."""
    with suppress(Exception), Image.open(io.BytesIO(content), formats=["PNG"]) as image:
        has_traced_format = image.mode == "1" and image.size == (TRACE_SIZE, TRACE_SIZE)
        if has_traced_format and image.getextrema() == (0, 255):
            return
    raise InputError("the picture is not one that strokewise traced: leave `traced` false")


def _reduce_image(image: Image.Image) -> Pixels:
    reduced = _flatten_alpha(image).reduce(-(-max(image.size) // MAX_SEARCH_SIZE))
    return np.atleast_3d(np.asarray(reduced))


def _crop_page(
    image: Image.Image, sheet_mask: Mask | None, corners: AnyArray
) -> tuple[Image.Image, Pixels, Mask | None]:
    """Returns the part of `image` within `corners`, its reduced pixels, and their sheet's mask."""
    x0, y0, x1, y1 = np.clip(corners, 0, image.size * 2).astype(int).tolist()
    cropped = image.crop((x0, y0, x1, y1))
    pixels = _reduce_image(cropped)
    if sheet_mask is None:  # a very small sheet is found only in the crop
        return cropped, pixels, find_paper_sheet(pixels)
    scale = sheet_mask.shape[1] / image.width
    box = x0 * scale, y0 * scale, x1 * scale, y1 * scale
    size = pixels.shape[1], pixels.shape[0]
    mask = Image.fromarray(sheet_mask).transform(size, Image.Transform.EXTENT, box)
    return cropped, pixels, np.asarray(mask) if mask.getbbox() else None


def _remove_page_ruling(
    image: Image.Image, pixels: Pixels, sheet_mask: Mask | None
) -> tuple[Pixels, Mask | None] | None:
    """Returns the page's pixels without its ruling, and its sheet's mask, or None if it has none.

    `pixels` is the reduced `image`. Ruling must cross half of what is searched, so the search is
    in a crop around the sheet, with the desk in the paper's colour.
    """
    if sheet_mask is not None:
        corners = np.array(_find_bounding_box(sheet_mask)) * image.width / pixels.shape[1]
        image, pixels, sheet_mask = _crop_page(image, sheet_mask, corners)
    if sheet_mask is not None:
        paper_color = np.median(pixels[sheet_mask][::7], axis=0).astype(np.uint8)
        pixels = np.where(sheet_mask[..., None], pixels, paper_color)
    unruled_pixels = remove_ruling(pixels)
    if unruled_pixels is None:
        unruled_pixels = remove_staves(pixels, lambda: _flatten_alpha(image))
    return None if unruled_pixels is None else (unruled_pixels, sheet_mask)


def _find_ink(
    pixels: Pixels, sheet_mask: Mask | None
) -> tuple[FloatArray, float, tuple[int, int, int, int]]:
    """Returns each pixel's contrast with the paper, the ink threshold, and the bounding box."""
    for ink, noise in _generate_ink_candidates(pixels, sheet_mask):
        noise_floor = _compute_noise_floor(noise)
        ink_values = ink[ink > noise_floor]
        if ink_values.size:
            ratio = INK_THRESHOLD_RATIO if max(pixels.shape[:2]) > MAX_BITMAP_SIZE else 0.5
            threshold = max(ratio * float(np.percentile(ink_values, 90)), noise_floor)
            # On real paper, faint lines are usually part of the paper.
            if noise < MAX_SYNTHETIC_NOISE:
                ink[_find_faint_lines(ink, threshold)] = 2 * threshold
            return ink, threshold, _find_bounding_box(ink >= threshold)
    raise InputError("the picture is blank: nothing in it stands out from the background")


def _generate_ink_candidates(
    pixels: Pixels, sheet_mask: Mask | None
) -> Iterator[tuple[FloatArray, float]]:
    """Yields candidate contrast maps, each with the paper's noise level, most probable first."""
    if sheet_mask is not None:
        contrast, noise = _compute_contrast(pixels, sheet_mask)
        yield _remove_shadows(contrast * sheet_mask, _compute_noise_floor(noise)), noise
        if noise >= MAX_SYNTHETIC_NOISE:  # a photographed sheet that is blank
            return
    else:
        contrast, noise = _compute_contrast(pixels, None)
        if noise >= MAX_SYNTHETIC_NOISE or not _is_one_large_shape(contrast):
            yield _remove_shadows(contrast, _compute_noise_floor(noise)), noise
            return
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    yield np.abs(pixels - np.median(border, axis=0).astype(np.float32)).max(axis=2), 0


def _is_one_large_shape(contrast: FloatArray) -> bool:
    """Returns whether the fitted paper is really a filled shape, surrounded by the true paper."""
    border = np.concatenate([contrast[0], contrast[-1], contrast[:, 0], contrast[:, -1]])
    return bool(border.min() > MIN_CONTRAST) and ndimage.label(contrast > MIN_CONTRAST)[1] == 1


def _compute_noise_floor(noise: float) -> float:
    return min(max(MIN_CONTRAST, 9 * noise), 5 * MIN_CONTRAST)


def _find_faint_lines(ink: FloatArray, threshold: float) -> Mask:
    """Returns the lines below `threshold` that are not the antialiased edges of darker lines."""
    faint: Mask = (ink > MIN_FAINT_LINE_CONTRAST) & ~ndimage.maximum_filter(ink >= threshold, 5)
    if faint.any():
        components, _ = ndimage.label(faint, np.ones((3, 3)))
        faint &= np.bincount(components.ravel())[components] > max(ink.shape) / 16
    return faint


def _find_bounding_box(ink: Mask) -> tuple[int, int, int, int]:
    """Returns `(left, top, right, bottom)` of `ink`, ignoring very small components."""
    components, _ = ndimage.label(ink, np.ones((3, 3)))
    areas = np.bincount(components[ink])
    significant_ink = (areas >= min(areas.sum() / 500, areas.max()))[components] & ink
    rows = np.flatnonzero(significant_ink.any(axis=1))
    columns = np.flatnonzero(significant_ink.any(axis=0))
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1


def _crop_and_center(ink: FloatArray, box: tuple[int, int, int, int]) -> FloatArray:
    cropped = Image.fromarray(ink).crop(box)
    scale = (TRACE_SIZE - 2 * TRACE_MARGIN) / max(cropped.size)
    width, height = (max(round(size * scale), 1) for size in cropped.size)
    frame = Image.new("F", (TRACE_SIZE, TRACE_SIZE))
    frame.paste(
        cropped.resize((width, height), Image.Resampling.BICUBIC),
        ((TRACE_SIZE - width) // 2, (TRACE_SIZE - height) // 2),
    )
    return np.asarray(frame)


def _redraw_skeleton(ink: Mask) -> Image.Image:
    """Draws the skeleton of `ink` at `PEN_WIDTH`. A region much wider than a line stays filled."""
    skeleton: Mask = skeletonize(ink)
    line_width = np.count_nonzero(ink) / max(int(np.count_nonzero(skeleton)), 1)
    filled = ndimage.minimum_filter(ink, int(min(2.5 * line_width + 2, TRACE_SIZE / 7)))
    return Image.fromarray(~ndimage.maximum_filter(skeleton | filled, PEN_WIDTH))


def _flatten_alpha(image: Image.Image) -> Image.Image:
    """Returns `image` without transparency.

    If it has only lines on a transparent canvas, the alpha channel is the ink, whatever its colour,
    unless some lines are paint of the page's colour. Any other image is composited over the page.
    """
    if image.mode != "RGBA":
        return image
    alpha = image.getchannel("A")
    is_visible = np.asarray(alpha.reduce(-(-max(image.size) // 512))) > 16
    is_filled = ndimage.minimum_filter(is_visible, max(max(is_visible.shape) // 24, 3))
    histogram = np.array(image.convert("L").histogram(alpha))
    is_all_light = histogram[:160].sum() <= 0.005 * histogram.sum()
    is_transparent = alpha.getextrema() != (255, 255)
    has_white = histogram[MIN_WHITE_LEVEL:].sum() > 0.02 * histogram.sum()
    is_mixed = is_transparent and has_white and not is_all_light
    page_color = _infer_page_color(image) if is_mixed else None
    has_only_lines = is_all_light or is_filled.sum() <= 0.02 * is_visible.sum()
    if is_transparent and has_only_lines and page_color is None:
        return alpha
    border = np.concatenate([is_visible[0], is_visible[-1], is_visible[:, 0], is_visible[:, -1]])
    if is_transparent and border.mean() > 0.9:  # a painted page, in which an eraser left holes
        page_color = "#{:02x}{:02x}{:02x}".format(*ImageStat.Stat(image, alpha).median)
    canvas = Image.new("RGB", image.size, page_color or "white")
    canvas.paste(image, mask=alpha)
    return canvas


def _infer_page_color(image: Image.Image) -> str | None:
    """Returns the colour behind a transparent canvas, if lines of that colour were its eraser.

    An eraser is wider than the pen. Besides, a black pen shows only on a light page.
    """
    reduction = -(-max(image.size) // 1024)
    size = -(-image.width // reduction), -(-image.height // reduction)
    grey, alpha = np.asarray(image.resize(size, Image.Resampling.NEAREST).convert("LA")).T
    is_opaque = alpha > 128
    is_white, is_dark = is_opaque & (grey >= MIN_WHITE_LEVEL), is_opaque & (grey < 160)
    if is_dark.sum() < max(size) / 4:
        return None

    def measure_width(mask: Mask) -> float:
        edge_count = np.count_nonzero(mask[1:] != mask[:-1]) + np.count_nonzero(np.diff(mask))
        return float(mask.sum() / (edge_count + 1))

    white_width, dark_width = measure_width(is_white), measure_width(is_dark)
    is_black = np.median(grey[is_dark]) < MAX_BLACK_LEVEL
    is_black_brush = is_black and dark_width > 2 * white_width
    if is_black_brush and is_white.sum() / (white_width + 0.1) > max(size):
        return "black"
    return "white" if is_black or white_width > 1.5 * dark_width else None


def _compute_contrast(pixels: Pixels, sheet_mask: Mask | None) -> tuple[FloatArray, float]:
    """Returns each pixel's distance from the paper's colour, and the paper's noise level.

    That colour is a robust biquadratic fit, which follows uneven lighting. It is fitted to the
    pixels in `sheet_mask`, or to the whole image if that is None.
    """
    height, width, channels = pixels.shape
    rows, columns = (
        np.linspace(0, size - 1, FIT_GRID_SIZE).astype(int) for size in (height, width)
    )
    samples = pixels[rows][:, columns].reshape(-1, channels).astype(np.float64)
    row_basis, column_basis = (
        np.vander(np.linspace(-1, 1, size, dtype=np.float32), 3) for size in (height, width)
    )
    basis = np.kron(row_basis[rows], column_basis[columns]).astype(np.float64)
    if sheet_mask is not None:
        is_on_sheet = sheet_mask[rows][:, columns].ravel()
        samples, basis = samples[is_on_sheet], basis[is_on_sheet]
    residuals = np.abs(samples - np.median(samples, axis=0)).max(axis=1)
    for _ in range(4):
        is_paper = residuals <= 3 * np.median(residuals) + 1
        # Solve the normal equations: a tall system would leave BLAS's threads spin-waiting.
        weighted_basis = (basis * is_paper[:, None]).T
        coefficients = np.linalg.lstsq(
            weighted_basis @ basis, weighted_basis @ samples, rcond=None
        )[0]
        residuals = np.abs(samples - basis @ coefficients).max(axis=1)
    distances = np.zeros((height, width), np.float32)
    coefficient_matrices = coefficients.T.reshape(-1, 3, 3).astype(np.float32)
    for channel, channel_coefficients in enumerate(coefficient_matrices):
        paper_colour = matmul_without_blas(row_basis @ channel_coefficients, column_basis.T.copy())
        np.maximum(distances, np.abs(pixels[..., channel] - paper_colour), out=distances)
    return distances, float(np.median(residuals))


def _remove_shadows(contrast: FloatArray, noise_floor: float) -> FloatArray:
    """Subtracts regions that are wider than any pen, such as a shadow, but keeps filled shapes."""
    wide_regions: FloatArray = ndimage.grey_opening(contrast, size=max(max(contrast.shape) // 8, 7))
    if wide_regions.max() > noise_floor:
        components, _ = ndimage.label(wide_regions > max(float(contrast.max()) / 2, noise_floor))
        border_components = np.concatenate(
            [components[0], components[-1], components[:, 0], components[:, -1]]
        )
        wide_regions[(components > 0) & ~np.isin(components, border_components)] = 0
    return contrast - wide_regions
