from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
import torch

from strokewise.kernels import causal_conv_triton
from strokewise.kernels.causal_conv import causal_conv, causal_conv_reference

LENGTHS = (1, 37, 2, 1, 71, 5, 1)
ALL_OPTIONS = {"dilation": 2, "relu": True, "relu_after": True}


@pytest.fixture
def make_inputs(device):
    def make(width=16, out=24, taps=3, lengths=LENGTHS, dtype=torch.float32):
        def make_quantized_tensor(*shape):
            # Sums of eighths are exact in float32, so rounding cannot flip a ReLU.
            return (torch.randn(shape) * 8).round().div(8).to(device, dtype).requires_grad_()

        return {
            "x": make_quantized_tensor(sum(lengths), width),
            "weight": make_quantized_tensor(out, taps, width),
            "bias": make_quantized_tensor(out),
            "position": torch.cat([torch.arange(length) for length in lengths]).to(device),
            "residual": make_quantized_tensor(sum(lengths), out),
        }

    return make


@pytest.fixture
def assert_matches_reference(assert_close_for_dtype):
    """Compares the output and every gradient with the reference's in float64."""

    def check(inputs, dtype=torch.float32, convolve=causal_conv, **options):
        leaves = {
            name: tensor
            for name, tensor in inputs.items()
            if tensor is not None and tensor.requires_grad
        }
        float64_leaves = {
            name: tensor.detach().double().requires_grad_() for name, tensor in leaves.items()
        }
        float64_inputs = {name: inputs[name].double() for name in ("x", "weight")}
        y = convolve(**inputs, **options)
        expected = causal_conv_reference(**inputs | float64_inputs | float64_leaves, **options)
        assert_close_for_dtype(y, expected, dtype)
        dy = torch.randn_like(y)
        gradients = torch.autograd.grad(y, list(leaves.values()), dy)
        expected_gradients = torch.autograd.grad(
            expected, list(float64_leaves.values()), dy.double()
        )
        for gradient, expected_gradient in zip(gradients, expected_gradients, strict=True):
            assert_close_for_dtype(gradient, expected_gradient, dtype)
        return y

    return check


@pytest.mark.parametrize(
    ("width", "out", "taps", "dilation"),
    [(3, 128, 5, 1), (48, 192, 3, 4), (128, 128, 5, 16), (192, 512, 1, 1), (21, 7, 3, 100)],
)
def test_any_shape_matches_the_reference(
    make_inputs, assert_matches_reference, dtype, width, out, taps, dilation
):
    inputs = make_inputs(width, out, taps, dtype=dtype)
    y = assert_matches_reference(inputs, dtype, **ALL_OPTIONS | {"dilation": dilation})
    assert y.dtype == dtype


@pytest.mark.parametrize(
    ("bias", "relu", "residual", "relu_after"), list(product([False, True], repeat=4))
)
def test_each_step_is_optional(
    make_inputs, assert_matches_reference, bias, relu, residual, relu_after
):
    inputs = make_inputs(lengths=(1, 9, 4))
    inputs |= {
        name: None
        for name, is_enabled in [("bias", bias), ("residual", residual)]
        if not is_enabled
    }
    assert_matches_reference(inputs, relu=relu, relu_after=relu_after)


@pytest.mark.parametrize("config_index", range(len(causal_conv_triton._causal_conv_kernel.configs)))
def test_every_autotune_config_matches_the_reference(
    make_inputs, assert_matches_reference, monkeypatch, dtype, config_index
):
    for kernel in (
        causal_conv_triton._causal_conv_kernel,
        causal_conv_triton._weight_gradient_kernel,
    ):
        monkeypatch.setattr(kernel, "configs", [kernel.configs[config_index]])
    assert_matches_reference(
        make_inputs(80, 144, lengths=(130, 1, 140), dtype=dtype), dtype, **ALL_OPTIONS
    )


def test_a_large_batch_matches_the_reference(make_inputs, assert_matches_reference, monkeypatch):
    monkeypatch.setattr(causal_conv_triton, "LARGE_BATCH_POINT_COUNT", 1000)
    assert_matches_reference(make_inputs(taps=2, lengths=(1025, 1, 30)), **ALL_OPTIONS)


def test_one_point_matches_the_reference(make_inputs, assert_matches_reference):
    assert_matches_reference(make_inputs(lengths=(1,)), **ALL_OPTIONS)


