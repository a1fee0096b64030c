"""Backward passes, random numbers, autocast and optimisers."""

import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, compiled
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import tilestitch


def gradients(model, run, x):
    x = x.detach().requires_grad_(x.is_floating_point())
    y = run(x)
    weights = torch.linspace(-1, 2, y.numel(), dtype=y.dtype).view(y.shape)
    wanted = [it for it in (x, *model.parameters()) if it.requires_grad]
    return y, torch.autograd.grad(y, wanted, weights), list(model.buffers())


NETWORKS = {
    "transformer": lambda: (
        nn.TransformerEncoderLayer(32, 4, 50, dropout=0, activation="gelu"),
        torch.randn(7, 3, 32),
    ),
    "convolutions": lambda: (
        nn.Sequential(
            nn.Conv2d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2),
            nn.BatchNorm2d(6),
            nn.MaxPool2d(3, 2, 1),
            nn.ConvTranspose2d(6, 4, 3, stride=2, output_padding=1),
            nn.GroupNorm(2, 4),
            nn.ReplicationPad2d((1, 2, 0, -1)),
            nn.AvgPool2d(2, ceil_mode=True),
            nn.Upsample(scale_factor=1.5, mode="bilinear"),
            nn.ReflectionPad2d(1),
            nn.AdaptiveMaxPool2d(5),
            nn.AdaptiveAvgPool2d((3, 2)),
        ).double(),
        torch.randn(2, 4, 17, 14).double(),
    ),
    "volumes": lambda: (
        nn.Sequential(
            nn.Conv3d(2, 3, 2),
            nn.MaxPool3d(2, 1),
            nn.AvgPool3d(2),
            nn.Flatten(2),
            nn.Conv1d(3, 3, 2, groups=3),
        ),
        torch.randn(2, 2, 6, 7, 6),
    ),
    "embedding": lambda: (
        nn.Sequential(nn.Embedding(9, 8, padding_idx=2), nn.RMSNorm(8), nn.LogSoftmax(-1)),
        torch.randint(9, (3, 11)),
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_gradients_and_running_statistics_match_eager(name):
    model, x = NETWORKS[name]()
    twin = copy.deepcopy(model)
    assert_close(gradients(twin, compiled(twin), x), gradients(model, model, x))


def test_attention_with_grouped_heads_and_a_mask_trains():
    mask = torch.rand(9, 9) < 0.7

    def fn(x):
        return F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], mask, enable_gqa=True)

    x = torch.randn(2, 4, 9, 8)
    assert_close(*(gradients(nn.Identity(), run, x) for run in (compiled(fn), fn)))


def test_cheap_values_are_recomputed_and_not_saved():
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        compiled(lambda x: x.cos().cos().sin().square())(torch.ones(50, requires_grad=True))
    assert len(saved) == 1


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_dropout_drops_the_same_elements_in_both_passes(is_checkpointed):
    def fn(x):
        if is_checkpointed:
            return checkpoint(lambda x: F.dropout(x, 0.25), x, use_reentrant=False)
        return F.dropout(x, 0.25)

    fast = compiled(fn, fallback="allow" if is_checkpointed else "error")
    x = torch.ones(20_000, requires_grad=True)
    y = fast(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], y.detach())
    assert_close(y.unique(), torch.tensor([0, 4 / 3]))
    assert abs(y.mean().item() - 1) < 0.02


@pytest.mark.parametrize(
    "draw",
    [
        torch.rand_like,
        torch.randn_like,
        lambda x: torch.rand_like(x, dtype=torch.bfloat16),
        lambda x: torch.randint(-3, 9, x.shape),
        lambda x: torch.normal(x, x + 1),
        lambda x: x.clone().uniform_(-2, 5),
        lambda x: x.clone().exponential_(2),
        lambda x: torch.bernoulli(x),
        lambda x: torch.randperm(len(x)),
    ],
)
def test_random_numbers_have_eagers_distribution_and_follow_the_seed(draw):
    fast, x = compiled(lambda x: (draw(x), draw(x))), torch.full((40_000,), 0.3)
    torch.manual_seed(5)
    first, beside = fast(x)
    assert not torch.equal(first, beside)
    assert not torch.equal(first, fast(x)[0])
    torch.manual_seed(5)
    assert torch.equal(first, fast(x)[0])
    ours, eagers = first.double().sort().values, draw(x).double().sort().values
    assert first.dtype == draw(x).dtype
    # The Kolmogorov-Smirnov distance, which chance keeps below this bound.
    shares = [torch.searchsorted(it, eagers, right=True) / len(x) for it in (ours, eagers)]
    assert (shares[0] - shares[1]).abs().max() < 0.02


