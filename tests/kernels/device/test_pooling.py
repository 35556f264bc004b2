import pytest
import torch

from strokewise.kernels.pooling import packed_pool, packed_pool_reference
from strokewise.kernels.pooling_triton import packed_pool_op


@pytest.fixture
def offsets(device):
    return torch.tensor([0, 1, 37, 2, 16], device=device).cumsum(0)


@pytest.mark.parametrize("width", [7, 200])
def test_result_and_gradient_match_the_reference(
    device, offsets, assert_close_for_dtype, launches, dtype, width
):
    # Integers produce ties, and the first sketch's maxima are often below 0.
    x = (torch.randn(56, width) * 2).round().to(device, dtype).requires_grad_()
    pooled, expected = packed_pool(x, offsets), packed_pool_reference(x, offsets)
    assert_close_for_dtype(pooled, expected)
    dy = torch.randn_like(pooled)
    assert_close_for_dtype(*(torch.autograd.grad(y, x, dy)[0] for y in (pooled, expected)), dtype)
    assert launches == ["_pool_forward_kernel", "_pool_backward_kernel"]


def test_a_nan_affects_only_its_sketch(device, offsets):
    x = torch.randn(56, 8, device=device)
    x[38] = torch.nan
    assert packed_pool(x, offsets).isnan().any(1).tolist() == [False, False, True, False]


def test_the_operator_passes_opcheck(device, offsets):
    x = torch.randn(56, 8, device=device, requires_grad=True)
    torch.library.opcheck(packed_pool_op, (x, offsets))
