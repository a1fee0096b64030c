"""Frozen weights follow every write that PyTorch makes, and stay where they are."""

import copy
import io

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import assert_close, compiled, launched
from torch import nn

import tilestitch
from tilestitch._torch.running import frozen

X = torch.ones(4, 24)
#: It is neither the first, the middle nor the last element.
PLACE = (1, 7)


def mapped(model, tmp_path):
    safetensors.torch.save_file(model.state_dict(), tmp_path / "weights")
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "weights"), assign=True)
    return model


@pytest.fixture(params=["own", "mapped", "shared", "numpy"])
def layer(request, tmp_path):
    made = nn.Linear(24, 10, bias=False)
    if request.param == "numpy":
        made.weight = nn.Parameter(torch.from_numpy(made.weight.detach().numpy().copy()))
    elif request.param == "mapped":
        mapped(made, tmp_path)
    with torch.no_grad():
        yield made.share_memory() if request.param == "shared" else made


def bump():
    change = torch.zeros(10, 24)
    change[PLACE] = 1
    return change


def step(kind, **options):
    def write(weight):
        weight.grad = bump()
        kind([weight], lr=0.5, **options).step()

    return write


def packs(fast):
    """Whether a call packs the layer's weight. It must multiply by a packed one either way."""
    kernels = launched(fast, X)
    assert "packed_matmul" in kernels
    return "elementwise" in kernels


WRITES = [
    step(torch.optim.SGD, fused=True),
    step(torch.optim.Adam, fused=True),
    step(torch.optim.SGD, foreach=True),
    lambda weight: weight.data[PLACE].add_(1),
    lambda weight: weight.data.detach()[PLACE].add_(1),
    lambda weight: setattr(weight, "data", weight.data.add_(bump())),
    lambda weight: torch._foreach_add_([weight], [bump()]),
    lambda weight: torch._foreach_add_([weight.data], [bump()]),
    lambda weight: torch.add(weight, bump(), out=weight.data),
    lambda weight: np.add.at(weight.data.numpy(), PLACE, 1),
    lambda weight: compiled(lambda it, more: it.add_(more))(weight.data, bump()),
    lambda weight: compiled(lambda it, more: it.data.add_(more))(weight, bump()),
]


def test_each_write_is_seen_and_moves_nothing(layer):
    fast = compiled(layer, freeze=True)
    address, is_shared = layer.weight.const_data_ptr(), layer.weight.is_shared()
    for write in WRITES:
        before = fast(X)
        write(layer.weight)
        assert not torch.allclose(layer(X), before)
        assert packs(fast)
        assert_close(fast(X), layer(X))
    assert (layer.weight.const_data_ptr(), layer.weight.is_shared()) == (address, is_shared)


@pytest.mark.parametrize("as_numpy", [False, True])
def test_an_alias_that_is_kept_goes_on_being_watched(layer, as_numpy):
    fast = compiled(layer, freeze=True)
    fast(X)
    alias = layer.weight.data.numpy() if as_numpy else layer.weight.data
    for _ in range(3):
        assert_close(fast(X), layer(X))
        alias[PLACE] += 1


@pytest.mark.parametrize(("as_numpy", "goes_first"), [(False, False), (False, True), (True, True)])
def test_a_holder_that_goes_away_hides_no_alias(layer, as_numpy, goes_first):
    fast, state = compiled(layer, freeze=True), layer.state_dict()
    fast(X)
    if goes_first:
        state.clear()
    alias = layer.weight.data.numpy() if as_numpy else layer.weight.data
    state.clear()
    fast(X)
    alias[PLACE] += 1
    assert_close(fast(X), layer(X))


def test_hashing_ends_with_the_alias(layer, monkeypatch):
    fast = compiled(layer, freeze=True)
    assert packs(fast)
    alias = layer.weight.data.numpy()
    fast(X)
    del alias
    fast(X)
    monkeypatch.setattr(frozen.WatchedWeights, "_renewed", None)
    assert_close(fast(X), layer(X))


def test_a_write_is_seen_by_each_graph(layer):
    fast = compiled(layer, dynamic=False, freeze=True)
    for rows in (4, 5, 4, 5, 6):
        x = torch.ones(rows, 24)
        assert_close(fast(x), layer(x))
        layer.weight.data[PLACE] += 1


def test_a_return_to_the_old_values_is_seen(layer):
    fast, old = compiled(layer, freeze=True), layer.weight.clone()
    fast(X)
    layer.weight[PLACE] += 1
    fast(X)
    layer.weight.data.copy_(old)
    assert_close(fast(X), layer(X))


def test_reading_packs_nothing_again(layer):
    fast = compiled(layer, freeze=True)
    assert packs(fast)
    torch.save(layer.state_dict(), io.BytesIO())
    assert layer.weight.data.norm() == copy.deepcopy(layer).weight.norm()
    assert not packs(fast)
    assert_close(fast(X), layer(X))


def test_calls_hash_nothing(layer, monkeypatch):
    fast, unfrozen = compiled(layer, freeze=True), compiled(lambda x: layer(x))
    assert packs(fast)
    monkeypatch.setattr(frozen.WatchedWeights, "_renewed", None)
    assert_close(unfrozen(X), layer(X))
    assert_close(fast(X), layer(X))


@pytest.mark.parametrize("is_mapped", [False, True])
@torch.no_grad()
def test_a_batch_norms_new_statistics_are_seen(is_mapped, tmp_path):
    model = nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)).eval()
    x, norm = torch.randn(2, 8, 4, 4), model[1]
    fast = compiled(mapped(model, tmp_path) if is_mapped else model, freeze=True)
    fast(x)
    norm.running_mean.data[1] += 1
    assert_close(fast(x), model(x))
    model.train()(x)
    model.eval()
    assert_close(fast(x), model(x))


@pytest.mark.parametrize("fused", [False, True])
def test_a_compiled_step_is_seen(layer, fused):
    fast = compiled(layer, freeze=True)
    fast(X)
    layer.weight.grad = bump()
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.5, fused=fused)
    torch.compile(optimizer.step, backend="tilestitch")()
    assert_close(fast(X), layer(X))


def test_repacking_shows_a_write_through_an_older_numpy_alias(layer):
    alias = layer.weight.detach().numpy()
    fast = compiled(layer, freeze=True)
    before = fast(X)
    alias[PLACE] += 1
    tilestitch.repack()
    assert_close(fast(X), before + X @ bump().t())


def test_an_update_leaves_a_lazy_clone_as_it_was():
    x = torch.ones(8)
    clone = torch._lazy_clone(x)
    compiled(lambda x: x.add_(1))(x)
    assert (x.tolist(), clone.tolist()) == ([2] * 8, [1] * 8)
