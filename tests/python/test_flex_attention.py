"""FlexAttention, against the same functions on whole matrices of scores in float64."""

import pytest
import torch
from helpers import assert_close, compiled, launched, long
from torch import nn
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    create_block_mask,
    flex_attention,
)

import tilestitch

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")


def operands(queries=150, keys=150, heads=4, shared=4, widths=(16, 16), dtype=torch.float32):
    shapes = (heads, queries, widths[0]), (shared, keys, widths[0]), (shared, keys, widths[1])
    return [torch.randn(2, *it, dtype=dtype) for it in shapes]


def spelled_out(q, k, v, score_mod=None, mask_mod=None):
    """The output and the log-sum-exp. Eager FlexAttention has no backward pass on a CPU."""
    k, v = (it.double().repeat_interleave(q.size(1) // it.size(1), 1) for it in (k, v))
    scores = q.double() @ k.mT / q.size(-1) ** 0.5
    places = torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij")
    scores = score_mod(scores, *places) if score_mod else scores
    visible = mask_mod(*places) if mask_mod else torch.ones_like(scores, dtype=torch.bool)
    sees_any = visible.any(-1, keepdim=True)
    scores = scores.masked_fill(~visible & sees_any, -torch.inf)
    lse = scores.logsumexp(-1).masked_fill(~sees_any[..., 0], -torch.inf)
    return scores.softmax(-1) @ v * sees_any, lse


def attend(q, k, v, score_mod=None, mask=None):
    output, aux = flex_attention(
        q, k, v, score_mod, mask, enable_gqa=True, return_aux=AuxRequest(lse=True)
    )
    return output, aux.lse


def check_training(tensors, score_mod=None, mask=None, learned=(), fast=None, tolerance=1e-5):
    """Compares the results, and the gradients that come back through both."""
    inputs = [*(it.requires_grad_() for it in tensors), *learned]
    ours = (fast or compiled(attend))(*tensors, score_mod, mask)
    theirs = spelled_out(*tensors, score_mod, mask and mask.mask_mod)
    assert torch.equal(ours[1].isinf(), theirs[1].isinf())
    cotangents = [torch.randn_like(it) for it in ours]
    if ours[0].dtype == torch.float64:
        cotangents[1].zero_()  # PyTorch rounds this one to float32 on its way.
    ours += torch.autograd.grad(ours, inputs, cotangents)
    theirs += torch.autograd.grad(theirs, inputs, [it.double() for it in cotangents])
    for position, pair in enumerate(zip(ours, theirs, strict=True)):
        actual, expected = (it.nan_to_num(torch.nan, neginf=0) for it in pair)
        bound = max(tolerance, 1e-7) if position == 1 else tolerance  # It is always a float32.
        assert (actual - expected).norm() <= bound * expected.norm(), position


def window(b, h, q, k):
    return (q >= k) & (q - k < 70)


def capped(score, b, h, q, k):
    return 2 * torch.tanh(score / 2)


def blocks(mask_mod, queries=150, keys=150, batch=None, heads=None, size=32):
    return create_block_mask(mask_mod, batch, heads, queries, keys, "cpu", size)


@pytest.mark.parametrize("size", [128, (20, 13)], ids=str)
def test_a_capped_window_trains_with_grouped_heads(size):
    tensors = operands(301, 190, shared=2, widths=(24, 10))
    check_training(tensors, capped, blocks(window, 301, 190, size=size))


def test_inference_is_one_kernel_that_agrees_with_eager():
    def fn(q, k, v):
        return flex_attention(q, k, v, capped)

    tensors = [it.transpose(1, 2).contiguous().transpose(1, 2) for it in operands(33, 47)]
    assert_close(compiled(fn)(*tensors), fn(*tensors))
    assert compiled(fn)(*tensors).stride() == fn(*tensors).stride()
    assert launched(compiled(fn), *tensors).startswith("flex_attention")
    assert "\n" not in launched(compiled(fn), *tensors)


def test_captured_tensors_are_read_at_each_call():
    slopes = torch.rand(4) / 8
    documents = torch.randint(3, (2, 150)).sort().values

    def alibi(score, b, h, q, k):
        return score + slopes[h] * (k - q)

    def same_document(b, h, q, k):
        return (documents[b, q] == documents[b, k]) & (q >= k + h)

    fast = compiled(attend)
    for _ in range(2):
        check_training(operands(), alibi, blocks(same_document, batch=2, heads=4), fast=fast)
        slopes.mul_(2)
        documents.copy_(torch.randint(4, (2, 150)).sort().values)


def test_captured_tensors_get_their_gradients():
    learned = [torch.randn(it, requires_grad=True) for it in [(4, 9), (40, 40), ()]]

    def biased(score, b, h, q, k):
        table, bias, factor = learned
        return score * factor + table[h, (q - k).clamp(-4, 4) + 4] + bias[q, k].sin()

    check_training(operands(40, 40), biased, blocks(window, 40, 40), learned)


def test_a_function_may_index_in_steps_and_sum():
    places = torch.randn(2, 30, 3)

    def by_distance(score, b, h, q, k):
        return score - (places[b][q] - places[b][k]).square().sum()

    def fn(q, k, v):
        return flex_attention(q, k, v, by_distance)

    tensors = operands(30, 30)
    assert_close(compiled(fn)(*tensors), fn(*tensors))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.bfloat16, 6e-3), long(torch.float64, 1e-13)]
)
def test_scores_are_not_rounded_to_the_operands_dtype(dtype, tolerance):
    def steep(score, b, h, q, k):
        return score * 1.01 + 300 - 0.25 * (q - k)

    check_training(operands(dtype=dtype), steep, blocks(window), tolerance=tolerance)


