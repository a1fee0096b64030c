"""Python numbers that come out of tensors, and arithmetic on them.

Integers that are sums and products of sizes need no rule: they are Sizes.
"""

import functools
import operator
from typing import Any

import torch

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.dtypes import OF_SCALAR, OURS
from tilestitch._torch.rules.registry import Call, CannotLowerError, Operand, rule

aten = torch.ops.aten

#: Each with its primitive, and whether that takes the operands the other way round.
_OPERATORS: dict[Any, tuple[Op, bool]] = {
    operator.add: (Op.add, False),
    operator.sub: (Op.sub, False),
    operator.mul: (Op.mul, False),
    operator.neg: (Op.neg, False),
    operator.abs: (Op.abs, False),
    operator.and_: (Op.bit_and, False),
    operator.or_: (Op.bit_or, False),
    operator.eq: (Op.eq, False),
    operator.ne: (Op.ne, False),
    operator.lt: (Op.lt, False),
    operator.le: (Op.le, False),
    operator.gt: (Op.lt, True),
    operator.ge: (Op.le, True),
    torch.sym_not: (Op.bit_not, False),
    torch.sym_max: (Op.max, False),
    torch.sym_min: (Op.min, False),
}


def _dtype_of(example: Any) -> DType:
    kind = example.node.pytype if hasattr(example, "node") else type(example)
    if kind not in OF_SCALAR:
        raise CannotLowerError("it has no lowering")
    return OURS[OF_SCALAR[kind]]


@rule(aten._local_scalar_dense)
def _item(call: Call, x: Value) -> Size | Value:
    (example,) = call.examples
    dtype = _dtype_of(example)
    size = call.importer.symbols.measure(example, x) if dtype == DType.i64 else None
    return _core.cast(_core.reshape(x, []), dtype) if size is None else size


def _apply(op: Op, swapped: bool, call: Call, *operands: Operand) -> Value:
    dtypes = [_dtype_of(call.argument_example(i)) for i in range(len(operands))]
    dtype = max([*dtypes, _dtype_of(call.examples[0])], key=lambda it: it.value)
    values = [call.operand(it, dtype) for it in operands]
    if op == Op.mul and dtype == DType.i64:
        a, b = (_core.cast(it, DType.f64) for it in values)
        call.expect_at_most(
            _core.elementwise(Op.abs, [a * b]),
            2.0**63 - 4096,
            "a product of integers passes 64 bits",
        )
    return _core.elementwise(op, values[::-1] if swapped else values)


for _target, (_op, _swapped) in _OPERATORS.items():
    rule(_target)(functools.partial(_apply, _op, _swapped))


@rule(torch.sym_float)
def _to_float(call: Call, x: Operand) -> Value:
    return call.operand(x, DType.f64)


@rule(operator.truediv)
def _divide(call: Call, a: Operand, b: Operand) -> Value:
    if not isinstance(b, int | float) or b == 0:
        _core.check(call.operand(b, DType.bool), "division by zero")
    return call.operand(a, DType.f64) / call.operand(b, DType.f64)


@rule(operator.pow)
def _power(call: Call, base: Operand, exponent: Operand) -> Value:
    if _dtype_of(call.examples[0]) != DType.f64:
        raise CannotLowerError("a power of integers may pass 64 bits")
    return _core.elementwise(Op.pow, [call.operand(it, DType.f64) for it in (base, exponent)])


@rule(torch.sym_ite)
def _choose(call: Call, test: Operand, a: Operand, b: Operand) -> Value:
    dtype = _dtype_of(call.examples[0])
    return _core.where(
        call.operand(test, DType.bool), call.operand(a, dtype), call.operand(b, dtype)
    )
