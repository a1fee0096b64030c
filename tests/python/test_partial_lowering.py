"""The predicates, min_ops, the dumper, and updates around operators that PyTorch runs."""

import ctypes
import logging
import mmap

import pytest
import torch
from helpers import assert_close, check, compiled, whole_numbers

import tilestitch


def three_stretches(x):
    for steps in (12, 9, 10):
        for _ in range(steps):
            x = x + 1
        x = x.abs()
    return x


def is_not_abs(node):
    return node.target is not torch.ops.aten.abs.default


def test_predicates_and_min_ops_give_their_reasons():
    asked = []

    def is_not_first(nodes):
        asked.append(len(nodes))
        return nodes[0].name != "add"

    options = {"lower_operator": is_not_abs, "lower_subgraph": is_not_first, "min_ops": 10}
    explanation = tilestitch.explain(three_stretches, torch.ones(3), options=options)
    assert asked == [12, 9, 10]
    assert len(explanation.subgraphs) == 1
    assert [each.reason for each in explanation.breaks] == [
        *["lower_subgraph refused its subgraph"] * 12,
        "lower_operator refused it",
        *["its subgraph has 9 operator(s), and min_ops is 10"] * 9,
        *["lower_operator refused it"] * 2,
    ]
    check(three_stretches, lambda: (whole_numbers(9) * 3,), fallback="allow", **options)
    with pytest.raises(Exception, match="'dumper' must be a function"):
        compiled(torch.exp, dumper="folder")(torch.ones(2))


def test_the_dumpers_label_is_in_the_log_and_the_profile(caplog):
    texts = []

    def dumper(text):
        texts.append(text)
        return f"part {len(texts)}"

    fast = compiled(three_stretches, fallback="allow", lower_operator=is_not_abs, dumper=dumper)
    with caplog.at_level(logging.INFO, "tilestitch"):
        fast(torch.ones(3))
    with torch.profiler.profile() as profile:
        fast(torch.ones(3))
    assert [text.count("= add(") for text in texts] == [12, 9, 10]
    assert "part 3: compiled in" in caplog.text
    assert {"part 1", "part 2", "part 3"} <= {event.name for event in profile.events()}


def test_errors_and_explain_name_the_module():
    model = torch.nn.ModuleDict({"words": torch.nn.Embedding(5, 4)}).requires_grad_(False)

    def fn(tokens):
        return model["words"](tokens)

    (origin,) = tilestitch.explain(fn, torch.tensor([1, 2])).kernels[0].origins
    assert "words" in origin.scope
    assert origin.location == f"{__file__}:{fn.__code__.co_firstlineno + 1}"
    with pytest.raises(IndexError, match=rf"embedding in .*words.* at {__file__}"):
        compiled(fn)(torch.tensor([1, 5]))


@pytest.mark.parametrize(
    "read", [lambda x: x, lambda x: x[1:].t(), lambda x: x.as_strided((3,), (2,))]
)
def test_pytorch_sees_an_input_as_it_was_before_a_later_update(read):
    def fn(x):
        before = torch.special.bessel_j0(read(x))
        x.add_(100)
        return before, torch.special.bessel_j0(read(x))

    check(fn, lambda: (whole_numbers(4, 5),), fallback="allow")


def test_inputs_that_kernels_cannot_write_are_updated_too():
    def fn(x, z):
        x.mul_(2)
        z.add_(x)

    check(fn, lambda: (whole_numbers(5), torch.ones(5, dtype=torch.cfloat)), fallback="allow")
    check(fn, lambda: (torch._neg_view(whole_numbers(5)), torch.ones(5)))


def test_an_update_of_a_cache_touches_only_its_rows():
    row = mmap.PAGESIZE * 4
    memory = mmap.mmap(-1, 8 * row)
    cache = torch.frombuffer(memory, dtype=torch.float32).view(8, -1)

    def fn(cache, place, new):
        cache.index_copy_(0, place, new)
        return cache[:3].sum()

    fast = compiled(fn)
    # A write to these pages would end the process.
    address = ctypes.c_void_p(cache.data_ptr())
    assert ctypes.CDLL(None).mprotect(address, 2 * row, mmap.PROT_READ) == 0
    assert_close(fast(cache, torch.tensor([2]), torch.ones(1, row // 4)), torch.tensor(row / 4))
    assert cache[2, 0] == 1
