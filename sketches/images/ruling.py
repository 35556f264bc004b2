"""Paints the ruling out of a picture of lined, squared, dotted or music paper.

Ink on a ruled line survives where it is darker than the line in any colour channel, or crosses it.
Darkness is a fraction of the paper's brightness, so uneven lighting does not change it.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy import ndimage

from strokewise.sketches.images.ruled_lines import (
    MAX_LINE_WIDTH,
    MIN_LINE_COUNT,
    Floats,
    LineFinder,
    Lines,
    Mask,
    Pixels,
)

_MIN_PICTURE_SIZE = 128  # pixels on the shorter side
_MIN_DOT_COUNT = 80
_STAVE_MAGNIFICATION = 3
_MIN_DARKNESS = 0.05
_MIN_INK_RATIO = 1.3  # of the ruling's darkness
_MAX_BLANK_PAGE_DARKNESS = 0.45  # darker lines with no other ink are themselves the drawing


def remove_ruling(pixels: Pixels) -> Pixels | None:
    """Returns `pixels` with the ruling in the paper's colour, or None if there is no ruling."""
    if min(pixels.shape[:2]) < _MIN_PICTURE_SIZE:
        return None
    # A dark picture is light lines on a board, or else a small sheet on a dark desk.
    if np.median(pixels[::8, ::8]) < 100:
        inverted = _remove_dark_ruling(255 - pixels)
        if inverted is not None:
            return 255 - inverted
    return _remove_dark_ruling(pixels)


def remove_staves(pixels: Pixels, get_source: Callable[[], Image.Image]) -> Pixels | None:
    """Like `remove_ruling`, for near-horizontal lines that are too close together in `pixels`.

    It searches a copy with more rows, of the image that `pixels` was reduced from.
    """
    height, width, _ = pixels.shape
    if min(height, width) < _MIN_PICTURE_SIZE or not LineFinder(pixels).has_long_bands():
        return None
    size = width, _STAVE_MAGNIFICATION * height
    unruled = _remove_dark_ruling(_resize_pixels(get_source(), size))
    if unruled is None:
        return None
    return _resize_pixels(Image.fromarray(unruled.squeeze()), (width, height))


def _resize_pixels(image: Image.Image, size: tuple[int, int]) -> Pixels:
    return np.atleast_3d(np.asarray(image.resize(size, Image.Resampling.BOX)))


def _remove_dark_ruling(pixels: Pixels) -> Pixels | None:
    finders = [LineFinder(pixels.swapaxes(0, axis)) for axis in (0, 1)]
    families = [finder.find_family() for finder in finders]
    may_have_dots = all(
        (finder.count_ridges() >= MIN_LINE_COUNT + 2).mean() > 0.12 for finder in finders
    )
    if not any(families) and not may_have_dots:
        return None
    paper = _estimate_paper(pixels)
    darkness = (paper - pixels) / np.maximum(paper, 1)
    levels = np.zeros_like(darkness)  # the darkness of the ruling alone
    if any(families):
        for axis, (finder, family) in enumerate(zip(finders, families, strict=True)):
            lines = family or finder.find_margins(next(filter(None, families)).coverage)
            _add_line_levels(lines, darkness.swapaxes(0, axis), levels.swapaxes(0, axis))
    else:
        _add_dot_levels(darkness, levels)
    is_ruled, contrast = _reduce_channels(levels) > 0, _reduce_channels(darkness)
    if not is_ruled.any() or is_ruled.all():
        return None
    noise_floor = max(5 * float(np.median(abs(darkness[~is_ruled][::7]))), _MIN_DARKNESS)
    is_ink = _reduce_channels(darkness - _MIN_INK_RATIO * levels) > noise_floor
    typical_level = np.median(levels[is_ruled][::7], axis=0)
    typical_darkness = float(typical_level.max())
    is_distinct = _reduce_channels(darkness - _MIN_INK_RATIO * typical_level) > noise_floor
    is_ink = _remove_remnants(is_ink, is_distinct)
    has_ink = bool(is_ink.sum() > 0.5 * max(is_ink.shape))
    is_music_paper = has_ink and any(family and family.are_staves() for family in families)
    if (
        any(families)
        and not is_music_paper
        and not _is_paper_ruling(is_ink, has_ink, contrast, is_ruled, typical_darkness)
    ):
        return None
    # Ink that is no darker than the ruling is restored where it continues on both sides.
    is_kept = ndimage.grey_closing(is_ink, 7) | (ndimage.maximum_filter(is_ink, 3) & ~is_ruled)
    return np.where(is_kept[..., None], pixels, paper.round().clip(0, 255).astype(np.uint8))


def _reduce_channels(values: Floats) -> Floats:
    """Returns the largest channel. NumPy is several times slower along the last axis."""
    maximum: Floats = np.maximum.reduce(list(values.transpose(2, 0, 1)))
    return maximum


def _estimate_paper(pixels: Pixels) -> Floats:
    """Returns the paper's colour under each pixel, which keeps the edges of the sheet."""
    smoothed = ndimage.uniform_filter(pixels.astype(np.float32), (3, 3, 1))
    closed = ndimage.grey_closing(smoothed, (MAX_LINE_WIDTH + 4, MAX_LINE_WIDTH + 4, 1))
    # A closing follows the peaks of the noise.
    paper: Floats = closed - np.percentile((closed - smoothed)[::5, ::5], 25)
    return paper


