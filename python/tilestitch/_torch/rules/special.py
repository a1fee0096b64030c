"""Special functions, as arithmetic that fuses."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor, special

from tilestitch import _core
from tilestitch._core import DType, Op, Value
from tilestitch._torch.common.complex import hypot
from tilestitch._torch.common.dtypes import math_type
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.common.series import Series, polynomial
from tilestitch._torch.common.values import (
    apply,
    at_most,
    equal,
    is_nan,
    less,
    like,
    magnitude,
    total,
    where,
)
from tilestitch._torch.rules.registry import Call, Operand, rule

aten = torch.ops.aten

_exp, _log, _sqrt, _sin, _floor = (
    functools.partial(apply, op) for op in (Op.exp, Op.log, Op.sqrt, Op.sin, Op.floor)
)

# --- The error function ---

#: In t = 4 / (4 + x), which brings infinity to 0.
_ERFCX = Series(0, 1, lambda t: special.erfcx(4 / t - 4) * (8 / t - 7))


def _erfcx(x: Value) -> Value:
    size = magnitude(x)
    tail = _ERFCX(4 / (4 + size)) * 0.5 / (0.5 + size)
    return where(less(x, 0), 2 * _exp(x * x) - tail, tail)


def _erfinv_over_x(w: Tensor) -> Tensor:
    """In w = -log(1 - x * x), which tells apart the numbers next to 1."""
    x = (-torch.expm1(-w)).sqrt()
    far = -special.ndtri((-w).exp() / (2 + 2 * x)) / math.sqrt(2)
    return torch.where(w < 1, x.erfinv(), far) / x


_ERFINV_NEAR = Series(0, 5, _erfinv_over_x)
_ERFINV_FAR = Series(math.log(5), math.log(700), lambda t: _erfinv_over_x(t.exp()) / (t / 2).exp())


def _erfinv_of(x: Value, one_less_square: Value) -> Value:
    w = -_log(one_less_square)
    far = where(equal(w, math.inf), w, _ERFINV_FAR(_log(w)) * _sqrt(w))
    return x * where(less(w, 5), _ERFINV_NEAR(w), far)


def _erfinv(x: Value) -> Value:
    return _erfinv_of(x, (1 - x) * (1 + x))


def _ndtri(p: Value) -> Value:
    return _erfinv_of(2 * p - 1, 4 * p * (1 - p)) * math.sqrt(2)


# --- Modified Bessel functions ---


class _FirstKind:
    def __init__(self, order: int, scaled: Callable[[Tensor], Tensor]) -> None:
        self._order = order
        self._near = Series(0, 8, lambda x: scaled(x) / x**order * (1 + x) ** (order + 0.5))
        self._far = Series(0, 1 / 8, lambda t: scaled(1 / t) / t.sqrt())

    def scaled(self, x: Value) -> Value:
        size = magnitude(x)
        near = self._near(size) / _sqrt(1 + size)
        near = near * size / (1 + size) if self._order else near
        result = where(at_most(size, 8), near, self._far(1 / size) / _sqrt(size))
        return apply(Op.copysign, result, x) if self._order else result

    def plain(self, x: Value) -> Value:
        return self.scaled(x) * _exp(magnitude(x))


class _SecondKind:
    """Near 0 it is a pole and a logarithm, each times a smooth function of the square."""

    def __init__(self, order: int, scaled: Callable[[Tensor], Tensor]) -> None:
        first_kind = (special.i0, special.i1)[order]

        def factor(square: Tensor) -> Tensor:
            result: Tensor = first_kind(square.sqrt()) * (square.sqrt() if order else -1)
            return result

        def rest(square: Tensor) -> Tensor:
            x = square.sqrt()
            return scaled(x) / x.exp() * x**order - (x / 2).log() * factor(square)

        self._order = order
        self._factor = Series(0, 4, lambda square: factor(square) / square**order)
        self._rest = Series(0, 4, rest)
        self._far = Series(0, 1 / 2, lambda t: scaled(1 / t) / t.sqrt())

    def _near(self, x: Value) -> Value:
        rest, logarithm = self._rest(x * x), self._factor(x * x) * _log(x / 2)
        result = rest / x + logarithm * x if self._order else rest + logarithm
        return where(equal(x, 0), math.inf, result)

    def scaled(self, x: Value) -> Value:
        return where(at_most(x, 2), self._near(x) * _exp(x), self._far(1 / x) / _sqrt(x))

    def plain(self, x: Value) -> Value:
        return where(at_most(x, 2), self._near(x), self._far(1 / x) / _sqrt(x) * _exp(-x))


_I0, _I1 = _FirstKind(0, special.i0e), _FirstKind(1, special.i1e)
_K0 = _SecondKind(0, special.scaled_modified_bessel_k0)
_K1 = _SecondKind(1, special.scaled_modified_bessel_k1)


def _spherical_j0(x: Value) -> Value:
    return where(equal(x, 0), 1, where(equal(magnitude(x), math.inf), 0, _sin(x) / x))


# --- The gamma function's derivatives ---

#: The even Bernoulli numbers, from the second.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
#: An argument is raised by this, to where the asymptotic series is good.
_SHIFT = 10


def _is_pole(x: Value) -> Value:
    return at_most(x, 0) & equal(x, _floor(x))


def _digamma(x: Value) -> Value:
    y = where(less(x, 0), 1 - x, x)
    far = y + _SHIFT
    series = polynomial(1 / (far * far), [0, *(it / (2 * k) for k, it in enumerate(_BERNOULLI, 1))])
    result = _log(far) - 0.5 / far - series - total(1 / (y + k) for k in reversed(range(_SHIFT)))
    reflected = result - math.pi / apply(Op.tan, math.pi * (x - apply(Op.round, x)))
    return where(
        less(x, 0), where(_is_pole(x), math.nan, reflected), where(equal(x, 0), -1 / x, result)
    )


def _hurwitz(s: Value, q: Value, power: Callable[[Value], Value]) -> Value:
    """Euler and Maclaurin's sum, for a positive q. ``power`` raises to -s."""
    far = q + _SHIFT
    last = power(far)
    term, series = s / far, far / (s - 1) + 0.5
    for k, it in enumerate(_BERNOULLI, 1):
        series += term * (it / math.factorial(2 * k))
        term *= (s + (2 * k - 1)) * (s + 2 * k) / (far * far)
    tail = where(equal(last, 0) & less(far + s, math.inf), 0, last * series)
    return total([tail, *(power(q + k) for k in reversed(range(_SHIFT)))])


