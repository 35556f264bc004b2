"""A `Layout` as tensors on a device, and the conversion between packed rows and padded buckets."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from strokewise.common.arrays import AnyArray
from strokewise.kernels.arguments import check_offsets, check_shapes
from strokewise.kernels.dispatch import uses_kernels
from strokewise.models.layout import (
    HALF_CANVAS,
    Bucket,
    Layout,
    make_bucketed_layout,
    make_packed_layout,
)
from strokewise.sketches.batch import PackedBatch


def make_device_layout(batch: PackedBatch, device: torch.device | str = "cpu") -> Layout[Tensor]:
    """Return the layout of `batch` on `device`: packed if the kernels run there, else bucketed.

    Raises:
        ValueError: If `batch` is empty, or its arrays do not match.
    """
    if not isinstance(batch, PackedBatch):
        raise TypeError(
            f"make_device_layout: batch is a {type(batch).__name__}; expected a PackedBatch, as "
            "pack_sketches(sketches) returns"
        )
    points, offsets = torch.tensor(batch.points), torch.tensor(batch.offsets)
    check_shapes(
        "make_device_layout", points=(points, "points, 3"), offsets=(offsets, "sketches + 1")
    )
    check_offsets("make_device_layout", offsets, len(points))
    if uses_kernels(torch.empty(0, device=device)):
        buffer = torch.from_numpy(serialize_layout(make_packed_layout(batch))).to(device)
        return deserialize_layout(buffer, len(batch))
    return convert_to_tensors(make_bucketed_layout(batch), device)


def convert_to_tensors(
    layout: Layout[AnyArray], device: torch.device | str = "cpu"
) -> Layout[Tensor]:
    """Return `layout` with each of its arrays as a tensor on `device`."""

    def to_tensor(field: Any) -> Any:
        return torch.from_numpy(field).to(device) if isinstance(field, np.ndarray) else field

    buckets = tuple(Bucket(*map(to_tensor, bucket)) for bucket in layout.buckets)
    return Layout(*map(to_tensor, layout))._replace(buckets=buckets)


def serialize_layout(layout: Layout[AnyArray]) -> AnyArray:
    """Return a packed layout as one int32 array, with its floats bit-cast, for one device copy."""
    return np.concatenate([layout.points.ravel().view(np.int32), *layout[1:4]], dtype=np.int32)


def deserialize_layout(buffer: Tensor, sketch_count: int) -> Layout[Tensor]:
    """Return a layout of views into `buffer`, which holds the result of `serialize_layout`."""
    rows, offsets = buffer[: -sketch_count - 1].view(5, -1), buffer[-sketch_count - 1 :]
    max_length = _estimate_max_length(rows.shape[1], sketch_count)
    return Layout(rows[:3].view(torch.float32), rows[3], rows[4], offsets, max_length)


def compute_layout_on_device(points: Tensor, offsets: Tensor) -> Layout[Tensor]:
    """Compute a packed layout with the layout kernel. It requires `uses_kernels(points)`.

    Args:
        points: `PackedBatch.points`, as float32 [points, 3].
        offsets: `PackedBatch.offsets`. To allow a fixed shape, sketches may be empty, and rows
            from `offsets[-1]` on are ignored.
    """
    from strokewise.kernels.layout_triton import layout_op

    planes, position, stroke_position = layout_op(points, offsets, HALF_CANVAS)
    max_length = _estimate_max_length(len(points), len(offsets) - 1)
    return Layout(planes, position, stroke_position, offsets, max_length)


def _estimate_max_length(point_count: int, sketch_count: int) -> int:
    """`Layout.max_length` only sizes attention's grid, so an estimate cannot change a result."""
    return 4 * point_count // sketch_count


def pad_to_buckets(x: Tensor, layout: Layout[Tensor]) -> list[Tensor]:
    """Gather `x` [points, channels] into one tensor [sketches, length, channels] per bucket."""
    if not x.requires_grad:
        return [F.embedding(bucket.rows, x) for bucket in layout.buckets]
    return list(_Pad.apply(x, layout))


def unpad_from_buckets(padded: Tensor, layout: Layout[Tensor]) -> Tensor:
    """Gather the packed rows [points, channels] from the flattened buckets [slots, channels]."""
    rows: Tensor = _Unpad.apply(padded, layout)
    return rows


class _Pad(torch.autograd.Function):
    """Padding gets no gradient, so the backward pass is a gather, not autograd's slow scatter."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layout: Layout[Tensor]) -> tuple[Tensor, ...]:
        ctx.slots = layout.slots
        return tuple(F.embedding(bucket.rows, x) for bucket in layout.buckets)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        slot_gradients = torch.cat([gradient.flatten(0, 1) for gradient in gradients])
        return slot_gradients.index_select(0, ctx.slots), None


class _Unpad(torch.autograd.Function):
    """Each row has one slot, so the backward pass copies where autograd's would accumulate."""

    @staticmethod
    def forward(ctx: Any, padded: Tensor, layout: Layout[Tensor]) -> Tensor:
        assert layout.slots is not None
        ctx.slots, ctx.shape = layout.slots, padded.shape
        return padded.index_select(0, layout.slots)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.new_zeros(ctx.shape).index_copy_(0, ctx.slots, gradient), None
