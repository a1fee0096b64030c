"""Shorthand for building the IR."""

from tilestitch import _core
from tilestitch._core import Op, Value


def apply(op: Op, *operands: Value) -> Value:
    return _core.elementwise(op, operands)
