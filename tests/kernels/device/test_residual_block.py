import pytest
import torch

from strokewise.kernels import residual_block_triton
from strokewise.kernels.residual_block import residual_block, residual_block_reference
from strokewise.kernels.residual_block_triton import COMPACT_TILE, TILES, residual_block_op

LENGTHS = (1, 70, 3, 60)


@pytest.fixture
def make_arguments(device):
    def make(width=24, taps=3, hidden=72, out=24, dtype=torch.float16):
        position = torch.cat([torch.arange(length) for length in LENGTHS]).to(device, torch.int32)
        up = torch.randn(hidden, taps, width) / (taps * width) ** 0.5
        down = torch.randn(out, 1, hidden) / hidden**0.5
        x, residual = torch.randn(len(position), width), torch.randn(len(position), out)
        x, up, down, residual = (tensor.to(device, dtype) for tensor in (x, up, down, residual))
        up_bias, down_bias = torch.randn(hidden, device=device), torch.randn(out, device=device)
        return [x, up, up_bias, down, down_bias, position, 4, residual]

    return make


def compute_expected(arguments):
    is_float = [torch.is_tensor(value) and value.is_floating_point() for value in arguments]
    pairs = zip(arguments, is_float, strict=True)
    return residual_block_reference(*(value.double() if cast else value for value, cast in pairs))


@pytest.mark.parametrize("shape", [(128, 3, 256, 128), (40, 3, 96, 96), (200, 1, 96, 96)], ids=str)
def test_result_matches_the_reference_in_one_launch(
    make_arguments, assert_close_for_dtype, launches, half_dtype, shape
):
    arguments = make_arguments(*shape, half_dtype)
    y = residual_block(*arguments)
    assert (y.dtype, launches) == (half_dtype, ["_residual_block_kernel"])
    assert_close_for_dtype(y, compute_expected(arguments), half_dtype)


def test_the_biases_and_the_residual_are_optional(make_arguments, assert_close_for_dtype):
    x, up, _, down, _, position, *_ = make_arguments()
    arguments = x, up, None, down, None, position
    assert_close_for_dtype(residual_block(*arguments), compute_expected(arguments), torch.float16)


@pytest.mark.parametrize("taps", [1, 3])
def test_every_tile_matches_the_reference(
    make_arguments, assert_close_for_dtype, monkeypatch, taps
):
    arguments = make_arguments(taps=taps)
    for tile in {COMPACT_TILE, TILES[taps, False], TILES[taps, True]}:
        monkeypatch.setitem(residual_block_triton.TILES, (taps, False), tile)
        assert_close_for_dtype(
            residual_block(*arguments), compute_expected(arguments), torch.float16
        )


@pytest.mark.parametrize(
    "change", [{"taps": 2}, {"width": 136}, {"out": 136}, {"hidden": 12}, {"dtype": torch.float32}]
)
def test_sizes_that_are_not_covered_take_the_general_kernel(
    make_arguments, assert_close_for_dtype, launches, change
):
    arguments = make_arguments(**{"hidden": 16} | change)
    assert_close_for_dtype(residual_block(*arguments), compute_expected(arguments), torch.float16)
    assert launches == ["_causal_conv_kernel"] * 2


def test_a_call_that_needs_a_gradient_takes_the_general_kernel(make_arguments):
    x, *rest = make_arguments(hidden=16)
    assert residual_block(x.requires_grad_(), *rest).requires_grad


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_affects_only_its_sketch(make_arguments):
    x, *rest = make_arguments()
    x[70] = torch.nan  # the second sketch's last point
    assert residual_block(x, *rest).isnan().any(1).nonzero().tolist() == [[70]]


def test_a_wrong_shape_is_rejected(make_arguments):
    *rest, residual = make_arguments()
    with pytest.raises(ValueError, match=r"residual has shape \[5, 24\]; expected \[134, 24\]"):
        residual_block(*rest, residual[:5])


def test_the_operator_passes_opcheck(make_arguments):
    torch.library.opcheck(residual_block_op, tuple(make_arguments(hidden=16)))
