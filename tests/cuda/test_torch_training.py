"""Training on a GPU. Tensors on the host reach PyTorch's operators for CUDA by direct calls."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
import transformers
from test_torch import compiled
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses import FakeTensorMode
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint

import tilestitch
from tilestitch._torch import backend
from tilestitch._torch.importing.decompositions import decompositions
from tilestitch._torch.importing.lowering import Lowering
from tilestitch._torch.importing.translation import translate

aten = torch.ops.aten
long = functools.partial(pytest.param, marks=pytest.mark.long)


def attend(kind, q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, **_):
    """What scaled_dot_product_attention does on a GPU, once it has chosen that kernel."""
    if kind == "flash":
        assert attn_mask is None
        op = aten._scaled_dot_product_flash_attention
        return op(q, k, v, dropout_p, is_causal, scale=scale)[0]
    bias = attn_mask
    if bias is not None and bias.dtype == torch.bool:
        bias = torch.where(bias, 0.0, -torch.inf).to(q.dtype)
    op = aten._scaled_dot_product_cudnn_attention
    if kind == "efficient":
        op = aten._scaled_dot_product_efficient_attention
        if bias is not None:
            keys = k.size(2)
            bias = F.pad(bias, (0, 8 - keys % 8))[..., :keys].expand(*q.shape[:3], keys)
    return op(q, k, v, bias, True, dropout_p, is_causal, scale=scale)[0]


def operands(device, dtype, queries, keys, shared=2, width=16):
    """The last is the cotangent."""
    sizes = (2, queries), (shared, keys), (shared, keys), (2, queries)
    return [torch.randn(2, n, h, width, device=device).to(dtype).transpose(1, 2) for h, n in sizes]


def both_passes(fn, tensors):
    *inputs, cotangent = (it.detach().requires_grad_() for it in tensors)
    output = fn(*inputs)
    return output, *torch.autograd.grad(output, inputs, cotangent)


def assert_near(actual, expected, dtype):
    """Within two roundings, or what 21 bits leave of a long sum."""
    tolerance = max(2 * torch.finfo(dtype).eps, 1e-5)
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours - theirs).norm() <= tolerance * theirs.norm()


def check_passes(fast, exact, tensors):
    wide = [it.double() for it in tensors]
    assert_near(both_passes(fast, tensors), both_passes(exact, wide), tensors[0].dtype)


def launched(run, *arguments):
    with tilestitch.Profile() as profile:
        run(*arguments)
    return [it.name.split()[0] for it in profile.kernels]


causal = functools.partial(F.scaled_dot_product_attention, is_causal=True, enable_gqa=True)


@pytest.mark.parametrize(
    ("kind", "dtype", "sizes"),
    [
        ("flash", torch.bfloat16, (70, 70, 1)),
        ("efficient", torch.float32, (37, 50)),
        ("cudnn", torch.float16, (50, 37, 1)),
    ],
)
def test_each_of_pytorchs_attention_kernels_trains(device, kind, dtype, sizes):
    fast = compiled(lambda *qkv: attend(kind, *qkv, is_causal=True))
    tensors = operands(device, dtype, *sizes)
    check_passes(fast, causal, tensors)
    kernels = launched(both_passes, fast, tensors)
    assert "attention_backward" in kernels
    assert "matmul" not in kernels


def test_a_bias_may_hide_whole_rows_and_gets_its_gradient_at_any_length(device):
    fast = compiled(lambda *given: attend("efficient", *given))
    for length in (21, 35):
        *qkv, cotangent = operands(device, torch.float32, length, length + 2)
        bias = torch.randn(1, 2, length, length + 2, device=device)
        bias[:, 1, 5:9] = bias[..., 3:20] = -torch.inf
        check_passes(fast, F.scaled_dot_product_attention, [*qkv, bias, cotangent])


def test_the_log_sum_exp_has_the_shapes_and_the_padding_of_pytorchs(device):
    def fn(q):
        return [
            aten._scaled_dot_product_flash_attention(q, q, q)[1],
            aten._scaled_dot_product_efficient_attention(q, q, q, None, True)[1],
            aten._scaled_dot_product_cudnn_attention(q, q, q, None, True)[1],
        ]

    q = torch.randn(1, 2, 35, 16, device=device).half()
    lse = (q.float() @ q.float().mT / 4).logsumexp(-1)
    expected = [lse, F.pad(lse, (0, 29), value=torch.inf), lse[..., None]]
    torch.testing.assert_close(compiled(fn)(q), expected)


def is_no_twin(which):
    return lambda node: (
        not str(node.target).endswith(f"{which}.default") or "aten" in str(node.target)
    )


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("flash", {}),
        ("efficient", {"fallback": "allow", "lower_operator": is_no_twin("attention")}),
        ("cudnn", {"fallback": "allow", "lower_operator": is_no_twin("backward")}),
    ],
)
def test_both_passes_drop_the_same_weights_whoever_runs_them(device, kind, options):
    fast = compiled(lambda *qkv: attend(kind, *qkv, dropout_p=0.25), **options)
    q, k, _, cotangent = operands(device, torch.float16, 45, 32, width=32)
    # With these values, the output is the weights.
    tensors = [q, k, torch.eye(32, device=device).half().expand_as(k).contiguous(), cotangent]
    actual, again = both_passes(fast, tensors), both_passes(fast, tensors)
    kept = actual[0] != 0

    def exact(q, k, v):
        return (q @ k.mT * 32**-0.5).softmax(-1) * kept / 0.75 @ v

    assert_near(actual, both_passes(exact, [it.double() for it in tensors]), torch.float16)
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.02)
    for other in (again[0] != 0, *(kept.roll(1, axis) for axis in range(4))):
        assert (kept & other).float().mean().item() == pytest.approx(0.75**2, abs=0.03)


@pytest.mark.parametrize("p", [0.0, 0.5])
def test_a_checkpoint_repeats_attention(device, p):
    def block(q, k, v):
        return attend("efficient", q, k, v, dropout_p=p) * 2

    fast = compiled(lambda *qkv: checkpoint(block, *qkv, use_reentrant=False))
    tensors = operands(device, torch.float32, 20, 20)
    output, *_, of_values = both_passes(fast, tensors)
    # The output is linear in the values, if both passes have one mask.
    torch.testing.assert_close(
        (of_values * tensors[2]).sum(), (output * tensors[3]).sum(), rtol=1e-4, atol=1e-4
    )


def test_flex_attention_trains_by_blocks(device):
    slopes = torch.rand(2, device=device) / 8
    window = create_block_mask(
        lambda b, h, i, j: (i > j) & (i - j < 70), None, None, 150, 150, device, BLOCK_SIZE=32
    )

    def fn(q, k, v):
        def change(score, b, h, i, j):
            return (score / 4).tanh() * 4 + slopes[h] * (j - i)

        return flex_attention(q, k, v, change, window, enable_gqa=True)

    def exact(q, k, v):
        places = torch.arange(150, device=device)
        apart = places[:, None] - places
        scores = (q @ k.mT / 16).tanh() * 4 - slopes[:, None, None] * apart
        return torch._safe_softmax(scores.where((apart > 0) & (apart < 70), -torch.inf), -1) @ v

    tensors = operands(device, torch.bfloat16, 150, 150, shared=1)
    check_passes(fast := compiled(fn), exact, tensors)
    kernels = launched(both_passes, fast, tensors)
    assert {"flex_attention", "attention_backward"} <= set(kernels)
    assert "matmul" not in kernels


SIZES = {"vocab_size": 40, "num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 32}


def make(name, dropout=0.0):
    if name == "llama":
        config = transformers.LlamaConfig(
            **SIZES, intermediate_size=48, num_key_value_heads=1, attention_dropout=dropout
        )
        return transformers.LlamaForCausalLM(config)
    rates = {"attention_probs_dropout_prob": dropout, "hidden_dropout_prob": dropout}
    return transformers.BertForMaskedLM(
        transformers.BertConfig(**SIZES, intermediate_size=48, **rates)
    )


def loss_of(model, tokens, mask):
    return model(tokens, attention_mask=mask, labels=tokens, use_cache=False).loss


def batch(device):
    tokens = torch.randint(3, 40, (2, 19), device=device)
    return tokens, torch.arange(19, device=device) < torch.tensor([[19], [11]], device=device)


@pytest.mark.parametrize("name", ["llama", "bert"])
def test_a_transformer_trains_with_eagers_gradients(device, name, monkeypatch):
    model, arguments = make(name).to(device), batch(device)
    exact = copy.deepcopy(model).double()
    loss_of(exact, *arguments).backward()
    if device == "cpu":
        monkeypatch.setattr(
            F, "scaled_dot_product_attention", functools.partial(attend, "efficient")
        )
    compiled(loss_of)(model, *arguments).backward()
    for ours, theirs in zip(model.parameters(), exact.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad.float(), rtol=1e-4, atol=1e-6)


def graphs_for_cuda(fn, *arguments):
    """The text of each pass. No kernel runs, so the tensors need only claim to be on a GPU."""
    texts = []

    def check(module, _):
        translation = translate(module, (), {}, may_recompile=True)
        assert (translation.gpu, translation.externs) == (0, [])
        texts.append(str(translation.graph))
        return module

    passes = aot_autograd(
        fw_compiler=check,
        partition_fn=functools.partial(backend._partition, Lowering()),
        decompositions=decompositions(),
    )
    with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
        torch.compile(fn, backend=passes, fullgraph=True)(*arguments)
    return texts


@pytest.mark.parametrize(
    ("name", "kind", "dropout"),
    [("llama", "flash", 0.0), ("bert", "efficient", 0.1), long("llama", "cudnn", 0.1)],
)
def test_nothing_of_a_transformer_on_cuda_is_left_to_pytorch(name, kind, dropout, monkeypatch):
    monkeypatch.setattr(F, "scaled_dot_product_attention", functools.partial(attend, kind))
    model = make(name, dropout)
    with FakeTensorMode(allow_non_fake_inputs=True):
        model = model.to("cuda:0", torch.bfloat16)
        tokens, mask = batch("cuda:0")
    forward, backward = graphs_for_cuda(loss_of, model, tokens, None if kind == "flash" else mask)
    assert ("flex_attention(" in forward) == (dropout != 0)
    assert "attention_backward(" in backward