def _zeta(s: Value, q: Value, power: Callable[[Value], Value]) -> Value:
    """The terms below zero are the difference of two such sums, mirrored."""
    is_negative, fraction = less(q, 0), q - _floor(q)
    above = _hurwitz(s, where(is_negative, fraction, q), power)
    below = _hurwitz(s, _floor(q) + 1 - q, power) - _hurwitz(s, 1 - q, power)
    result = where(is_negative, above + power(like(q, -1)) * below, above)
    result = where(less(s, 1), math.nan, where(_is_pole(q), math.inf, result))
    return where(equal(s, 1), math.inf, result)


@rule(aten.special_zeta)
def _zeta_of_tensors(call: Call, a: Operand, b: Operand) -> Value:
    if call.dtype == DType.f64 and call.context.may_fall_back:
        raise CannotLowerError("PyTorch is faster in float64")
    s, q = (_core.widen(call.operand(it)) for it in (a, b))
    return call.operand(_zeta(s, q, lambda it: apply(Op.pow, it, -s)))


def _trigamma(x: Value) -> Value:
    is_reflected = less(x, 0.5)
    result = _hurwitz(like(x, 2), where(is_reflected, 1 - x, x), lambda it: 1 / (it * it))
    sine = _sin(math.pi * x)
    result = where(equal(x, math.inf), 0, result)
    return where(is_reflected, math.pi**2 / (sine * sine) - result, result)


@rule(aten.polygamma.default)
def _polygamma(call: Call, order: int, x: Value) -> Value:
    x = call.operand(x, math_type(call.dtype))
    if order < 2:
        return call.operand(_trigamma(x) if order else _digamma(x))

    def power(it: Value) -> Value:
        result = inverse = 1 / it
        for digit in f"{order + 1:b}"[1:]:
            result = result * result * inverse if digit == "1" else result * result
        return result

    factor = apply(Op.exp, like(x, math.lgamma(order + 1)))
    return call.operand(_zeta(like(x, order + 1), x, power) * (factor if order % 2 else -factor))


def _angle(x: Value) -> Value:
    return where(is_nan(x), x, where(less(x, 0), like(x, math.pi), 0))


def _on_floats(function: Callable[..., Value], call: Call, *operands: Value) -> Value:
    return call.operand(function(*(_core.widen(call.operand(it)) for it in operands)))


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "angle": _angle,
    "digamma": _digamma,
    "erfinv": _erfinv,
    "hypot": hypot,
    "i0": _I0.plain,
    "special_erfcx": _erfcx,
    "special_i0e": _I0.scaled,
    "special_i1": _I1.plain,
    "special_i1e": _I1.scaled,
    "special_modified_bessel_i0": _I0.plain,
    "special_modified_bessel_i1": _I1.plain,
    "special_modified_bessel_k0": _K0.plain,
    "special_modified_bessel_k1": _K1.plain,
    "special_ndtri": _ndtri,
    "special_scaled_modified_bessel_k0": _K0.scaled,
    "special_scaled_modified_bessel_k1": _K1.scaled,
    "special_spherical_bessel_j0": _spherical_j0,
}
for _name, _function in _FUNCTIONS.items():
    rule(getattr(aten, _name).default)(functools.partial(_on_floats, _function))
