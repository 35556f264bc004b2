import pytest
import torch

from strokewise.kernels.attention import packed_attention, packed_attention_reference
from strokewise.kernels.attention_triton import packed_attention_op


@pytest.fixture
def make_inputs(device):
    def make(lengths, heads=2, width=16, dtype=torch.float32):
        qkv = torch.randn(sum(lengths), 3 * heads * width).to(device, dtype)
        xy = torch.rand(sum(lengths), 3).to(device)[:, :2]  # strided, like a slice of the points
        offsets = torch.tensor([0, *lengths], device=device).cumsum(0)
        return qkv, xy, offsets, torch.linspace(6, 0, heads, device=device)

    return make


@pytest.mark.parametrize(("heads", "width"), [(3, 16), (2, 32), (1, 24), (2, 4)])
def test_odd_lengths_match_the_reference(
    make_inputs, assert_close_for_dtype, launches, dtype, heads, width
):
    inputs = make_inputs((1, 33, 2, 32, 1), heads, width, dtype)
    attended = packed_attention(*inputs, 33)
    assert (attended.dtype, launches) == (dtype, ["_attention_forward_kernel"])
    assert_close_for_dtype(attended, packed_attention_reference(*inputs), dtype)


def test_the_longest_sketch_matches_the_reference(make_inputs, assert_close_for_dtype):
    inputs = make_inputs((1025,), heads=1)
    assert_close_for_dtype(packed_attention(*inputs, 1025), packed_attention_reference(*inputs))


def test_a_wrong_longest_does_not_change_the_result(make_inputs):
    inputs = make_inputs((70, 3), heads=1)
    assert torch.equal(packed_attention(*inputs, 1), packed_attention(*inputs, 200))


def test_huge_logits_match_the_reference(make_inputs, assert_close_for_dtype):
    qkv, *rest = make_inputs((40, 5))
    inputs = ((qkv * 30).round(), *rest)
    assert_close_for_dtype(
        packed_attention(*inputs, 40), packed_attention_reference(*inputs), torch.float16
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nothing_leaks_between_adjacent_sketches(make_inputs):
    qkv, xy, offsets, slopes = make_inputs((5, 9, 20))
    clean = packed_attention(qkv, xy, offsets, slopes, 20)
    for tensor in (qkv, xy):
        tensor[:5] = tensor[14:] = torch.nan
    assert torch.equal(packed_attention(qkv, xy, offsets, slopes, 20)[5:14], clean[5:14])


@pytest.mark.parametrize(("heads", "width", "longest"), [(3, 16, 70), (1, 24, 1)])
def test_the_gradient_matches_the_reference(
    make_inputs, assert_close_for_dtype, launches, dtype, heads, width, longest
):
    qkv, *rest = make_inputs((1, 70, 2, 32), heads, width, dtype)
    attended = packed_attention(qkv.requires_grad_(), *rest, longest)
    dy = torch.randn_like(attended)
    (expected,) = torch.autograd.grad(packed_attention_reference(qkv, *rest), qkv, dy)
    assert_close_for_dtype(torch.autograd.grad(attended, qkv, dy)[0], expected, dtype)
    assert launches == ["_attention_forward_kernel", "_attention_backward_kernel"]


def test_the_gradient_of_slopes_matches_the_reference(make_inputs, assert_close_for_dtype):
    *rest, slopes = make_inputs((4, 3))
    packed_attention(*rest, slopes.requires_grad_(), 4).sum().backward()
    (expected,) = torch.autograd.grad(packed_attention_reference(*rest, slopes).sum(), slopes)
    assert (expected != 0).all()
    assert_close_for_dtype(slopes.grad, expected)


def test_the_operator_passes_opcheck(make_inputs):
    qkv, *rest = make_inputs((1, 6), heads=1)
    torch.library.opcheck(packed_attention_op, (qkv.requires_grad_(), *rest, 6))
