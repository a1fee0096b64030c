"""Complex tensors, which a graph holds as two real ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tilestitch import _core
from tilestitch._core import DType, Op, Value
from tilestitch._torch.common.values import apply, equal, less, magnitude, picked, where, with_axis


def hypot(a: Value, b: Value) -> Value:
    """The squares of an f32 are safe in f64. Those of an f64 are scaled."""
    x, y = (magnitude(_core.cast(it, DType.f64)) for it in (a, b))
    if a.dtype == DType.f64:
        high, low = apply(Op.max, x, y), apply(Op.min, x, y)
        ratio = where(equal(high, 0), 0, low / high)
        length = high * apply(Op.sqrt, 1 + ratio * ratio)
    else:
        length = apply(Op.sqrt, x * x + y * y)
    is_infinite = equal(magnitude(a), math.inf) | equal(magnitude(b), math.inf)
    return where(is_infinite, math.inf, _core.cast(length, a.dtype))


@dataclass(frozen=True)
class Complex:
    real: Value
    imag: Value

    @classmethod
    def unstacked(cls, parts: Value, axis: int) -> "Complex":
        return cls(picked(parts, axis, 0), picked(parts, axis, 1))

    def stacked(self, axis: int) -> Value:
        return _core.concat([with_axis(self.real, axis), with_axis(self.imag, axis)], axis)

    def map(self, function: Callable[[Value], Value]) -> "Complex":
        return Complex(function(self.real), function(self.imag))

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def product(self, other: "Complex", multiply: Callable[[Value, Value], Value]) -> "Complex":
        real = multiply(self.real, other.real) - multiply(self.imag, other.imag)
        return Complex(real, multiply(self.real, other.imag) + multiply(self.imag, other.real))

    def __abs__(self) -> Value:
        return hypot(self.real, self.imag)

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: "Complex") -> "Complex":
        return self.product(other, Value.__mul__)

    def __truediv__(self, other: "Complex") -> "Complex":
        """Smith's method: the divisor is scaled by its larger part, so no square overflows."""
        is_steep = less(magnitude(other.real), magnitude(other.imag))
        larger = where(is_steep, other.imag, other.real)
        is_zero = equal(larger, 0) & equal(other.imag, 0)
        ratio = where(is_steep, other.real, other.imag) / larger
        turn = Complex(where(is_steep, ratio, 1), -where(is_steep, 1, ratio))
        divisor = (other * turn).real
        quotient = (self * turn).map(lambda it: it / divisor)
        pairs = (self.real, quotient.real), (self.imag, quotient.imag)
        return Complex(*(where(is_zero, own / 0.0, it) for own, it in pairs))