def test_float32_keeps_full_precision(make_inputs, assert_matches_reference):
    inputs = make_inputs(64, 64)
    for name in ("x", "weight"):
        inputs[name] = torch.randn_like(inputs[name]).requires_grad_()
    assert_matches_reference(inputs)


def test_int32_positions_and_strided_tensors_match_the_reference(
    make_inputs, assert_matches_reference
):
    inputs = make_inputs()
    inputs["position"] = inputs["position"].int()
    strided = {name: torch.stack([tensor, tensor], -1)[..., 0] for name, tensor in inputs.items()}
    assert not any(tensor.is_contiguous() for tensor in strided.values())
    assert_matches_reference(strided, **ALL_OPTIONS)


def test_nothing_leaks_between_adjacent_sketches_in_either_direction(make_inputs):
    inputs = make_inputs(lengths=(124, 9, 20))
    middle = slice(124, 133)  # across the edge of a tile

    def run_forward_and_backward(x, dy):
        y = causal_conv(**inputs | {"x": x}, dilation=4)
        return y, torch.autograd.grad(y, x, dy)[0]

    def surround_with_nans(tensor):
        contaminated = torch.full_like(tensor, torch.nan)
        contaminated[middle] = tensor[middle].detach()
        return contaminated.requires_grad_()

    x, dy = inputs["x"], torch.randn_like(inputs["residual"])
    for clean, contaminated in zip(
        run_forward_and_backward(x, dy),
        run_forward_and_backward(surround_with_nans(x), surround_with_nans(dy)),
        strict=True,
    ):
        assert torch.equal(clean[middle], contaminated[middle])
        assert contaminated[[123, 133]].isnan().all()


def test_a_relu_propagates_a_nan(make_inputs):
    inputs = make_inputs(lengths=(3,))
    inputs["x"] = inputs["x"] * torch.nan
    assert causal_conv(**inputs, **ALL_OPTIONS).isnan().all()


def test_autocast_multiplies_in_half_and_keeps_a_float32_residual(
    make_inputs, assert_matches_reference, device, half_dtype
):
    autocast = torch.autocast(device.type, half_dtype)(causal_conv)
    assert (
        assert_matches_reference(make_inputs(), half_dtype, autocast, **ALL_OPTIONS).dtype
        == torch.float32
    )
    assert (
        assert_matches_reference(make_inputs() | {"residual": None}, half_dtype, autocast).dtype
        == half_dtype
    )


def test_forward_is_one_launch_and_backward_skips_an_unneeded_input_gradient(
    make_inputs, assert_matches_reference, launches
):
    inputs = make_inputs()
    with torch.no_grad():
        causal_conv(**inputs, **ALL_OPTIONS)
    assert launches == ["_causal_conv_kernel"]
    assert_matches_reference(inputs | {"x": inputs["x"].detach()}, **ALL_OPTIONS)
    assert launches[2:] == ["_relu_backward_kernel", "_weight_gradient_kernel"]


def test_a_new_number_of_points_is_not_tuned_again(make_inputs):
    causal_conv(**make_inputs(lengths=(5,)))
    tuned_keys = set(causal_conv_triton._causal_conv_kernel.cache)
    causal_conv(**make_inputs(lengths=(16, 64)), dilation=8)
    assert set(causal_conv_triton._causal_conv_kernel.cache) == tuned_keys != set()


def test_threads_can_share_the_kernel(make_inputs, assert_close_for_dtype):
    batches = [make_inputs(lengths=(length, 3)) for length in range(60, 68)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda inputs: causal_conv(**inputs), batches))
    for inputs, y in zip(batches, outputs, strict=True):
        assert_close_for_dtype(y, causal_conv_reference(**inputs))


@pytest.mark.parametrize("name", ["weight", "bias", "position", "residual"])
def test_a_wrong_shape_is_rejected_before_the_launch(make_inputs, name):
    inputs = make_inputs()
    with pytest.raises(ValueError, match="has shape"):
        causal_conv(**inputs | {name: inputs[name][..., :-1]})


def test_the_operators_pass_opcheck(make_inputs):
    x, weight, bias, position, residual = make_inputs(lengths=(1, 6)).values()
    forward = (x, weight, bias, position, 2, True, residual, True, True)
    torch.library.opcheck(causal_conv_triton.causal_conv_op, forward)
    y, gates = causal_conv_triton.causal_conv_op(*forward)
    backward = (y.detach(), x.detach(), weight.detach(), position, gates, 2, True, True, True)
    torch.library.opcheck(causal_conv_triton.causal_conv_backward_op, backward)
