"""The ink features: the ink around each point, independent of stroke and drawing order.

The sketch is rasterized on a small canvas, with a channel for each of four line directions. Each
point then samples a patch of that canvas at two scales.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from strokewise.kernels.feature_constants import (
    CANVAS_SCALE,
    CANVAS_SIZE,
    DIRECTION_COUNT,
    LENGTH_UNITS,
    PATCH_SIZE,
    RASTER_SAMPLE_COUNT,
    SPACINGS,
)
from strokewise.models.layout import Layout


class Surroundings(nn.Module):
    """Computes the ink features. It has no parameters."""

    def __init__(self) -> None:
        super().__init__()
        self.scales = nn.ModuleList(map(_Patches, SPACINGS))

    def forward(self, layout: Layout[Tensor], segment: Tensor, double_angle: Tensor) -> Tensor:
        """Return the ink features [points, INK_FEATURE_COUNT].

        Args:
            layout: The batch.
            segment: [2, points], the drawn (dx, dy) into each point; zero where the pen is up.
            double_angle: [2, points], the cosine and sine of twice that segment's angle.
        """
        # A client that calls a stage directly may pass coordinates beyond ±1.
        xy = layout.points[:2].clamp(-1, 1) * CANVAS_SCALE + CANVAS_SIZE / 2
        sketch_index = (layout.position == 0).cumsum(0) - 1
        canvas = _rasterize_directions(layout, sketch_index, xy, segment, double_angle)
        return torch.cat([patches(canvas, sketch_index, xy) for patches in self.scales], 1)


def _rasterize_directions(
    layout: Layout[Tensor], sketch_index: Tensor, xy: Tensor, segment: Tensor, double_angle: Tensor
) -> Tensor:
    """Return the line length per pixel: [sketches, DIRECTION_COUNT, CANVAS_SIZE, CANVAS_SIZE]."""
    offsets, sketch_count = layout.offsets, layout.offsets.shape[0] - 1
    units = ((segment * segment).sum(0).sqrt() * LENGTH_UNITS).long() + (layout.position == 0)
    ends = units.cumsum(0)
    bounds = F.pad(ends, (1, 0)).index_select(0, offsets)
    start_units, end_units = (bound.index_select(0, sketch_index) for bound in (bounds, bounds[1:]))
    units_per_sample = (end_units - start_units).float() / RASTER_SAMPLE_COUNT
    # Each line's end and its length, in samples.
    end_time, duration = (
        (ends - start_units).float() / units_per_sample,
        units.float() / units_per_sample,
    )

    # Each sample belongs to the last line that starts before it.
    first_samples = (end_time - duration + 0.5).long() + sketch_index * RASTER_SAMPLE_COUNT
    starts = sketch_index.new_zeros(sketch_count * RASTER_SAMPLE_COUNT + 1).scatter_add(
        0, first_samples, torch.ones_like(first_samples)
    )
    line_index = starts[:-1].cumsum(0) - 1
    velocity = segment * CANVAS_SCALE / duration.clamp(min=1e-3)
    ink = torch.cat([double_angle, -double_angle]).relu() * (
        units_per_sample * (CANVAS_SCALE / LENGTH_UNITS)
    )
    samples = torch.cat([xy - velocity * end_time, velocity, ink]).T.index_select(0, line_index)
    samples = samples.view(sketch_count, RASTER_SAMPLE_COUNT, -1).mT
    times = torch.arange(RASTER_SAMPLE_COUNT, device=xy.device) + 0.5
    origin, velocity, ink = torch.split(samples, [2, 2, DIRECTION_COUNT], 1)
    x, y = torch.split((origin + velocity * times).clamp(0, CANVAS_SIZE - 1).long(), 1, 1)
    pixels = (y * CANVAS_SIZE + x).expand(-1, DIRECTION_COUNT, -1)
    if ink.is_cuda:  # CUDA adds in any order. Float64 sums are exact here, so deterministic.
        ink = ink.double()
    canvas = ink.new_zeros(sketch_count, DIRECTION_COUNT, CANVAS_SIZE * CANVAS_SIZE).scatter_add(
        2, pixels, ink
    )
    return canvas.float().view(sketch_count, DIRECTION_COUNT, CANVAS_SIZE, CANVAS_SIZE)


class _Patches(nn.Module):
    """Blurs the canvas into cells of half a spacing, with a margin, and samples every second."""

    blur: Tensor
    patch_offsets: Tensor

    def __init__(self, spacing: int) -> None:
        super().__init__()
        self.cell_size, margin = spacing / 2, PATCH_SIZE - 1
        self.cells_per_side = 2 * CANVAS_SIZE // spacing + 2 * margin
        centers = (torch.arange(self.cells_per_side) - margin + 0.5) * self.cell_size
        distances = (torch.arange(CANVAS_SIZE)[:, None] + 0.5 - centers).abs()
        blur = (1 - distances / spacing).relu() / spacing**0.5
        self.register_buffer("blur", blur, persistent=False)
        steps = 2 * torch.arange(PATCH_SIZE)
        patch_offsets = (steps[:, None] * self.cells_per_side + steps).flatten()
        self.register_buffer("patch_offsets", patch_offsets, persistent=False)

    def forward(self, canvas: Tensor, sketch_index: Tensor, xy: Tensor) -> Tensor:
        cells = ((canvas @ self.blur).mT @ self.blur).permute(0, 2, 3, 1).flatten(0, 2)
        x, y = torch.split((xy / self.cell_size).long(), 1)
        corners = (sketch_index * self.cells_per_side + x) * self.cells_per_side + y
        return F.embedding(corners.T + self.patch_offsets, cells).flatten(1).sqrt()
