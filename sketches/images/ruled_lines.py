"""Finds the ruled lines of a page that are within 46 degrees of horizontal, by a Hough transform.

A ruled line is straight across most of the picture, and is one of many at an even spacing. Each has
a slope of its own, so the sheet may be rotated and in perspective.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

Pixels = NDArray[np.uint8]  # [height, width, channels]
Mask = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]

MAX_LINE_WIDTH = 9  # pixels
MIN_LINE_COUNT = 6
_MIN_RIDGE_CONTRAST = 5  # of 255
_SAMPLED_COLUMN_COUNT = 96  # each casts at most two votes, whose sum fits a byte
_MIN_COVERAGE = 0.47  # of the picture's width
_MAX_SLOPE = 1.05
_MAX_SLOPE_SPREAD = 0.2  # between the lines of one family, from perspective


class Lines(NamedTuple):
    """The lines `y = center + slope * x`, with x measured from the middle column."""

    centers: Floats
    slopes: Floats
    coverage: float  # the fraction of the picture's width that a typical line spans

    def are_staves(self) -> bool:
        """Returns whether most of the lines are in sets of five, with wider gaps between them."""
        if len(gaps := np.diff(self.centers)) < 9:
            return False
        (ends,) = np.append(gaps > 1.6 * np.median(gaps), True).nonzero()
        return bool(5 * np.sum(np.diff(ends, prepend=-1) == 5) > 0.7 * len(self.centers))


class LineFinder:
    """Samples some columns of a picture for ridges: rows darker than the paper above and below."""

    def __init__(self, pixels: Pixels) -> None:
        self._height, self._width, channel_count = pixels.shape
        columns = np.linspace(1, self._width - 2, _SAMPLED_COLUMN_COUNT).astype(int)
        grey = np.zeros((len(columns), self._height), np.float32)
        for offset in (-1, 0, 1):
            for channel in pixels[:, columns + offset].T:
                grey += channel
        depth = (ndimage.grey_closing(grey, (1, MAX_LINE_WIDTH)) - grey) / (3 * channel_count)
        threshold = max(_MIN_RIDGE_CONTRAST, 4 * float(np.median(depth[::4])))
        self._ridges = (depth > threshold) & (depth >= ndimage.maximum_filter1d(depth, 5))
        self._column_offsets = columns - self._width / 2
        self._slopes = np.arange(-round(_MAX_SLOPE * self._width / 2), self._width / 2 * _MAX_SLOPE)
        self._slopes *= 2 / self._width
        # A line that leaves through the top or the bottom may have its centre outside the picture.
        self._centers = np.arange(-(self._width // 2), self._height + self._width // 2, dtype=float)

    def count_ridges(self) -> NDArray[np.int64]:
        """Returns the number of ridges in each sampled column."""
        counts: NDArray[np.int64] = (self._ridges[:, 1:] & ~self._ridges[:, :-1]).sum(axis=1)
        return counts

    def has_long_bands(self) -> bool:
        """Returns whether most columns have the ridges of two staves, whose lines may merge."""
        return bool(np.percentile(self._ridges.sum(axis=1), 30) >= 10)

    def find_family(self) -> Lines | None:
        """Returns the evenly spaced lines, or None if there are too few."""
        if np.median(self.count_ridges()) < MIN_LINE_COUNT:
            return None
        coverage, chance = self._compute_coverage()
        # The family's slope gives the sharpest profile.
        dominant = int(np.square(np.diff(coverage, axis=1)).sum(axis=1).argmax())
        spread = int(_MAX_SLOPE_SPREAD * self._width / 2)
        nearby = slice(max(dominant - spread, 0), dominant + spread + 1)
        best = coverage[nearby].max(0)
        is_best = coverage[nearby] == best  # a clean line has several, around its true slope
        best_slopes = (is_best * self._slopes[nearby, None]).sum(0) / is_best.sum(0)
        peaks = _select_peaks(best, best > max(_MIN_COVERAGE, chance + 0.3))
        slopes = self._fit_slopes(peaks, best_slopes[peaks], best[peaks])
        if slopes is None:
            return None
        indices = self._slopes.searchsorted(slopes - 1 / self._width).clip(1, len(self._slopes) - 2)
        profile = coverage[indices + np.arange(-1, 2)[:, None], np.arange(len(slopes))].max(axis=0)
        rows = self._column_offsets[:, None] * slopes + self._centers
        visible_fraction = ((rows >= 0) & (rows < self._height)).mean(axis=0)
        typical = float(np.median(best[peaks]))
        full_lines = _select_peaks(profile, profile > chance + 0.88 * (typical - chance))
        gaps = np.diff(full_lines)
        if not _is_evenly_spaced(gaps):
            return None
        # A shorter line is cut by the frame or by ink if it fills a gap, and is ink otherwise.
        is_line = (profile > (chance + typical) / 2 * visible_fraction) & (visible_fraction > 0.04)
        peaks = _select_peaks(profile, is_line)
        distances = abs(peaks[:, None] - full_lines).min(axis=1)
        peaks = peaks[(distances == 0) | (distances > 0.7 * np.median(gaps))]
        return Lines(self._centers[peaks], slopes[peaks], typical)

    def find_margins(self, ruling_coverage: float) -> Lines:
        """Returns the lines near either side that span as much as the ruling across them does."""
        coverage, _ = self._compute_coverage()
        best = coverage.max(axis=0)
        is_near_side = abs(self._centers / self._height - 0.5) > 0.12
        peaks = _select_peaks(best, (best > 0.88 * ruling_coverage) & is_near_side)
        slopes = self._slopes[coverage[:, peaks].argmax(axis=0)]
        return Lines(self._centers[peaks], slopes, ruling_coverage)

    def _compute_coverage(self) -> tuple[Floats, float]:
        """Returns the fraction of each line, [slopes, centers], on a ridge, and that by chance."""
        # A ridge votes within a pixel of itself, and half as much within two, as a sheet bends.
        ridges = self._ridges.view(np.uint8)
        weights = ndimage.maximum_filter1d(ridges, 3) + ndimage.maximum_filter1d(ridges, 5)
        votes = np.zeros((len(self._slopes), len(self._centers)), np.uint8)
        padding = 2 * self._width
        padded_weights = np.pad(weights, ((0, 0), (padding, padding)))
        for offset, column_weights in zip(self._column_offsets, padded_weights, strict=True):
            starts = np.rint(self._slopes * offset + self._centers[0]).astype(int) + padding
            votes += sliding_window_view(column_weights, len(self._centers))[starts]
        return votes / np.float32(2 * len(weights)), float(weights.mean()) / 2

    def _fit_slopes(
        self, peaks: NDArray[np.int64], slopes: Floats, weights: Floats
    ) -> Floats | None:
        """Returns a slope per centre. It is linear, since a plane's parallels meet in a point."""
        if len(peaks) < MIN_LINE_COUNT:
            return None
        fitted = np.full(len(self._centers), np.median(slopes))
        for tolerance in (_MAX_SLOPE_SPREAD / 2, 12 / self._width, 6 / self._width):
            is_inlier = abs(fitted[peaks] - slopes) < tolerance
            if is_inlier.sum() < MIN_LINE_COUNT:
                return None
            fit = np.polyfit(self._centers[peaks], slopes, 1, w=weights**4 * is_inlier)
            fitted = np.polyval(fit, self._centers)
        return fitted


def _select_peaks(profile: Floats, is_candidate: Mask) -> NDArray[np.int64]:
    smoothed = ndimage.uniform_filter1d(profile, 3)
    peaks = np.flatnonzero(is_candidate & (smoothed >= ndimage.maximum_filter1d(smoothed, 7)))
    return peaks[np.diff(peaks, prepend=-9) > 3]


def _is_evenly_spaced(gaps: NDArray[np.int64]) -> bool:
    """Compares adjacent gaps, as perspective changes them slowly. Staves have a second gap."""
    if len(gaps) < MIN_LINE_COUNT - 1:
        return False
    return bool(np.mean(abs(np.diff(gaps)) <= 1 + 0.04 * gaps[1:]) >= 0.58)
