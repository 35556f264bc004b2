"""Two layers in one launch: a TCN block, a feed-forward layer, or an input projection."""

from torch import Tensor

from strokewise.kernels.arguments import check_shapes
from strokewise.kernels.causal_conv import causal_conv, causal_conv_reference
from strokewise.kernels.dispatch import uses_fused_kernels

# For each number of taps, the widest input whose tiles fit in shared memory.
MAX_INPUT_WIDTHS = {1: 256, 3: 128}
MAX_OUTPUT_WIDTH = 128  # a tile of whole output rows must fit in registers


def residual_block(
    x: Tensor,  # [points, in]
    up_weight: Tensor,  # [hidden, taps, in], as `causal_conv` takes it
    up_bias: Tensor | None,  # [hidden]
    down_weight: Tensor,  # [out, 1, hidden]
    down_bias: Tensor | None,  # [out]
    position: Tensor,  # [points]: each point's index in its sketch
    dilation: int = 1,
    residual: Tensor | None = None,  # [points, out]
) -> Tensor:
    """Return `down(relu(up(x))) + residual`: `up` is a causal convolution and `down` is linear.

    Calls that the fused kernel does not cover run as two calls of `causal_conv`.
    """
    check_shapes(
        "residual_block",
        up_weight=(up_weight, "hidden, taps, in"),
        down_weight=(down_weight, "out, 1, hidden"),
        x=(x, "points, in"),
        up_bias=(up_bias, "hidden"),
        down_bias=(down_bias, "out"),
        position=(position, "points"),
        residual=(residual, "points, out"),
    )
    layers = (up_weight, up_bias, down_weight, down_bias)
    if uses_fused_kernels(up_weight, x, *layers, residual) and _is_covered(up_weight, down_weight):
        from strokewise.kernels.residual_block_triton import residual_block_op

        y: Tensor = residual_block_op(x.to(up_weight.dtype), *layers, position, dilation, residual)
        return y
    hidden = causal_conv(x, up_weight, up_bias, position, dilation, relu=True)
    return causal_conv(hidden, down_weight, down_bias, position, residual=residual)


def residual_block_reference(
    x: Tensor,
    up_weight: Tensor,
    up_bias: Tensor | None,
    down_weight: Tensor,
    down_bias: Tensor | None,
    position: Tensor,
    dilation: int = 1,
    residual: Tensor | None = None,
) -> Tensor:
    """Compute `residual_block` in plain PyTorch."""
    hidden = causal_conv_reference(x, up_weight, up_bias, position, dilation, relu=True)
    return causal_conv_reference(hidden, down_weight, down_bias, position, residual=residual)


def _is_covered(up_weight: Tensor, down_weight: Tensor) -> bool:
    (hidden_width, taps, input_width), output_width = up_weight.shape, down_weight.shape[0]
    is_aligned = all(width % 8 == 0 for width in (input_width, hidden_width, output_width))
    fits = input_width <= MAX_INPUT_WIDTHS.get(taps, 0) and output_width <= MAX_OUTPUT_WIDTH
    return is_aligned and fits
