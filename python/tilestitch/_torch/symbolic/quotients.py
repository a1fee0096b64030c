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
class _Reader:
    sizes: Mapping[str, Size]
    conditions: Conditions = field(default_factory=list)

    def integer(self, term: Term) -> Size:
        if not isinstance(term, Formula) or term.function not in (
            math.floor,
            math.ceil,
            math.trunc,
        ):
            raise _InexactError
        above, below = self._quotient(term.operands[0])
        zero = Size(0)
        if term.function is math.trunc:
            return above.max(zero) // below - (zero - above).max(zero) // below
        return (above if term.function is math.floor else above + below - Size(1)) // below

    def _quotient(self, term: Term) -> tuple[Size, Size]:
        """The float is the one nearest to it."""
        if not isinstance(term, Formula) or term.function is not operator.truediv:
            above, scale = self._exact(term)
            return above, Size(scale)
        (a, a_scale), (b, b_scale) = map(self._exact, term.operands)
        if not Size(0).provably_at_most(b):
            raise _InexactError
        self.conditions.append((Size(1), b))
        return self._fitting(a * Size(b_scale)), b * Size(a_scale)

    def _exact(self, term: Term) -> tuple[Size, int]:
        """An integer and a power of two, whose quotient the number is."""
        if isinstance(term, sympy.Symbol):
            return self.sizes[term.name], 1
        if not isinstance(term, Formula):
            above, scale = term.as_integer_ratio() if math.isfinite(term) else (0, 0)
            if not 0 < scale <= _LARGEST_FACTOR:
                raise _InexactError
            return self._fitting(Size(above)), scale
        if term.function is torch.sym_float:
            above, scale = self._exact(term.operands[0])
            return self._fitting(above), scale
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
            return self._fitting(a * b), a_scale * b_scale
        if term.function in (operator.add, operator.sub):
            total = term.function(a * Size(b_scale), b * Size(a_scale))
            return self._fitting(total), a_scale * b_scale
        divisor = term.operands[1]
        if not isinstance(divisor, int | float) or divisor < 1 or b_scale != 1:
            raise _InexactError
        if term.function is operator.floordiv:
            return a // Size(a_scale * int(divisor)), 1
        if int(divisor).bit_count() != 1:
            raise _InexactError
        return a, a_scale * int(divisor)

    def _fitting(self, size: Size) -> Size:
        self.conditions += [(size, _EXACT), (Size(0) - size, _EXACT)]
        return size


def as_integer(term: Term, sizes: Mapping[str, Size]) -> tuple[Size, Conditions] | None:
    """The term as a size, and when the two are equal."""
    reader = _Reader(sizes)
    try:
        return reader.integer(term), reader.conditions
    except _InexactError:
        return None
