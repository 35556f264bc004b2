import pytest
import torch

from strokewise.kernels import read_out_triton
from strokewise.kernels.read_out import NormParameters, read_out, read_out_reference
from strokewise.kernels.read_out_triton import read_out_op


@pytest.fixture
def make_arguments(device):
    def make(width=16, out=8, dtype=torch.float16):
        offsets = torch.tensor([0, 1, 37, 2, 32], device=device).cumsum(0).int()
        x, weight = torch.randn(72, width), torch.randn(out, 1, width) / width**0.5
        mean, variance, gain, shift = torch.randn(4, 2 * out, device=device)
        norm = NormParameters(mean, variance.abs() + 0.5, gain, shift, 0.1)
        bias = torch.randn(out, device=device)
        return x.to(device, dtype), weight.to(device, dtype), bias, offsets, norm

    return make


def compute_expected(x, weight, *rest):
    return read_out_reference(x.float(), weight.float(), *rest)


@pytest.mark.parametrize(("width", "out"), [(96, 200), (256, 128)])
def test_result_matches_the_reference_in_one_launch(
    make_arguments, assert_close_for_dtype, launches, monkeypatch, half_dtype, width, out
):
    monkeypatch.setattr(read_out_triton, "_MAX_PROGRAMS_PER_TILE", 3)  # one visits two sketches
    arguments = make_arguments(width, out, half_dtype)
    assert_close_for_dtype(read_out(*arguments), compute_expected(*arguments))
    assert launches == ["_read_out_kernel"]


def test_a_width_that_is_not_covered_takes_the_general_kernels(
    make_arguments, assert_close_for_dtype, launches
):
    arguments = make_arguments(width=12)
    assert_close_for_dtype(read_out(*arguments), compute_expected(*arguments), torch.float16)
    assert launches == ["_causal_conv_kernel", "_pool_forward_kernel"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_affects_only_its_sketch(make_arguments):
    x, *rest = make_arguments()
    x[38] = torch.nan
    assert read_out(x, *rest).isnan().any(1).tolist() == [False, False, True, False]


def test_the_operator_passes_opcheck(make_arguments):
    *tensors, norm = make_arguments()
    torch.library.opcheck(read_out_op, (*tensors, *norm))
