"""The reference convolution and attention against their definitions."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from strokewise.kernels.attention import packed_attention_reference
from strokewise.kernels.causal_conv import causal_conv_reference

LENGTHS = [1, 19, 2, 7]


@pytest.mark.parametrize(("taps", "dilation"), [(1, 1), (3, 1), (5, 4), (3, 32)])
def test_the_convolution_and_its_gradients_are_conv1d_on_each_sketch(taps, dilation):
    torch.manual_seed(0)
    shapes = [(sum(LENGTHS), 3), (4, taps, 3), (4,), (sum(LENGTHS), 4)]
    x, weight, bias, residual = leaves = [torch.randn(s).double().requires_grad_() for s in shapes]
    position = torch.cat([torch.arange(length) for length in LENGTHS])
    y = causal_conv_reference(x, weight, bias, position, dilation, True, residual, True)

    padded = [F.pad(sketch.T, ((taps - 1) * dilation, 0)) for sketch in x.split(LENGTHS)]
    filters = weight.flip(1).transpose(1, 2)
    convolved = torch.cat(
        [F.conv1d(tensor, filters, bias, dilation=dilation).T for tensor in padded]
    )
    expected = (convolved.relu() + residual).relu()

    torch.testing.assert_close(y, expected)
    dy = torch.randn_like(y)
    torch.testing.assert_close(
        *(torch.autograd.grad(tensor, leaves, dy) for tensor in (y, expected))
    )


def test_attention_is_a_softmax_over_each_sketch_with_a_distance_bias():
    torch.manual_seed(0)
    qkv, xy = torch.randn(sum(LENGTHS), 3, 2, 4), torch.rand(sum(LENGTHS), 2)
    slopes = torch.tensor([0.0, 3.0])
    offsets = torch.tensor([0, *LENGTHS]).cumsum(0)
    attended = packed_attention_reference(qkv.flatten(1), xy, offsets, slopes)

    q, k, v = qkv.unbind(1)
    sketch = torch.repeat_interleave(torch.tensor(LENGTHS))
    distance = torch.cdist(xy.double(), xy.double()).float()
    logits = torch.einsum("ihc,jhc->hij", q, k) / 2 - slopes[:, None, None] * distance
    weights = logits.masked_fill(sketch[:, None] != sketch, -torch.inf).softmax(2)
    torch.testing.assert_close(attended, torch.einsum("hij,jhc->ihc", weights, v).flatten(1))


def test_the_references_run_where_triton_is_not_installed():
    script = """
import sys
sys.modules["triton"] = None
import torch
from strokewise.kernels import attention, causal_conv, fusion
x, rows = torch.ones(2, 3), torch.arange(2)
print(causal_conv.causal_conv(x, torch.ones(1, 2, 3), None, rows).sum().item())
print(fusion.fuse(x, x, "frank", torch.ones(3)).sum().round().item())
print(attention.packed_attention(x, x[:, :2], rows * 2, torch.ones(1), 2).sum().item())
"""
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == ["9.0", "2.0", "2.0"]


def test_the_example_in_the_docs_runs():
    page = (Path(__file__).parents[2] / "docs" / "kernels.md").read_text(encoding="utf-8")
    namespace = {}
    exec(page.split("```python")[1].split("```")[0], namespace)
    assert namespace["y"].shape == (5, 192)
