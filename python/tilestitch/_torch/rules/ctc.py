"""Connectionist temporal classification: the loss and its gradient, each one loop over time.

A state is a place in the target, with a blank before, between and after its labels.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.common.values import (
    apply,
    at_most,
    check_all,
    equal,
    flattened,
    less,
    like,
    padded,
    places_along,
    total,
    where,
    with_axis,
)
from tilestitch._torch.rules.registry import Call, Extent, rule

aten = torch.ops.aten

_NONE, _MEAN = 0, 1

Lengths = Value | Sequence[Extent]


def _traced_loss(scores: Tensor, _: Tensor, __: Any, lengths: Any, *___: Any) -> Any:
    longest: Any
    if isinstance(lengths, Tensor):
        longest = torch.library.get_ctx().new_dynamic_size()
        # Dynamo sees only the loss, and would complain that this size has got lost.
        longest.node.shape_env.ignorable_fresh_unbacked_symbols.append(longest.node.expr)
    else:
        longest = 0
        for it in lengths:
            longest = torch.sym_max(longest, it)
    steps, batch = scores.shape[:2]
    return scores.new_empty(batch), scores.new_empty(batch, steps, 2 * longest + 1)


def _traced_gradient(_: Tensor, scores: Tensor, *__: Any) -> Tensor:
    return scores.new_empty(scores.shape)


# PyTorch cannot trace an operator whose shapes nobody has told it.
for _overload in ("", ".Tensor"):
    torch.library.register_fake(f"aten::_ctc_loss{_overload}", _traced_loss)
    torch.library.register_fake(f"aten::_ctc_loss_backward{_overload}", _traced_gradient)


def _with_listed_lengths(
    scores: Tensor,
    targets: Tensor,
    times: Sequence[Any],
    lengths: Sequence[Any],
    blank: int = 0,
    reduction: int = _MEAN,
    zero_infinity: bool = False,
) -> Tensor:
    """PyTorch's own mean makes a tensor of the lengths, in a way that cannot be traced."""
    arguments = scores, targets, times, lengths, blank, _NONE, zero_infinity
    losses: Tensor = aten.ctc_loss.IntList._op_dk(DispatchKey.CompositeImplicitAutograd, *arguments)
    if reduction != _MEAN:
        return losses if reduction == _NONE else losses.sum()
    counts = torch.stack([losses.new_full((), torch.sym_max(it, 1)) for it in lengths])
    return (losses / counts).mean()


for _key in (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd):
    aten.ctc_loss.IntList.py_impl(_key)(_with_listed_lengths)


def _column(call: Call, lengths: Lengths) -> Value:
    if isinstance(lengths, Value):
        return with_axis(flattened(call.operand(lengths, DType.i64)), -1)
    return _core.concat([_core.reshape(call.operand(it, DType.i64), [1, 1]) for it in lengths], 0)


def _labels(targets: Value, lengths: Value, states: Size, blank: int) -> Value:
    """What each state emits. The targets are rows, or lie end to end."""
    shape = [lengths.shape[0], states]
    state = lengths.graph.iota(shape, 1)
    if targets.rank == 1:
        starts = _core.scan(Op.add, lengths, 0) - lengths
    else:
        starts = places_along(lengths, 0) * like(lengths, targets.shape[1])
    has_label = equal(state & 1, 1) & less(state, 2 * lengths)
    choices = padded(_core.cast(flattened(targets), DType.i64), 0, 1, 0, blank)
    places = where(has_label, starts + apply(Op.shift_right, state, 1) + 1, 0)
    return _core.index(choices, [places], False)


def _emissions(scores: Value, labels: Value) -> Value:
    """As [time, batch, states]."""
    return _core.gather(scores, 2, _core.expand(labels, [scores.shape[0], *labels.shape]))


def _shifted(x: Value, distance: int, fill: float) -> Value:
    longer = padded(x, -1, max(distance, 0), max(-distance, 0), fill)
    return _core.narrow(longer, -1, max(-distance, 0), x.shape[-1], 1)


def _log_of_sum(terms: list[Value]) -> Value:
    highest = functools.reduce(functools.partial(apply, Op.max), terms)
    shift = where(equal(highest, -math.inf), 0, highest)
    return apply(Op.log, total(apply(Op.exp, it - shift) for it in terms)) + shift


