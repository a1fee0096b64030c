"""Branches, loops and assertions."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from tilestitch import _core
from tilestitch._core import DType, Graph, Value
from tilestitch._torch.rules.registry import Call, CannotLowerError, Operand, rule

aten = torch.ops.aten


def _values_among(operands: Sequence[Any]) -> list[Value]:
    """Bodies see sizes and constants without being given them."""
    return [it for it in operands if isinstance(it, Value)]


def _expect_tensors(call: Call) -> None:
    if not all(isinstance(it, torch.Tensor) for it in call.examples):
        raise CannotLowerError("it returns something other than tensors")


def _body(call: Call, module: GraphModule, operands: Sequence[Any]) -> Graph:
    graph, results = call.importer.body(call.node, module, operands)
    for result in results:
        graph.add_output(result)
    return graph


@rule(torch.ops.higher_order.cond)
def _cond(
    call: Call, test: Operand, chosen: GraphModule, otherwise: GraphModule, operands: Sequence[Any]
) -> list[Value]:
    _expect_tensors(call)
    branches = _body(call, chosen, operands), _body(call, otherwise, operands)
    return _core.cond(call.operand(test, DType.bool), *branches, _values_among(operands))


@rule(torch.ops.higher_order.while_loop)
def _while_loop(
    call: Call, test: GraphModule, body: GraphModule, carried: Sequence[Any], fixed: Sequence[Any]
) -> list[Value]:
    _expect_tensors(call)
    operands = [*carried, *fixed]
    testing, goes_on = call.importer.body(call.node, test, operands)
    if not isinstance(goes_on, Value):
        raise CannotLowerError("its test does not give a tensor")
    testing.add_output(_core.truth_of(goes_on))
    return _core.while_loop(testing, _body(call, body, operands), _values_among(operands))


@rule(aten._assert_scalar, aten._assert_async)
def _assert(call: Call, condition: Operand, assert_msg: str = "an assertion failed") -> None:
    if condition is not True:
        _core.check(call.operand(condition, DType.bool), assert_msg)


@rule(aten._assert_tensor_metadata)
def _checked_while_tracing(*_: Any, **__: Any) -> None:
    return None