def test_hidden_blocks_are_not_read_and_full_ones_ask_no_mask():
    one, first = torch.ones(1, 1, 1, dtype=torch.int32), torch.tensor([[[[0, 0, 0]]]]).int()
    mask = BlockMask.from_kv_blocks(
        one, first, one, first + 2, 32, lambda b, h, q, k: k % 2 == 0, seq_lengths=(32, 96)
    )
    q, k, v = operands(32, 96)
    expected = spelled_out(q, k, v, None, lambda b, h, q, k: (k < 32) & (k % 2 == 0) | (k >= 64))
    k[:, :, 32:64] = v[:, :, 32:64] = torch.nan
    assert_close(compiled(attend)(q, k, v, None, mask)[0], expected[0].float())


def test_one_program_serves_any_lengths():
    fast = compiled(attend, dynamic=True)
    check_training(operands(150, 170), capped, blocks(window, 150, 170), fast=fast)
    before = tilestitch.stats()["kernels_compiled"]
    check_training(operands(263, 101), capped, blocks(window, 263, 101), fast=fast)
    assert tilestitch.stats()["kernels_compiled"] == before


def test_a_bad_index_in_a_function_is_reported():
    table = torch.randn(20)

    def fn(q, k, v):
        return flex_attention(q, k, v, lambda score, b, h, q, k: score + table[q + k])

    with pytest.raises(IndexError, match="size 20"):
        compiled(fn)(*operands(15, 15))


def test_eager_and_other_backends_still_refuse_to_train():
    tensors = [it.requires_grad_() for it in operands(8, 8)]
    assert compiled(flex_attention)(*tensors).requires_grad
    for run in (flex_attention, torch.compile(flex_attention, backend="eager")):
        with pytest.raises(NotImplementedError, match="backward on CPU"):
            run(*tensors)


def test_a_saved_program_keeps_the_kernel(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.slopes = nn.Buffer(torch.rand(4))
            self.mask = blocks(window)

        def forward(self, q, k, v):
            return flex_attention(q, k, v, lambda s, b, h, q, k: s * self.slopes[h], self.mask)

    model, tensors = Model(), operands()
    tilestitch.export(model, tuple(tensors), tmp_path / "flex.tsg")
    program = tilestitch.load(tmp_path / "flex.tsg")
    assert_close(torch.as_tensor(program(*tensors)[0]), model(*tensors))
    assert "flex_attention" in launched(program, *tensors)