def _paths(emitted: Value, labels: Value, times: Value, start: Value, way: int) -> list[Value]:
    """The log-probability of reaching each state from ``start``: at the end, and at each time.

    ``way`` is 1 to go forward, and -1 to go back.
    """
    loop = _core.CountedLoop(emitted.graph, emitted.shape[0], is_reversed=way < 0)
    is_start = equal(places_along(labels, 1), start)
    last = loop.read(where(is_start, like(emitted, 0), -math.inf))
    # A path may skip a blank between two labels that differ.
    may_skip = loop.read(~equal(labels, _shifted(labels, 2 * way, 0)))
    skipping = where(may_skip, _shifted(last, 2 * way, -math.inf), -math.inf)
    reached = _log_of_sum([last, _shifted(last, way, -math.inf), skipping])
    reached += _core.index(loop.read(emitted), [loop.position], False)
    now = where(less(loop.position, loop.read(times)), reached, last)
    loop.carry(last, now)
    loop.stack(now)
    results: list[Value] = loop.run()
    return results


@rule(aten._ctc_loss.default, aten._ctc_loss.Tensor)
def _loss(
    call: Call,
    scores: Value,
    targets: Value,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    _: bool = False,
) -> tuple[Value, Value]:
    times, lengths = _column(call, input_lengths), _column(call, target_lengths)
    steps, batch, classes = scores.shape
    is_each = equal(like(times, times.shape[0]), batch) & equal(
        like(times, lengths.shape[0]), batch
    )
    _core.check(is_each, "ctc_loss: it needs an input length and a target length for each sequence")
    for low, high in ((0, blank), (blank + 1, classes)):
        call.expect_at_most(low, high, "ctc_loss: the blank is not among the classes")
    check_all(
        at_most(0, times) & at_most(times, steps), "ctc_loss: an input length is out of range"
    )
    fits = at_most(lengths, targets.shape[-1])
    if targets.rank == 1:
        fits = equal(_core.reduce(Op.add, lengths, [0], True), targets.shape[0])
    check_all(at_most(0, lengths) & fits, "ctc_loss: the target lengths do not fit the targets")
    if isinstance(target_lengths, Value):
        longest = _core.reduce(Op.max, lengths, [0, 1], False)
        unknown = (call.examples[1].size(2) - 1) // 2
        call.context.symbols.measure(unknown, longest, call.graph.typical(targets.shape[-1]))

    labels = _labels(targets, lengths, call.shape_of(call.examples[1])[2], blank)
    last, alphas = _paths(_emissions(scores, labels), labels, times, like(times, 0), 1)
    ends = [_core.gather(it, 1, 2 * lengths) for it in (last, _shifted(last, 1, -math.inf))]
    return flattened(-_log_of_sum(ends)), _core.transpose(alphas, 0, 1)


@rule(aten._ctc_loss_backward.default, aten._ctc_loss_backward.Tensor)
def _gradient(
    call: Call,
    cotangent: Value,
    scores: Value,
    targets: Value,
    input_lengths: Lengths,
    target_lengths: Lengths,
    loss: Value,
    alphas: Value,
    blank: int,
    zero_infinity: bool = False,
) -> Value:
    """Like PyTorch's, it is the gradient of the logits, if ``scores`` is their log-softmax."""
    times, lengths = _column(call, input_lengths), _column(call, target_lengths)
    labels = _labels(targets, lengths, alphas.shape[2], blank)
    emitted, loss = _emissions(scores, labels), with_axis(loss, -1)
    _, betas = _paths(emitted, labels, times, 2 * lengths, -1)
    shares = apply(Op.exp, _core.transpose(alphas, 0, 1) + betas + loss - emitted)
    shares = where(at_most(places_along(labels, 1), 2 * lengths), shares, 0)
    zeros = _core.expand(like(scores, 0), scores.shape)
    expected = _core.scatter(zeros, 2, _core.expand(labels, shares.shape), shares, Op.add)
    is_impossible = equal(loss, math.inf)
    slope = apply(Op.exp, scores) - expected
    slope = where(is_impossible | equal(scores, -math.inf), math.nan, slope)
    counts = less(places_along(scores, 0), times)
    counts = counts & ~is_impossible if zero_infinity else counts
    return where(counts, slope * with_axis(cotangent, -1), 0)
