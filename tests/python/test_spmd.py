"""Ranks that are threads."""

import itertools
import json
import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from helpers import assert_close, launched
from torch import nn
from torch.distributed import tensor as dtensor
from torch.distributed.tensor import _utils as theirs
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._pytree import tree_map_only

import tilestitch
from tilestitch import Mesh, Partial, Replicate, Shard, ShardedTensor, layout

R = Replicate()


def whole(results):
    return tree_map_only(ShardedTensor, lambda it: torch.from_dlpack(it.full()), results)


def kinds(fn, *args):
    return [it.kind for it in tilestitch.explain(fn, *args).collectives]


def test_layouts_are_those_of_dtensor():
    plain = [dtensor.Replicate(), dtensor.Shard(0), dtensor.Shard(1), dtensor.Partial()]
    for mesh, shape in itertools.product([(4,), (2, 3), (3, 2, 2)], [(12, 24), (13, 5), (2, 1)]):
        layouts = list(itertools.product(plain, repeat=len(mesh)))
        if shape == (12, 24) and len(mesh) == 2:
            layouts.append((_StridedShard(0, split_factor=mesh[1]), dtensor.Shard(0)))
        for placements, coordinate in itertools.product(layouts, np.ndindex(mesh)):
            expected = theirs._compute_local_shape_and_global_offset(
                shape, mesh, list(coordinate), placements
            )
            assert layout.local_block(shape, mesh, placements, coordinate) == tuple(
                map(tuple, expected)
            )


def test_partition_specs_and_strides():
    assert layout.to_partition_spec((R, Shard(0)), 3, (2, 4)) == (1, None, None)
    assert layout.to_placements(((1, 0), None), (2, 4)) == (tilestitch.StridedShard(0, 4), Shard(0))
    assert layout.xla_sharding((None, 0), (2,)) == "{devices=[1,2]0,1}"
    assert layout.global_from_local((4, 8, 2), (16, 1, 8), (2,), Shard(2)) == (
        (4, 8, 4),
        (32, 1, 8),
    )
    assert layout.local_from_global((8, 6), (6, 1), (2,), Shard(1)) == ((8, 3), (3, 1))


def test_results_keep_their_nesting_and_lie_as_asked():
    def fn(x, w, *, scale):
        y = tilestitch.constrain(x @ w, (Shard(1), Shard(0)))
        return {"y": y * scale, "top": y.topk(2).values, "mean": x.mean(), "name": "fn"}

    mesh, x, w = Mesh((2, 2), ("dp", "tp")), torch.randn(7, 5), torch.randn(5, 3)
    f = tilestitch.spmd(
        fn, mesh, [(Shard(0), Shard(1)), (R, Shard(0))], {"top": (R, R)}, allow_partial=True
    )
    for scale in (2.0, -0.5):
        results, expected = f(x, w.numpy(), scale=scale), fn(x, w, scale=scale)
        assert results.pop("name") == expected.pop("name")
        assert_close(whole(results), expected)
    assert results["y"].placements == (Shard(1), Shard(0))
    assert results["y"].local(3).shape == (3, 1)
    assert results["top"].placements == (R, R)
    assert results["mean"].placements == (Partial(), Partial())


def test_one_trace_serves_all_sizes():
    calls = []

    def fn(x):
        calls.append(x)
        y = x.flatten(0, 1).softmax(0) / x.size(0)
        return y if x.size(0) < 20 else -y

    f = tilestitch.spmd(fn, Mesh(3), [Shard(0)], dynamic=True)
    inputs = [torch.randn(batch, length, 4) for batch, length in [(7, 5), (2, 3), (9, 9), (21, 2)]]
    results = [whole(f(x)) for x in inputs]
    assert len(calls) == 2
    assert_close(results, [*map(fn, inputs)])


def test_updates_reach_sharded_whole_and_captured_tensors():
    def steps(wrap, weight):
        norm = nn.BatchNorm1d(3)

        def fn(weight, x, count):
            count.add_(1)
            (gradient,) = torch.autograd.grad(norm(x * weight).pow(3).sum(), norm.weight)
            weight.sub_(0.01 * gradient)

        f, count = wrap(fn), torch.zeros(5)
        for seed in range(3):
            f(weight, torch.randn(5, 3, generator=torch.Generator().manual_seed(seed)), count)
        return whole(weight), count, norm.running_var

    mesh = Mesh(2)
    actual = steps(
        lambda fn: tilestitch.spmd(fn, mesh, [None, Shard(0), Shard(0)]),
        tilestitch.distribute_tensor(torch.ones(3), mesh, Shard(0)),
    )
    assert_close(actual, steps(lambda fn: fn, torch.ones(3)))


