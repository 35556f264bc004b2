"""The outline: a descriptor of where a sketch's ink lies, for the classes of a taught model.

The branches are trained to be nearly invariant to reflection, so they barely separate ← from →.
The outline does, with no weights: it is the lowest Fourier coefficients of the ink and of its
direction.
"""

import math

import torch
from torch import Tensor, nn

from strokewise.models.augmenter import compute_steps
from strokewise.models.config import OUTLINE_WIDTH
from strokewise.models.layout import Layout
from strokewise.models.pooling import pool_sketches

# Opposite wave vectors give conjugate coefficients, so only a half-plane is used.
_WAVE_VECTORS = sorted(
    ((x, y) for x in range(4) for y in range(-3, 4) if (x, y) > (0, 0)),
    key=lambda wave: math.hypot(*wave),
)[: OUTLINE_WIDTH // 6]
PERIOD = 4.0  # of the longest wave; the sketch spans 2
DOT_LENGTH = 0.01  # added to each segment's length, so that an isolated point has ink


class Outline(nn.Module):
    """Computes each sketch's outline. It has no parameters."""

    waves: Tensor

    def __init__(self) -> None:
        super().__init__()
        waves = torch.tensor(_WAVE_VECTORS).T * (2 * math.pi / PERIOD)
        self.register_buffer("waves", waves.contiguous(), persistent=False)

    def forward(self, layout: Layout[Tensor]) -> Tensor:
        """Return float32 [sketches, OUTLINE_WIDTH]."""
        with torch.autocast(layout.points.device.type, enabled=False):
            steps = compute_steps(layout)
            step = (steps[:2] * steps[2:]).T
            x, y = torch.split(step, 1, 1)
            length = (x * x + y * y).sqrt() + DOT_LENGTH
            # A wave's mean along a segment is its value at the middle, times a sinc.
            phase = (layout.points[:2].T - step / 2) @ self.waves
            half_phase = (step @ self.waves / 2).abs() + 1e-4
            segment_means = torch.cat([phase.cos(), phase.sin()], 1) * (
                half_phase.sin() / half_phase
            ).repeat(1, 2)
            # Twice the angle is invariant to reversing the segment.
            channels = length, (x * x - y * y) / length, 2 * x * y / length
            ink = torch.cat([length, *(channel * segment_means for channel in channels)], 1)
            means = pool_sketches(ink, layout)[:, : ink.shape[1]]
            return means[:, 1:] / means[:, :1]
