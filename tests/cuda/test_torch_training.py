"""Training on a GPU. Tensors on the host reach PyTorch's operators for CUDA by direct calls."""

import copy
import functools
import re

import pytest
import torch
import torch.nn.functional as F
from test_torch import compiled
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint

import tilestitch
from tilestitch._torch import backend
from tilestitch._torch.importing.decompositions import decompositions
from tilestitch._torch.importing.lowering import Lowering
from tilestitch._torch.importing.translation import translate

aten = torch.ops.aten
long = functools.partial(pytest.param, marks=pytest.mark.long)


def attend(kind, q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None):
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
    transformers = pytest.importorskip("transformers")  # scripts/gpu-check needs only PyTorch.
    if name == "llama":
        config = transformers.LlamaConfig(
            **SIZES, intermediate_size=48, num_key_value_heads=1, attention_dropout=dropout
        )
        return transformers.LlamaForCausalLM(config)
    rates = {"attention_probs_dropout_prob": dropout, "hidden_dropout_prob": dropout}
    return transformers.BertForMaskedLM(
        transformers.BertConfig(**SIZES, intermediate_size=48, **rates)
    )


def choose_kernel(kind, monkeypatch):
    """PyTorch's own choice needs a GPU."""

    def forward(layer, q, k, v, mask, dropout=0.0, scaling=None, **_):
        if kind == "flash":
            mask = None
        elif kind == "efficient":
            k, v = (it.repeat_interleave(q.size(1) // k.size(1), 1) for it in (k, v))
        output = attend(kind, q, k, v, mask, dropout, mask is None and layer.is_causal, scaling)
        return output.transpose(1, 2).contiguous(), None

    kernels = pytest.importorskip("transformers").AttentionInterface._global_mapping
    monkeypatch.setitem(kernels, "sdpa", forward)


def loss_of(model, tokens, mask):
    return model(tokens, attention_mask=mask, labels=tokens, use_cache=False).loss


def batch(device):
    tokens = torch.randint(3, 40, (2, 19), device=device)
    return tokens, torch.arange(19, device=device) < torch.tensor([[19], [11]], device=device)


@pytest.mark.parametrize("name", ["llama", long("bert")])
def test_a_transformer_trains_with_eagers_gradients(device, name, monkeypatch):
    model, arguments = make(name).to(device), batch(device)
    exact = copy.deepcopy(model).double()
    loss_of(exact, *arguments).backward()
    if device == "cpu":
        choose_kernel("efficient", monkeypatch)
    compiled(loss_of)(model, *arguments).backward()
    for ours, theirs in zip(model.parameters(), exact.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad.float(), rtol=1e-4, atol=1e-6)


def on_cuda(example):
    return torch.empty_strided(
        example.shape, example.stride(), dtype=example.dtype, device="cuda:0"
    )


def moved_to_cuda(module):
    """Autograd needs a GPU even for tensors that only claim to be on one, so it runs first."""
    for node in module.graph.nodes:
        if "device" in node.kwargs:
            node.update_kwarg("device", torch.device("cuda:0"))
    module.recompile()
    with FakeTensorMode(allow_non_fake_inputs=True):
        inputs = [on_cuda(it.meta["val"]) for it in module.graph.find_nodes(op="placeholder")]
        return make_fx(module)(*inputs)


def graphs_for_cuda(fn, *arguments, move=lambda module: module, dynamic=False):
    """The text of each pass, of which nothing may be left to PyTorch. Nothing runs."""
    texts = []

    def translate_only(module, _):
        translation = translate(move(module), (), {}, may_recompile=True)
        assert (translation.gpu, translation.externs) == (0, [])
        texts.append(str(translation.graph))
        return make_boxed_func(module)

    passes = aot_autograd(
        fw_compiler=translate_only,
        partition_fn=functools.partial(backend._partition, Lowering()),
        decompositions=decompositions(),
    )

    def stop_after_passes(*given):
        passes(*given)
        raise RuntimeError("all passes are translated")

    with (
        torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
        pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="all passes are translated"),
    ):
        torch.compile(fn, backend=stop_after_passes, fullgraph=True, dynamic=dynamic)(*arguments)
    return texts


@pytest.mark.parametrize(
    ("name", "kind", "dropout"),
    [("llama", "flash", 0.0), ("bert", "efficient", 0.1), long("llama", "cudnn", 0.1)],
)
def test_nothing_of_a_transformer_on_cuda_is_left_to_pytorch(name, kind, dropout, monkeypatch):
    choose_kernel(kind, monkeypatch)
    model = make(name, dropout).bfloat16()
    forward, backward = graphs_for_cuda(loss_of, model, *batch("cpu"), move=moved_to_cuda)
    assert ("flex_attention(" in forward) == (dropout != 0)
    assert "attention_backward(" in backward


def test_the_width_of_heads_on_cuda_is_a_constant():
    with FakeTensorMode():
        q = on_cuda(torch.empty(2, 3, 40, 24, dtype=torch.float16))
    (text,) = graphs_for_cuda(lambda q: attend("flash", q, q, q), q, dynamic=True)
    assert re.search(r"attention\(.* : f32\[\D\w*, \D\w*, \D\w*, 24\]", text)


def test_a_recurrent_layer_on_cuda_is_unrolled():
    def fn(x, state, *weights):
        return torch.lstm(x, (state, state), weights, False, 1, 0.0, False, False, False)[0]

    with FakeTensorMode():
        arguments = [on_cuda(torch.empty(it)) for it in ((3, 2, 4), (1, 2, 8), (32, 4), (32, 8))]
    (text,) = graphs_for_cuda(fn, *arguments)
    assert text.count("matmul(") == 1 + 3
