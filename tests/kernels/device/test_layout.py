import numpy as np
import pytest
import torch

from strokewise.inference.sample_inputs import make_sample_batch
from strokewise.kernels.layout_triton import layout_op
from strokewise.models.device_layout import compute_layout_on_device
from strokewise.models.layout import make_packed_layout
from strokewise.sketches.batch import PackedBatch


@pytest.mark.parametrize(("empty_sketch_count", "padding_count"), [(0, 0), (2, 700)])
def test_the_layout_equals_the_reference(device, launches, empty_sketch_count, padding_count):
    batch = make_sample_batch()
    batch.points[50 : batch.offsets[5], 2] = 1  # a stroke that crosses from one tile into the next
    batch = PackedBatch(batch.points, np.delete(batch.offsets, [1, 2, 3, 4]))
    assert batch.lengths[0] > 64
    points = np.pad(batch.points, ((0, padding_count), (0, 0)), constant_values=np.nan)
    offsets = np.pad(batch.offsets, (0, empty_sketch_count), "edge").astype(np.int32)
    layout = compute_layout_on_device(
        *(torch.tensor(array, device=device) for array in (points, offsets))
    )
    assert launches == ["_layout_kernel"]
    for actual, expected in zip(layout[:3], make_packed_layout(batch)[:3], strict=True):
        padding = np.zeros((*expected.shape[:-1], padding_count))
        np.testing.assert_array_equal(actual.cpu(), np.concatenate([expected, padding], -1))


def test_the_operator_passes_opcheck(device):
    points, offsets = torch.ones(3, 3, device=device), torch.tensor([0, 2], device=device).int()
    torch.library.opcheck(layout_op, (points, offsets, 127.5))
