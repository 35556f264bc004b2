"""The two designs' TCN blocks against cuDNN."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.kernels.timing import (
    BenchmarkContext,
    Call,
    Comparison,
    check_agreement,
    list_groupings,
    pad_rows,
    unpad_rows,
)
from strokewise.kernels.causal_conv import causal_conv
from strokewise.kernels.residual_block import residual_block
from strokewise.models.device_layout import make_device_layout

DILATION = 4


def _run_default_block(
    position: Tensor, x: Tensor, up: Tensor, down: Tensor, bias: Tensor
) -> Tensor:
    return residual_block(x, up, bias, down, None, position, DILATION, x)


def _run_paper_block(
    position: Tensor, x: Tensor, first: Tensor, second: Tensor, *biases: Tensor
) -> Tensor:
    y = causal_conv(x, first, biases[0], position, DILATION, True)
    return causal_conv(y, second, biases[1], position, DILATION, True, x, True)


def _convolve_with_cudnn(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """On [sketches, width, 1, length]: what `F.conv1d` runs, but it may be channels-last too."""
    x = F.pad(x, ((weight.shape[3] - 1) * DILATION, 0))
    return F.conv2d(x, weight, bias, dilation=(1, DILATION)).relu_()


def _run_default_baseline(
    batches: Sequence[Tensor], up: Tensor, down: Tensor, bias: Tensor
) -> list[Tensor]:
    return [F.conv2d(_convolve_with_cudnn(x, up, bias), down).add_(x) for x in batches]


def _run_paper_baseline(
    batches: Sequence[Tensor], first: Tensor, second: Tensor, *biases: Tensor
) -> list[Tensor]:
    hidden = [_convolve_with_cudnn(x, first, biases[0]) for x in batches]
    pairs = zip(hidden, batches, strict=True)
    return [(_convolve_with_cudnn(y, second, biases[1]) + x).relu_() for y, x in pairs]


def _run_step(
    forward: Callable[[], list[Tensor]],
    inputs: list[Tensor],
    parameters: list[Tensor],
    output_gradients: list[Tensor],
) -> list[Tensor]:
    """Return the outputs or, if the inputs require gradients, the input gradients."""
    outputs = forward()
    if not inputs[0].requires_grad:
        return outputs
    gradients = torch.autograd.grad(outputs, [*inputs, *parameters], output_gradients)
    return [gradient.detach() for gradient in gradients[: len(inputs)]]


def compare_tcn_blocks(
    design: str, sketch_count: int, backward: bool, context: BenchmarkContext
) -> list[Comparison]:
    """Compare one TCN block of `design` with cuDNN. `backward` adds the backward pass."""
    batch, width = context.make_batch(sketch_count), 8 if context.tiny else 128
    lengths, position = batch.lengths.tolist(), make_device_layout(batch, context.device).position
    if design == "default":
        block, baseline = _run_default_block, _run_default_baseline
        shapes = [(2 * width, 3, width), (width, 1, 2 * width), (2 * width,)]
    else:
        block, baseline = _run_paper_block, _run_paper_baseline
        shapes = [(width, 5, width), (width, 5, width), (width,), (width,)]

    def make_leaf(tensor: Tensor) -> Tensor:
        return tensor.detach().requires_grad_(backward)

    parameters = [make_leaf(context.make_tensor(*shape, scale=0.05)) for shape in shapes]
    x, dy = (make_leaf(context.make_tensor(len(position), width)) for _ in range(2))
    run_kernels = partial(
        _run_step, lambda: [block(position, x, *parameters)], [x], parameters, [dy]
    )
    expected = run_kernels()[0]

    def make_baseline(
        groups: list[list[int]], memory_format: torch.memory_format, compiled: bool
    ) -> Call:
        def convert(tensor: Tensor) -> Tensor:
            """From [rows, length, channels] to cuDNN's shape."""
            return make_leaf(tensor.mT[:, :, None].clone(memory_format=memory_format))

        inputs, gradients = ([*map(convert, pad_rows(t, lengths, groups))] for t in (x, dy))
        weights = [convert(p.flip(1)) if p.ndim == 3 else make_leaf(p) for p in parameters]
        forward = partial(context.compile(baseline) if compiled else baseline, inputs, *weights)
        call = partial(_run_step, forward, inputs, weights, gradients)
        actual = unpad_rows([output[:, :, 0].mT for output in call()], lengths, groups)
        # In half precision, rounding flips a few ReLUs, which changes gradients.
        check_agreement(expected, actual, 0.2 if backward else 0.02)
        return call

    def make_baselines(compiled: bool) -> list[Call]:
        return [
            make_baseline(groups, memory_format, compiled)
            for groups in list_groupings(lengths, compiled)
            for memory_format in (torch.channels_last, torch.contiguous_format)
        ]

    name = f"{design} TCN block{' and backward' if backward else ''}, batch {len(batch)}"
    flop = 2 * len(position) * sum(p.numel() for p in parameters[:2]) * (3 if backward else 1)
    return [Comparison(name, flop / 1e12, "TFLOP/s", run_kernels, make_baselines)]
