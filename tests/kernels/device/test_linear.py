import pytest
import torch

from strokewise.kernels.linear import linear, linear_reference
from strokewise.kernels.linear_triton import linear_op


@pytest.fixture
def make_arguments(device):
    def make(dtype=torch.float16, row_count=35):
        """x is exact in `dtype`, so the result must have float32's accuracy."""
        x = torch.randn(row_count, 200, device=device).to(dtype).float()
        weight, bias = torch.randn(70, 200, device=device), torch.randn(70, device=device)
        return x, weight.to(dtype), bias, True, torch.randn(row_count, 70, device=device), 1.5

    return make


@pytest.mark.parametrize("argument_count", [3, 6])
def test_result_matches_the_reference_in_one_launch(
    make_arguments, assert_close_for_dtype, launches, half_dtype, argument_count
):
    arguments = make_arguments(half_dtype)[:argument_count]
    y = linear(*arguments)
    assert (y.dtype, launches) == (torch.float32, ["_linear_kernel"])
    assert_close_for_dtype(y, linear_reference(*arguments))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_affects_only_its_row(make_arguments):
    x, *rest = make_arguments(row_count=3)
    x[1, 7] = torch.nan
    assert linear(x, *rest).isnan().any(1).tolist() == [False, True, False]


def test_the_operator_passes_opcheck(make_arguments):
    torch.library.opcheck(linear_op, make_arguments(row_count=2))
