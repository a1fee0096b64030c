"""Integers that come out of floats, as divisions of integers where those give the same.

``int(n * 0.5)`` is ``n // 2``, because nothing rounds. ``ceil(n / 7)`` is ``(n + 6) // 7``, because
one rounding cannot carry a quotient to an integer while the dividend has at most 53 bits.
``int(n * 0.7)`` is no such division: it is 62 for 90.
"""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field

import sympy
import torch

from tilestitch._core import Size
from tilestitch._torch.symbolic.formulas import Formula, Term

#: A factor with more bits would leave too few of a float's 53 for the size.
_LARGEST_FACTOR = 2**12
_EXACT = Size(2**53)

#: Of each pair, the first must be at most the second.
Conditions = list[tuple[Size, Size]]


class _InexactError(Exception):
    pass


@dataclass
class _Converter:
    sizes: Mapping[str, Size]
    conditions: Conditions = field(default_factory=list)

    def integer(self, term: Term) -> Size:
        if not isinstance(term, Formula) or term.function not in (
            math.floor,
            math.ceil,
            math.trunc,
        ):
            raise _InexactError
        numerator, denominator = self._quotient(term.operands[0])
        zero = Size(0)
        if term.function is math.trunc:
            return numerator.max(zero) // denominator - (zero - numerator).max(zero) // denominator
        return (
            numerator if term.function is math.floor else numerator + denominator - Size(1)
        ) // denominator

    def _quotient(self, term: Term) -> tuple[Size, Size]:
        """A numerator and a denominator. The term is the float nearest to their quotient."""
        if not isinstance(term, Formula) or term.function is not operator.truediv:
            numerator, scale = self._exact(term)
            return numerator, Size(scale)
        (a, a_scale), (b, b_scale) = map(self._exact, term.operands)
        if not Size(0).provably_at_most(b):
            raise _InexactError
        self.conditions.append((Size(1), b))
        return self._within_53_bits(a * Size(b_scale)), b * Size(a_scale)

    def _exact(self, term: Term) -> tuple[Size, int]:
        """A numerator and a power of two. The term is exactly their quotient."""
        if isinstance(term, sympy.Symbol):
            return self.sizes[term.name], 1
        if not isinstance(term, Formula):
            numerator, scale = term.as_integer_ratio() if math.isfinite(term) else (0, 0)
            if not 0 < scale <= _LARGEST_FACTOR:
                raise _InexactError
            return self._within_53_bits(Size(numerator)), scale
        if term.function is torch.sym_float:
            numerator, scale = self._exact(term.operands[0])
            return self._within_53_bits(numerator), scale
        if term.function not in (
            operator.add,
            operator.sub,
            operator.mul,
            operator.truediv,
            operator.floordiv,
        ):
            return self.integer(term), 1
        (a, a_scale), (b, b_scale) = map(self._exact, term.operands)
        if term.function is operator.mul:
            return self._within_53_bits(a * b), a_scale * b_scale
        if term.function in (operator.add, operator.sub):
            total = term.function(a * Size(b_scale), b * Size(a_scale))
            return self._within_53_bits(total), a_scale * b_scale
        divisor = term.operands[1]
        if not isinstance(divisor, int | float) or divisor < 1 or b_scale != 1:
            raise _InexactError
        if term.function is operator.floordiv:
            return a // Size(a_scale * int(divisor)), 1
        if int(divisor).bit_count() != 1:
            raise _InexactError
        return a, a_scale * int(divisor)

    def _within_53_bits(self, size: Size) -> Size:
        self.conditions += [(size, _EXACT), (Size(0) - size, _EXACT)]
        return size


def as_integer(term: Term, sizes: Mapping[str, Size]) -> tuple[Size, Conditions] | None:
    """The term as a size, and the conditions under which the two are equal."""
    converter = _Converter(sizes)
    try:
        return converter.integer(term), converter.conditions
    except _InexactError:
        return None
