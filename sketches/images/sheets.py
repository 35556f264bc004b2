"""Finds a sheet of paper in a photo that also shows the desk."""

import numpy as np
from scipy import ndimage

from strokewise.sketches.images.ruled_lines import Floats, Mask, Pixels

_SEARCH_SIZE = 128  # maximum pixels per side while the sheet is located


def find_paper_sheet(pixels: Pixels) -> Mask | None:
    """Returns the interior of a light, sharp-edged sheet on a dark or coloured surface, or None."""
    stride = -(-max(pixels.shape[:2]) // _SEARCH_SIZE)
    samples = pixels[::stride, ::stride].astype(np.float32)
    if min(samples.shape[:2]) < _SEARCH_SIZE // 4:
        return None
    interior = _find_sheet_on_color(samples)
    if interior is None and (interior := _find_light_region(samples.mean(2))) is None:
        return None
    mask: Mask = interior.repeat(stride, 0).repeat(stride, 1)[: len(pixels), : pixels.shape[1]]
    return mask


def _find_sheet_on_color(samples: Floats) -> Mask | None:
    """Finds the sheet by its low saturation, as a wooden desk can be as bright as shaded paper."""
    low, high = samples.min(2), samples.max(2)
    if np.median(abs(np.diff(low))) == 0:  # a program drew it, so a white area is no sheet
        return None
    interior = _find_light_region((low - (high - low)).clip(min=0))
    if interior is None or np.median(low[interior]) < 1.2 * np.median(low[~interior]):
        return None
    # Otherwise it may be a white desk around a coloured note.
    border = np.concatenate([interior[0], interior[-1], interior[:, 0], interior[:, -1]])
    return interior if border.mean() < 0.5 else None


def _find_light_region(grey: Floats) -> Mask | None:
    """Returns the interior of the largest region that is over twice as light as its surround."""
    background = ndimage.grey_closing(np.pad(grey, 7, "edge"), size=7)[7:-7, 7:-7]
    dark, light = np.percentile(background, [1, 95])
    threshold = (dark + light) / 2
    if dark > 0.45 * light or np.mean(np.abs(background - threshold) < (light - dark) / 10) > 0.04:
        return None
    components, component_count = ndimage.label(background > threshold)
    if not component_count:
        return None
    sheet_mask = ndimage.binary_fill_holes(
        components == np.bincount(components.ravel())[1:].argmax() + 1
    )
    interior: Mask = ndimage.minimum_filter(sheet_mask, 5)
    if sheet_mask.all() or interior.mean() < 0.05 or np.mean(grey[sheet_mask] > threshold) < 0.7:
        return None
    return interior