def _add_line_levels(lines: Lines, darkness: Floats, levels: Floats) -> None:
    """Adds each line's darkness, per channel, to a band of `levels` around it."""
    height, width, _ = darkness.shape
    columns, offsets = np.arange(width), np.arange(-3, 4)[:, None]
    bands, quantiles = [], []
    percentiles = 100 - lines.coverage * np.array([88, 30])  # of the part that is on the page
    for center, slope in zip(lines.centers, lines.slopes, strict=True):
        rows = np.rint(center + slope * (columns - width / 2)).astype(int)
        is_inside = (rows >= -2) & (rows < height + 2)
        bands.append(((rows[is_inside] + offsets).clip(0, height - 1), columns[is_inside]))
        quantiles.append(np.percentile(darkness[bands[-1]].max(axis=0), percentiles, axis=0))
    if not bands:
        return
    # Ink may follow part of most lines. A bold line or a margin is dark along all of its length.
    faint, median = np.percentile([upper for _, upper in quantiles], [20, 50], axis=0)
    typical = np.minimum(median, 1.3 * faint)
    are_staves = lines.are_staves()
    for band, (lower, _) in zip(bands, quantiles, strict=True):
        is_full_length = len(band[1]) > 0.8 * width
        level = np.maximum(typical, 1.25 * lower * is_full_length).clip(min=1e-3)
        if are_staves:  # full bands would cover a stave, and hide ink that is as dark as its lines
            profile = np.percentile(_reduce_channels(darkness[band]), 75, axis=1)
            level = level * (profile >= 0.15 * profile.max())[:, None, None]
        # Where two lines cross, blur makes them darker than either.
        levels[band] = np.maximum(levels[band], level) + np.minimum(levels[band], level) / 2


def _add_dot_levels(darkness: Floats, levels: Floats) -> None:
    """Sets `levels` around the specks, if most of them form a lattice across the picture."""
    grey = _reduce_channels(darkness)
    threshold = max(_MIN_DARKNESS, 6 * float(np.median(abs(grey[::3, ::3]))))
    components, _ = ndimage.label(grey > threshold)
    areas = np.bincount(components.ravel())
    is_speck = (areas >= 2) & (areas <= (max(grey.shape) / 90) ** 2)
    if is_speck.sum() < _MIN_DOT_COUNT:
        return
    from scipy.spatial import KDTree

    is_dot = is_speck[components]
    sums = [np.bincount(components[is_dot], axis, len(areas)) for axis in np.nonzero(is_dot)]
    centers = np.stack(sums, axis=1)[is_speck] / areas[is_speck, None]
    distances = KDTree(centers).query(centers, 4)[0][:, 1:]
    spacing = np.median(distances[:, 0])
    is_on_lattice = (abs(distances - spacing) < 0.15 * spacing).all(axis=1)
    if is_on_lattice.mean() > 0.5 and (np.ptp(centers[is_on_lattice], 0) / grey.shape).min() > 0.5:
        level = np.percentile(darkness[is_dot], 98, axis=0)
        is_ink = (components > 0) & ~is_dot
        ink_level = np.percentile(darkness[is_ink], 75, axis=0) if is_ink.any() else level
        if (ink_level > 1.2 * _MIN_INK_RATIO * level + _MIN_DARKNESS).any():
            is_dot |= is_ink  # which includes the dots that touch it
        levels[ndimage.maximum_filter(is_dot, 3)] = level


def _remove_remnants(is_ink: Mask, is_distinct: Mask) -> Mask:
    """Removes specks, and the ruling that is left at the page's edges or where the page bends.

    Args:
        is_ink: The pixels that the ruling does not account for.
        is_distinct: The pixels that are darker than typical ruling in some channel.
    """
    components, count = ndimage.label(ndimage.grey_closing(is_ink, 7), np.ones((3, 3)))
    areas = np.bincount(components[is_ink], minlength=count + 1)
    distinct_areas = np.bincount(components[is_ink & is_distinct], minlength=count + 1)
    is_at_border = np.zeros(count + 1, np.bool_)
    for border in components[:6], components[-6:], components[:, :6], components[:, -6:]:
        is_at_border[border] = True
    is_kept = (areas > 5) & ~(is_at_border & (areas < 0.1 * areas.max()))
    main = distinct_areas.argmax()
    if distinct_areas[main] > max(0.4 * areas[main], max(is_ink.shape) / 4):
        is_ink = is_ink & ndimage.maximum_filter(is_distinct, 9)
    mask: Mask = is_ink & is_kept[components]
    return mask


def _is_paper_ruling(
    is_ink: Mask, has_ink: bool, contrast: Floats, is_ruled: Mask, darkness: float
) -> bool:
    """Returns False if the lines are a drawing's own, as in a table made with a line tool."""
    if has_ink and np.percentile(contrast[is_ink], 75) > _MIN_INK_RATIO * darkness:
        return True
    # Otherwise the ruling must reach the picture's edges, and the ink must not.
    is_line = is_ruled & (contrast > darkness / 2)
    for axis in (0, 1):
        if is_line.any(axis=axis).mean() > 0.97:
            if not has_ink:
                return darkness < _MAX_BLANK_PAGE_DARKNESS
            if np.ptp(np.flatnonzero(is_ink.any(axis=axis))) < 0.92 * is_ink.shape[1 - axis]:
                return True
    return False
