"""Branches, loops and assertions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from tilestitch import _core
from tilestitch._core import DType, Graph, Size, Value
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.rules.registry import Call, Operand, as_size, rule

aten = torch.ops.aten


def _values_among(operands: Sequence[Any]) -> list[Value]:
    """Bodies see sizes and constants without being given them."""
    return [it for it in operands if isinstance(it, Value)]


def _as_value(graph: Graph, content: Any) -> Value:
    if isinstance(content, int | Size):
        return graph.size_value(as_size(content))
    if not isinstance(content, Value):
        raise CannotLowerError("it returns something other than tensors and integers")
    return content


def _body(
    call: Call, module: GraphModule, operands: Sequence[Any], shapes: Sequence[list[Size]]
) -> Graph:
    body, results = call.context.body(call.node, module, operands)
    for result, shape in zip(results, shapes, strict=True):
        body.graph.add_output(body.conformed(_as_value(body.graph, result), shape))
    return body.graph


def _with_sizes(call: Call, results: list[Value]) -> list[Value | Size]:
    """An integer among the results may become the size of something."""
    measure = call.context.symbols.measure
    return [
        it if isinstance(example, torch.Tensor) else measure(example, it) or it
        for example, it in zip(call.examples, results, strict=True)
    ]


def _measure_results(
    call: Call, truth: Value, modules: Sequence[GraphModule], operands: Sequence[Any]
) -> None:
    """Where the branches' sizes differ, a first cond computes no more than those sizes."""
    symbols = call.context.symbols
    unknown = [
        (position, axis, size)
        for position, example in enumerate(call.examples)
        for axis, size in enumerate(getattr(example, "shape", ()))
        if symbols.size(size) is None
    ]
    if not unknown:
        return
    graphs = []
    for module in modules:
        body, results = call.context.body(call.node, module, operands)
        for position, axis, _ in unknown:
            body.graph.add_output(body.graph.size_value(results[position].shape[axis]))
        graphs.append(body.graph)
    found = _core.cond(truth, graphs[0], graphs[1], _values_among(operands))
    for (_, _, size), value in zip(unknown, found, strict=True):
        symbols.measure(size, value)


@rule(torch.ops.higher_order.cond)
def _cond(
    call: Call, test: Operand, chosen: GraphModule, otherwise: GraphModule, operands: Sequence[Any]
) -> list[Value | Size]:
    truth = call.operand(test, DType.bool)
    _measure_results(call, truth, (chosen, otherwise), operands)
    shapes = [call.shape_of(it) if isinstance(it, torch.Tensor) else [] for it in call.examples]
    branches = _body(call, chosen, operands, shapes), _body(call, otherwise, operands, shapes)
    return _with_sizes(call, _core.cond(truth, *branches, _values_among(operands)))


@rule(torch.ops.higher_order.while_loop)
def _while_loop(
    call: Call, test: GraphModule, body: GraphModule, carried: Sequence[Any], fixed: Sequence[Any]
) -> list[Value | Size]:
    starts = [_as_value(call.graph, it) for it in carried]
    operands = [*starts, *fixed]
    testing, goes_on = call.context.body(call.node, test, operands)
    if not isinstance(goes_on, Value):
        raise CannotLowerError("its test does not give a tensor")
    testing.graph.add_output(_core.truth_of(goes_on))
    step = _body(call, body, operands, [it.shape for it in starts])
    return _with_sizes(call, _core.while_loop(testing.graph, step, _values_among(operands)))


@rule(aten._assert_scalar, aten._assert_async)
def _assert(call: Call, condition: Operand, assert_msg: str = "an assertion failed") -> None:
    if condition is not True:
        _core.check(call.operand(condition, DType.bool), assert_msg)


@rule(aten._assert_tensor_metadata)
def _checked_while_tracing(*_: Any, **__: Any) -> None:
    return None
