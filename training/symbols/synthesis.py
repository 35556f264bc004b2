"""Makes drawings for the classes that the data sets lack, from their real strokes."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator

from strokewise.common.arrays import AnyArray
from strokewise.training.symbols.classes import ARROWS

type Strokes = list[AnyArray]  # each stroke's points, as complex numbers x + yj

ROTATIONS_PER_ARROW = 2
MAX_DASH_ASPECT_RATIO = 0.2  # height over width; a taller `-` is not used as a bar


def synthesize_drawings(
    drawings: Sequence[tuple[str, Strokes]], rng: Generator
) -> Iterator[tuple[str, Strokes]]:
    """Yield rotated copies of the arrows in `drawings`, and a `+` and `=` for each straight `-`."""
    for label, strokes in drawings:
        if label in ARROWS:
            for step in rng.choice(np.arange(1, len(ARROWS)), ROTATIONS_PER_ARROW, replace=False):
                rotation = np.exp(2j * np.pi * step / len(ARROWS))
                rotated_label = ARROWS[(ARROWS.index(label) + step) % len(ARROWS)]
                yield rotated_label, [stroke * rotation for stroke in strokes]
    bars = [
        _normalize_bar(strokes[0])
        for label, strokes in drawings
        if label == "-" and len(strokes) == 1 and _is_horizontal(strokes[0])
    ]
    for bar in bars:
        first, second = (bars[index] for index in rng.integers(len(bars), size=2))
        vertical = first * 1j * rng.uniform(0.7, 1.4) + complex(*rng.normal(0, 0.06, 2))
        yield "+", [bar, vertical] if rng.random() < 0.5 else [vertical, bar]
        lower = second * rng.uniform(0.8, 1.2) + complex(rng.normal(0, 0.07), rng.uniform(0.2, 0.7))
        yield "=", [bar, lower]


def _is_horizontal(stroke: AnyArray) -> bool:
    return bool(np.ptp(stroke.imag) < MAX_DASH_ASPECT_RATIO * np.ptp(stroke.real))


def _normalize_bar(stroke: AnyArray) -> AnyArray:
    """Return `stroke` with width 1, centered on the origin."""
    center = complex(stroke.real.min() + stroke.real.max(), stroke.imag.min() + stroke.imag.max())
    bar: AnyArray = (stroke - center / 2) / np.ptp(stroke.real)
    return bar
