"""Python numbers that come out of tensors, and arithmetic on them.

Integers that are sums and products of sizes need no rule: they are Sizes.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch

from tilestitch import _core
from tilestitch._core import DType, Size, Value
from tilestitch._torch.common.dtypes import OF_SCALAR, OURS
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.rules.registry import Call, Operand, rule
from tilestitch._torch.symbolic.arithmetic import FUNCTIONS, compute

aten = torch.ops.aten


def _dtype_of(example: Any) -> DType:
    kind = example.node.pytype if hasattr(example, "node") else type(example)
    if kind not in OF_SCALAR:
        raise CannotLowerError("it has no lowering")
    return OURS[OF_SCALAR[kind]]


@rule(aten._local_scalar_dense)
def _item(call: Call, x: Value) -> Size | Value:
    (example,) = call.examples
    dtype, symbols = _dtype_of(example), call.context.symbols
    if dtype == DType.i64 and (size := symbols.measure(example, x)) is not None:
        return size
    value = _core.cast(_core.reshape(x, []), dtype)
    if dtype != DType.i64:
        symbols.define_number(example, value)
    return value


def _call(function: Callable[..., Any], call: Call, *given: Operand | None) -> Value:
    operands = [it for it in given if it is not None]
    dtypes = [_dtype_of(call.argument_example(i)) for i in range(len(operands))]
    dtype = _dtype_of(call.examples[0])
    divisor = operands[-1]
    if function is operator.truediv and isinstance(divisor, int | float) and divisor != 0:
        return call.operand(operands[0], dtype) / call.operand(divisor, dtype)  # It needs no check.
    if function is operator.pow and dtype == DType.f64:
        dtypes = [dtype, dtype]
    return _core.cast(compute(function, *map(call.operand, operands, dtypes)), dtype)


for _function in FUNCTIONS:
    rule(_function)(functools.partial(_call, _function))