def test_a_transformer_trains_with_one_bucket_and_no_gather():
    config = transformers.GPT2Config(
        n_embd=32, n_layer=2, n_head=4, vocab_size=50, n_positions=16, use_cache=False
    )
    model = transformers.GPT2LMHeadModel(config).eval()

    def gradients(ids):
        loss = F.cross_entropy(model(ids).logits.flatten(0, 1), ids.flatten())
        return torch.autograd.grad(loss, list(model.parameters()))

    f, ids = tilestitch.spmd(gradients, Mesh(2), [Shard(0)]), torch.randint(50, (21, 9))
    assert_close(whole(f(ids)), gradients(ids))
    assert set(kinds(f, ids)) == {"all_reduce"}
    assert len(kinds(f, ids)) <= 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_module_is_distributed_by_callbacks(dtype):
    model = nn.Sequential(nn.Embedding(211, 6), nn.Linear(6, 9), nn.ReLU(), nn.Linear(9, 2)).to(
        dtype
    )
    for it in model.parameters():
        it.data = torch.randint(-1, 2, it.shape).to(dtype)
    placed = {"0": {"weight": Shard(0)}, "1": {"*": Shard(0)}, "3": {"weight": Shard(1)}}
    sharded = tilestitch.distribute_module(
        model,
        Mesh(4),
        lambda name, module, mesh: placed.get(name),
        lambda module, args, mesh: args[0] - 1,
        lambda module, result, mesh: whole(result),
        freeze=True,
    )
    ids = torch.randint(1, 212, (1, 3))
    assert_close(sharded(ids), model(ids - 1), exact=True)
    assert torch.from_dlpack(sharded.tensors["1.bias"].local(3)).shape == (0,)
    assert kinds(sharded, ids) == ["all_reduce"] * 2
    with pytest.raises(IndexError, match="index 211 is out of bounds"):
        sharded(ids * 0 + 212)


@torch.no_grad()
def test_repacking_shows_a_write_to_a_frozen_shard():
    model = nn.Linear(24, 10, bias=False)
    sharded = tilestitch.distribute_module(model, Mesh(2), {"weight": Shard(0)}, freeze=True)
    batches = torch.randn(4, 24), torch.randn(5, 24)
    for _ in range(2):
        for x in batches:
            assert_close(whole(sharded(x)), model(x))
            assert "packed_matmul" in launched(sharded, x)
        model.weight[1, 7] += 1
        torch.from_dlpack(sharded.tensors["weight"].local(0)).copy_(model.weight[:5])
        tilestitch.repack()


def test_mistakes_are_named():
    mesh, x = Mesh((2, 2)), torch.ones(3, 3)
    for action, cause in [
        (
            lambda: tilestitch.spmd(torch.neg, mesh, [(Shard(2), R)])(x),
            r"argument_0.*\[3, 3\].*mesh \[2, 2\].*dim 2",
        ),
        (lambda: tilestitch.spmd(torch.neg, mesh, [Shard(0)])(x), "1 placement.*2 axes"),
        (lambda: tilestitch.spmd(torch.add, mesh, [(R, R)])(x, x), "2 value"),
        (lambda: tilestitch.spmd(torch.special.airy_ai, mesh)(x), "airy_ai"),
        (
            lambda: tilestitch.spmd(torch.neg, Mesh(4))(tilestitch.distribute_tensor(x, Mesh(2))),
            "another mesh",
        ),
        (
            lambda: tilestitch.distribute_module(nn.Linear(2, 2), mesh, {"bias": (R, Shard(1))}),
            "'bias'.*dim 1",
        ),
        (
            lambda: tilestitch.distribute_module(nn.Linear(2, 2), mesh, {"wait": (R, R)}),
            "matches 'wait'",
        ),
        (
            lambda: tilestitch.distribute_tensor(
                tilestitch.distribute_tensor(x, mesh, (R, Shard(0))), mesh
            ),
            "sharded already",
        ),
        (lambda: Mesh((2, 0)), "must have from 1"),
    ]:
        with pytest.raises(tilestitch.UserError, match=cause):
            action()


