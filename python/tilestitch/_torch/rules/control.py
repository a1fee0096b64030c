"""Branches, loops and assertions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import GraphModule

from tilestitch import _core
from tilestitch._core import DType, Graph, Size, Value
from tilestitch._torch.rules.registry import Call, CannotLowerError, Operand, rule

if TYPE_CHECKING:
    from tilestitch._torch.importer import Importer

aten = torch.ops.aten


def _values_among(operands: Sequence[Any]) -> list[Value]:
    """Bodies see sizes and constants without being given them."""
    return [it for it in operands if isinstance(it, Value)]


def _expect_tensors(call: Call) -> None:
    if not all(isinstance(it, torch.Tensor) for it in call.examples):
        raise CannotLowerError("it returns something other than tensors")


def _finished(body: "Importer", results: Sequence[Value], shapes: Sequence[list[Size]]) -> Graph:
    for result, shape in zip(results, shapes, strict=True):
        body.graph.add_output(body.conformed(result, shape))
    return body.graph


def _padded(x: Value, axis: int, size: Size) -> Value:
    before, after = [Size(0)] * x.rank, [Size(0)] * x.rank
    after[axis] = size - x.shape[axis]
    return _core.pad(x, before, after, 0)


@rule(torch.ops.higher_order.cond)
def _cond(
    call: Call, test: Operand, chosen: GraphModule, otherwise: GraphModule, operands: Sequence[Any]
) -> list[Value]:
    """Where the branches' sizes differ, each fills the start of a result that has room for both."""
    _expect_tensors(call)
    truth, symbols = call.operand(test, DType.bool), call.importer.symbols
    rooms = [[symbols.size(size) for size in example.shape] for example in call.examples]
    first, firsts = call.importer.body(call.node, chosen, operands)
    second, seconds = call.importer.body(call.node, otherwise, operands)
    firsts, seconds = list(firsts), list(seconds)
    open_axes = [
        (i, axis) for i, room in enumerate(rooms) for axis, it in enumerate(room) if not it
    ]
    for i, axis in open_axes:
        a, b = firsts[i].shape[axis], seconds[i].shape[axis]
        if first.symbols.is_own(a) or second.symbols.is_own(b):
            raise CannotLowerError("a branch finds the size of its result in the data")
        size = _core.where(truth, call.operand(a, DType.i64), call.operand(b, DType.i64))
        symbols.measure(call.examples[i].size(axis), size, call.graph.typical(a))
        room = rooms[i][axis] = a.max(b)
        firsts[i], seconds[i] = _padded(firsts[i], axis, room), _padded(seconds[i], axis, room)
    shapes = [[*filter(None, room)] for room in rooms]
    branches = _finished(first, firsts, shapes), _finished(second, seconds, shapes)
    results = _core.cond(truth, *branches, _values_among(operands))
    for i, axis in open_axes:
        length = call.shape_of(call.examples[i])[axis]
        results[i] = _core.narrow(results[i], axis, Size(0), length, Size(1))
    return results


@rule(torch.ops.higher_order.while_loop)
def _while_loop(
    call: Call, test: GraphModule, body: GraphModule, carried: Sequence[Any], fixed: Sequence[Any]
) -> list[Value]:
    _expect_tensors(call)
    operands = [*carried, *fixed]
    testing, goes_on = call.importer.body(call.node, test, operands)
    if not isinstance(goes_on, Value):
        raise CannotLowerError("its test does not give a tensor")
    testing.graph.add_output(_core.truth_of(goes_on))
    shapes = [it.shape for it in carried]
    step = _finished(*call.importer.body(call.node, body, operands), shapes)
    return _core.while_loop(testing.graph, step, _values_among(operands))


@rule(aten._assert_scalar, aten._assert_async)
def _assert(call: Call, condition: Operand, assert_msg: str = "an assertion failed") -> None:
    if condition is not True:
        _core.check(call.operand(condition, DType.bool), assert_msg)


@rule(aten._assert_tensor_metadata)
def _checked_while_tracing(*_: Any, **__: Any) -> None:
    return None