def test_a_bad_probability_raises():
    with pytest.raises(tilestitch.UserError, match="between 0 and 1"):
        compiled(torch.bernoulli)(torch.tensor([0.5, 1.5]))


def test_autocast_computes_in_eagers_dtypes():
    model = nn.Sequential(nn.Linear(16, 24), nn.ReLU(), nn.Linear(24, 8))
    for parameter in model.parameters():
        parameter.data = torch.randint_like(parameter, -1, 2)
    x = torch.randint(-2, 3, (5, 16)).float()
    with torch.autocast("cpu", torch.bfloat16):
        outputs = [run(x) for run in (compiled(model), model)]
    assert outputs[0].dtype == torch.bfloat16
    assert_close(*outputs, exact=True)
    assert_close(
        *(torch.autograd.grad(y.sum(), [*model.parameters()]) for y in outputs), exact=True
    )


@pytest.mark.parametrize("foreach", [False, True])
def test_a_compiled_adamw_step_follows_eagers(foreach):
    models = [nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 2))]
    models.append(copy.deepcopy(models[0]))
    x, before = torch.randn(8, 6), tilestitch.stats()
    for model, wrap in zip(models, (compiled, lambda fn, **_: fn), strict=True):
        optimiser = torch.optim.AdamW(model.parameters(), lr=0.05, foreach=foreach)
        step = wrap(lambda optimiser=optimiser: optimiser.step(), fullgraph=False)
        for _ in range(5):
            optimiser.zero_grad()
            model(x).square().mean().backward()
            step()
    assert_close(*(model.state_dict() for model in models))
    assert tilestitch.stats() != before


def test_a_tangent_is_refused_and_not_dropped():
    fast, x = compiled(torch.sin), torch.ones(3)
    fast(x)
    with forward_ad.dual_level(), pytest.raises(tilestitch.UserError, match="forward-mode"):
        fast(forward_ad.make_dual(x, x))


def test_a_stored_training_graph_gives_the_same_without_aot_autograd(monkeypatch):
    net = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Dropout(0.5), torch.nn.Linear(7, 3))

    def fn(x, unused):
        y = net(x)
        return y.t().tanh(), y.argmax(1), y.sum() + unused.detach()

    def step():
        torch._dynamo.reset()
        torch.manual_seed(3)
        x, leaf = torch.randn(4, 5, requires_grad=True), torch.ones((), requires_grad=True)
        unused = leaf.exp()
        unused.backward()  # Its history is freed, so a second visit would raise.
        y, best, total = compiled(fn)(x, unused)
        assert not best.requires_grad
        net.zero_grad()
        torch.autograd.backward([y, total], [torch.randn(3, 8)[:, ::2], torch.tensor(2.0)])
        return y, best, x.grad, [it.grad for it in net.parameters()]

    first = step()
    monkeypatch.delattr("tilestitch._torch.backend.aot_autograd")
    assert_close(step(), first, exact=True)


def test_a_second_derivative_is_refused_and_not_left_out():
    x = torch.randn(5, requires_grad=True)
    (slope,) = torch.autograd.grad(compiled(lambda x: x.exp().sin().sum())(x), x, create_graph=True)
    assert_close(slope, x.exp().cos() * x.exp())
    with pytest.raises(RuntimeError, match="double backward"):
        torch.autograd.grad((slope + x).sum(), x)


def test_a_function_may_turn_gradients_on_for_itself():
    def fn(x):
        with torch.enable_grad():
            return x.sin()

    x = torch.randn(4, requires_grad=True)
    with torch.no_grad():
        y = compiled(fn)(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], x.cos())


def test_hooks_get_no_empty_tensor():
    fast, x = compiled(lambda x: x.exp().sin()), torch.randn(4, requires_grad=True)
    fast(x)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda it: sizes.append(it.numel()), id):
        fast(x)
    assert min(sizes) > 0


def test_the_gradient_of_an_output_that_overlaps_itself():
    x = torch.zeros(5, requires_grad=True)
    compiled(lambda x: x.sin().unfold(0, 3, 1))(x).backward(torch.arange(9.0).view(3, 3))
    assert x.grad.tolist() == [0, 4, 12, 12, 8]
