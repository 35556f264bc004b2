"""The augmenter, which embeds each point for the Transformer, and its input features."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from strokewise.kernels.dispatch import uses_kernels
from strokewise.kernels.feature_constants import INK_FEATURE_COUNT, PEN_FEATURE_COUNT
from strokewise.kernels.features import compute_features
from strokewise.models.config import Config
from strokewise.models.layout import Layout
from strokewise.models.projection import Projection, apply_layer_pair
from strokewise.models.surroundings import Surroundings

STEP_FEATURE_COUNT = 3
AUTOENCODER_WIDTHS = (16, 32, 64)


def compute_steps(layout: Layout[Tensor]) -> Tensor:
    """Return (Δx, Δy, pen) of eq. 1 as [3, points]. A sketch starts with the token (0, 0, 0)."""
    return torch.cat([_compute_displacements(layout), layout.points[2:]])


def _compute_displacements(layout: Layout[Tensor]) -> Tensor:
    xy = layout.points[:2]
    return (xy - _shift_points(xy, 1)) * (layout.position > 0)


def _shift_points(x: Tensor, shift: int) -> Tensor:
    """Shift `x` right by `shift` along its last axis, or left if negative, filling with zeros."""
    return F.pad(x, (shift, -shift))


class Geometry(nn.Module):
    """Embeds each point from its pen features, those of the two previous points, and nearby ink.

    Pen features encode a point's coordinates and its incoming and outgoing steps. `mix` and `out`
    project them; `look` and `seen` project the ink features. All four are stored tensor names.

    Args:
        config: Gives the output `width`, and `surroundings`, the ink layers' hidden width.
        across_strokes: Whether the previous points may belong to an earlier stroke.
    """

    waves: Tensor
    phases: Tensor
    angles: Tensor

    def __init__(self, config: Config, across_strokes: bool) -> None:
        super().__init__()
        self.across_strokes = across_strokes
        # Sines and cosines of x and of y, at four frequencies an octave apart.
        octaves = torch.tensor([[0.5], [1.0], [2.0], [4.0]]) * math.pi
        waves = torch.diag(torch.ones(2)).kron(octaves).repeat(2, 1)
        self.register_buffer("waves", waves, persistent=False)
        phases = torch.tensor([0, math.pi / 2]).repeat_interleave(8)[:, None]
        self.register_buffer("phases", phases, persistent=False)
        # Maps the products (xx, xy, yx, yy) of two headings to cosines and sines. A heading times
        # itself gives twice its angle, which is invariant to reversing the line. A heading times
        # the previous one gives the turning angle.
        double_angle, turn = [[1.0, 0, 0, -1], [0, 1, 1, 0]], [[1.0, 0, 0, 1], [0, 1, -1, 0]]
        angles = torch.cat(
            [F.pad(torch.tensor(double_angle), (0, 4)), F.pad(torch.tensor(turn), (4, 0))]
        )
        self.register_buffer("angles", angles, persistent=False)
        width = config.width
        self.mix = Projection(PEN_FEATURE_COUNT, width, taps=3, norm="weight", relu=True)
        self.out = Projection(width, width, norm="weight")
        self.surroundings = Surroundings() if config.surroundings else None
        if config.surroundings:
            self.look = Projection(INK_FEATURE_COUNT, config.surroundings, norm="batch", relu=True)
            self.seen = Projection(config.surroundings, width, norm="weight", bias=False)

    def forward(self, layout: Layout[Tensor]) -> Tensor:
        """Return the point embeddings [points, width]."""
        features, ink_features = layout.features or self.compute_features(layout)
        position = layout.position if self.across_strokes else layout.stroke_position
        x = apply_layer_pair(self.mix, self.out, features, position)
        if ink_features is not None:
            x = apply_layer_pair(self.look, self.seen, ink_features, position, residual=x)
        return x

    def compute_features(self, layout: Layout[Tensor]) -> tuple[Tensor, Tensor | None]:
        """Return the pen and ink features, [points, features] each. The latter may be None."""
        if uses_kernels(layout.points):
            return compute_features(layout.points, layout.offsets, self.surroundings is not None)
        return self.compute_reference_features(layout)

    def compute_reference_features(self, layout: Layout[Tensor]) -> tuple[Tensor, Tensor | None]:
        """Compute the feature kernels' reference in float32. CPU training and the export use it."""
        with torch.autocast(layout.points.device.type, enabled=False):
            return self._compute_float32_features(layout)

    def _compute_float32_features(self, layout: Layout[Tensor]) -> tuple[Tensor, Tensor | None]:
        """Compute in [features, points] order, which vectorizes along the points."""
        xy, pen = layout.points[:2], layout.points[2:]
        step = _compute_displacements(layout)
        segment = step * pen
        length = (segment * segment).sum(0, keepdim=True).clamp(min=1e-12).sqrt()
        heading = segment / length
        products = (torch.cat([heading, _shift_points(heading, 1)])[:, None] * heading).flatten(
            0, 1
        )
        angles = self.angles @ products
        incoming = torch.cat([segment * 3, step - segment, heading, angles, length.sqrt() * 2, pen])
        # `incoming` is zero at a sketch's first point, so shifting it crosses no sketch boundary.
        waves = torch.addmm(self.phases, self.waves, xy).sin()
        pen_features = torch.cat([waves, incoming, _shift_points(incoming, -1)]).T.contiguous()
        return pen_features, self.surroundings(
            layout, segment, angles[:2]
        ) if self.surroundings else None


class Autoencoder(nn.Module):
    """The paper's augmenter: 1×1 convolutions that encode to `width` channels, and a decoder."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = (STEP_FEATURE_COUNT, *AUTOENCODER_WIDTHS, width)
        self.encoder = nn.ModuleList(Projection(*pair, relu=True) for pair in pairwise(widths))
        self.decoder = nn.ModuleList(
            Projection(input_width, output_width, relu=output_width != STEP_FEATURE_COUNT)
            for input_width, output_width in pairwise(reversed(widths))
        )

    def forward(self, layout: Layout[Tensor]) -> Tensor:
        """Return the encoded points [points, width]."""
        x = compute_steps(layout).T.contiguous()
        for layer in self.encoder:
            x = layer(x, layout.position)
        return x

    def compute_errors(self, layout: Layout[Tensor]) -> Tensor:
        """Return each point's mean squared reconstruction error, as [points]."""
        x = self(layout)
        for layer in self.decoder:
            x = layer(x, layout.position)
        return F.mse_loss(x.float(), compute_steps(layout).T, reduction="none").mean(1)


class LinearSteps(nn.Module):
    """The paper's ablation without an augmenter: one linear layer to the Transformer's width."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.out = Projection(STEP_FEATURE_COUNT, width)

    def forward(self, layout: Layout[Tensor]) -> Tensor:
        """Return the point embeddings [points, width]."""
        x: Tensor = self.out(compute_steps(layout).T.contiguous(), layout.position)
        return x
