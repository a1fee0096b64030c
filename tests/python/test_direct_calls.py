"""Graphs that update inputs or have symbolic sizes, without AOTAutograd's wrappers or its trace."""

import math

import pytest
import torch
from helpers import assert_close, compiled, launched, whole_numbers
from torch.nn.functional import scaled_dot_product_attention

import tilestitch


def as_in_a_new_process(monkeypatch, *, may_trace=False):
    torch._dynamo.reset()
    if not may_trace:
        monkeypatch.delattr("tilestitch._torch.backend.aot_autograd")


def append(cache, row, position):
    cache.index_copy_(0, position, row)
    position.add_(1)
    return cache.sum(0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_stored_graph_updates_its_inputs_and_their_versions(dynamic, monkeypatch):
    for is_stored in (False, True):
        if is_stored:
            as_in_a_new_process(monkeypatch)
        ours = (whole_numbers(4, 3), whole_numbers(1, 3), torch.tensor([1]))
        theirs = [it.clone() for it in ours]
        versions = [it._version for it in ours]
        fast = compiled(append, dynamic=dynamic)
        for _ in range(2):
            assert_close((fast(*ours), *ours), (append(*theirs), *theirs), exact=True)
        assert [it._version > old for it, old in zip(ours, versions, strict=True)] == [1, 0, 1]


def test_autograd_notices_an_update():
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * x).sum()
    compiled(lambda x: x.mul_(2).sum())(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_stored_graph_is_not_for_inputs_that_overlap(monkeypatch):
    def shift(a, b):
        a.add_(1)
        return b * 2

    def run(fast, make):
        ours, theirs = torch.arange(8.0), torch.arange(8.0)
        assert_close((fast(*make(ours)), ours), (shift(*make(theirs)), theirs), exact=True)

    def apart(memory):
        return memory[:4], memory.clone()[2:6]

    def overlapping(memory):
        return memory[:4], memory[2:6]

    run(compiled(shift), apart)
    as_in_a_new_process(monkeypatch, may_trace=True)
    run(compiled(shift), overlapping)
    as_in_a_new_process(monkeypatch)
    run(fast := compiled(shift), apart)
    with pytest.raises(tilestitch.UserError, match="overlap"):
        run(fast, overlapping)


def test_a_stored_graph_computes_numbers_and_views_from_its_sizes(monkeypatch):
    def window(x, seen):
        y = torch.cat([x, x * 2])
        return y, y[1:], y[: math.ceil(x.size(0) * 0.7)] + 1, seen + x.size(0) // 2

    for is_stored in (False, True):
        if is_stored:
            as_in_a_new_process(monkeypatch)
        fast = compiled(window, dynamic=True)
        for rows in (5, 8):
            x = whole_numbers(rows, 3)
            assert_close(fast(x, rows + 6), window(x, rows + 6), exact=True)


def test_a_stored_graph_brings_the_guards_of_its_trace(monkeypatch):
    def pool(x, step):  # The import makes a constant of the step.
        return torch.nn.functional.avg_pool1d(x, 2, step)

    x = whole_numbers(2, 3, 24)
    compiled(pool, dynamic=True)(x, 4)
    with monkeypatch.context() as patch:
        as_in_a_new_process(patch)
        fast = compiled(pool, dynamic=True)
        assert_close(fast(x, 4), pool(x, 4))
    assert_close(fast(x, 5), pool(x, 5))


@pytest.mark.parametrize("repeats", [False, True])
def test_queries_share_keys_though_every_size_is_dynamic(repeats, monkeypatch):
    def attend(q, k):
        if repeats:
            batch, heads, keys, width = k.shape
            k = k[:, :, None].expand(batch, heads, 4, keys, width).flatten(1, 2)
        return scaled_dot_product_attention(q, k, k, enable_gqa=not repeats)

    q, k = torch.randn(5, 12, 1, 16), torch.randn(5, 3, 20, 16)
    assert ", 3, 4, " in launched(compiled(attend, dynamic=True), q, k)
    with monkeypatch.context() as patch:
        as_in_a_new_process(patch)
        fast = compiled(attend, dynamic=True)
        assert_close(fast(q, k), attend(q, k))
    q, k = torch.randn(5, 8, 1, 16), torch.randn(5, 2, 20, 16)
    assert_close(fast(q, k), attend(q, k))
