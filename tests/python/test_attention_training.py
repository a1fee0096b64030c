"""The backward pass of scaled_dot_product_attention, against eager PyTorch in float64."""

import pytest
import torch
import torch.nn.functional as F
from helpers import compiled, error_of, launched, long

import tilestitch


def operands(heads, queries, keys, width=16, shared=None, dtype=torch.float32):
    counts = [(heads, queries), *[(shared or heads, keys)] * 2, (heads, queries)]
    return [torch.randn(2, *it, width, dtype=dtype) for it in counts]


def gradients(attend, tensors, *rest):
    *inputs, cotangent = (it.detach().requires_grad_() for it in tensors)
    return torch.autograd.grad(attend(*inputs, *rest), inputs, cotangent)


def check_gradients(fast, attend, tensors, *rest, tolerance=3e-6):
    wide = [it.double() if it.is_floating_point() else it for it in rest]
    expected = gradients(attend, [it.double() for it in tensors], *wide)
    for ours, theirs, x in zip(gradients(fast, tensors, *rest), expected, tensors, strict=False):
        assert ours.dtype == x.dtype
        assert (ours - theirs).norm() <= tolerance * theirs.norm()


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def masked(q, k, v, mask):
    return F.scaled_dot_product_attention(q, k, v, mask, scale=0.3)


@pytest.mark.parametrize(
    "sizes",
    [(2, 601, 601, 24, 1), (3, 150, 37, 7), long((1, 5, 300, 80)), long((2, 1, 3))],
    ids=str,
)
def test_causal_attention_trains_at_odd_sizes(sizes):
    check_gradients(compiled(causal), causal, operands(*sizes))


@pytest.mark.parametrize("kind", ["bool", "added"])
def test_masks_may_hide_whole_blocks_and_whole_rows(kind):
    mask = torch.rand(2, 1, 90, 170) < 0.7
    mask[0, :, :, 40:150] = False
    mask[1, :, 60:] = False
    if kind == "added":
        mask = torch.randn(mask.shape).masked_fill(~mask, -torch.inf)
    check_gradients(compiled(masked), masked, operands(3, 90, 170), mask)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 6e-3), (torch.float64, 1e-13)])
def test_other_dtypes_keep_their_precision(dtype, tolerance):
    tensors = operands(4, 140, 140, shared=2, dtype=dtype)
    check_gradients(compiled(causal), causal, tensors, tolerance=tolerance)


def test_autocast_trains_float32_operands():
    def attend(q, k, v):
        with torch.autocast("cpu", torch.bfloat16):
            return causal(q, k, v).float()

    tensors = operands(2, 70, 70)
    pairs = zip(gradients(compiled(attend), tensors), gradients(causal, tensors), strict=True)
    assert 1e-4 < max(error_of(*it) for it in pairs) < 1e-2


def test_one_program_trains_at_any_sizes():
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    fast = compiled(attend, dynamic=True)
    check_gradients(fast, attend, operands(3, 530, 520))
    before = tilestitch.stats()["kernels_compiled"]
    for sizes in [(4, 9, 5, 8), (5, 131, 300, 35)]:
        check_gradients(fast, attend, operands(*sizes))
    assert tilestitch.stats()["kernels_compiled"] == before


def test_one_kernel_gives_all_gradients_and_the_same_on_any_threads():
    tensors = operands(1, 600, 600)
    results = [gradients(compiled(causal, threads=it), tensors) for it in (1, 3)]
    assert all(map(torch.equal, *results))
    kernels = launched(gradients, compiled(causal, threads=1), tensors)
    assert kernels.count("attention_backward") == 1
    assert "matmul" not in kernels