def test_every_rank_of_a_saved_program_is_warmed_from_one_process(tmp_path):
    model, path = nn.Sequential(nn.Linear(6, 7), nn.Tanh(), nn.Linear(7, 5)), tmp_path / "mlp.tsg"
    tilestitch.export(model, (torch.ones(4, 6),), path, ({0: torch.export.Dim("batch")},))
    flags = [
        path,
        "--mesh",
        "3",
        "--place",
        "0.*=S(0)",
        "--place",
        "2.weight=S(1)",
        "--cache-dir",
        tmp_path / "cache",
    ]
    plans = json.loads(subprocess.check_output(["tilestitch", "warm", "--json", *flags]))["plans"]
    assert len(plans) == 2
    assert b"all_reduce along mesh axis 0, 80 bytes" in subprocess.check_output(
        ["tilestitch", "explain", *flags]
    )
    program = tilestitch.load_sharded(
        path,
        Mesh(3),
        {"0.*": Shard(0), "2.weight": Shard(1)},
        compile="error",
        cache_dir=tmp_path / "cache",
    )
    x = torch.randn(9, 6)
    assert_close(whole(program(x)), (model(x),))


def test_tracing_leaves_captured_tensors_alone():
    scale = torch.ones(())
    f = tilestitch.spmd(lambda x: x * scale.add_(1) + scale.item(), Mesh(2), [Shard(0)])
    tilestitch.explain(f, torch.ones(3))
    assert scale == 1
    assert [f(torch.ones(3)).full()[0] for _ in range(2)] == [4, 6]


def test_an_optimiser_steps_a_captured_model():
    def train(wrap):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.1, weight_decay=0.1)

        def step(x):
            model(x).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            model[3].bias.data = model[3].bias.data / 2

        f = wrap(step)
        for _ in range(3):
            f(torch.randn(7, 3))
        return model.state_dict()

    assert_close(train(lambda fn: tilestitch.spmd(fn, Mesh(2), [Shard(0)])), train(lambda fn: fn))


def test_gradients_know_which_arguments_are_one_tensor():
    w, other = torch.randn(3, requires_grad=True), torch.randn(3, requires_grad=True)

    def fn(a, b):
        return torch.autograd.grad((a * b * w).sum(), a), torch.func.grad(
            lambda x: (x * x * w).sum()
        )(b)

    f = tilestitch.spmd(fn, Mesh(2), Shard(0))
    for args in [(other, w * 2), (other, other), (w, other), (other, w), (w, w)]:
        assert_close(whole(f(*args)), fn(*args))


def test_what_later_calls_would_not_repeat_is_refused():
    layer, stash = nn.Linear(2, 2), {}
    for fn, cause in [
        (lambda x: layer(x["a"]).sum().backward(), "gradients in .grad"),
        (lambda x: stash.update(last=x["a"] + 1), "stored a new tensor"),
        (lambda x: x.update(a=x["a"] + 1), "changes a list or a dict"),
        (lambda x: x["a"] if x["a"].sum() > 0 else None, "torch.cond"),
    ]:
        with pytest.raises(tilestitch.UserError, match=cause):
            tilestitch.spmd(fn, Mesh(2))({"a": torch.ones(2)})
    assert layer.weight.grad is None


def test_a_module_follows_its_modes_its_buffers_and_the_seed():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.seen = nn.Buffer(torch.zeros(3))

        def forward(self, x):
            self.seen = self.seen + x.sum(0)
            return x + self.seen

    model = nn.Sequential(Counting(), nn.BatchNorm1d(3), nn.Dropout()).requires_grad_(False)
    sharded = tilestitch.distribute_module(model, Mesh(2), in_placements=[Shard(0)], freeze=True)
    for training in (True, False, True, False):
        model.train(training)[2].eval()
        x = torch.randn(9, 3)
        assert_close(whole(sharded(x)), model(x))
    model[2].train()
    masks = [whole(sharded(x)) == 0 for _ in map(torch.manual_seed, (1, 1, 2))]
    assert masks[0].equal(masks[1])
    assert not masks[0].equal(masks[2])


def test_a_branch_bakes_no_tensor_in():
    w, x = torch.randn(3), torch.randn(5, 3)

    def fn(x):
        operands = (x * torch.tensor([1.0, 2.0, 3.0]), w.clone())
        return torch.cond(x.sum() > 0, lambda x, w: x * w, lambda x, w: x - w, operands)

    f = tilestitch.spmd(fn, Mesh(2), [Shard(0)])
    for given in (x, -x, x):
        assert_close(whole(f(given)), fn(given))
        w.add_(1)
    with pytest.raises(tilestitch.UserError, match="among the operands"):
        tilestitch.spmd(lambda x: torch.cond(x.sum() > 0, lambda: w + 1, lambda: -w), Mesh(2))(x)
