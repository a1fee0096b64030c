"""Polynomials that approximate smooth functions. They are fitted on first use, to PyTorch's own
function in float64, and have as many terms as their dtype needs."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from tilestitch._core import Value
from tilestitch._torch.common.dtypes import TORCH
from tilestitch._torch.common.values import like

_NODES = 64
#: Relative to the largest coefficient, what rounding in float64 leaves of the others.
_NOISE = 4e-16


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant comes first."""
    result = like(x, coefficients[-1])
    for it in reversed(coefficients[:-1]):
        result = result * x + it
    return result


@dataclass(frozen=True)
class Series:
    """Chebyshev's, for a function on an interval. Its ends are never evaluated."""

    low: float
    high: float
    function: Callable[[Tensor], Tensor]

    @functools.cached_property
    def _coefficients(self) -> list[float]:
        angles = [math.pi * (node + 0.5) / _NODES for node in range(_NODES)]
        nodes = [self.low + (self.high - self.low) * math.cos(it / 2) ** 2 for it in angles]
        with _disable_current_modes():
            values = self.function(torch.tensor(nodes, dtype=torch.float64, device="cpu")).tolist()

        def coefficient(degree: int) -> float:
            steps = (degree * (2 * node + 1) % (4 * _NODES) for node in range(_NODES))
            cosines = (math.cos(math.pi * it / (2 * _NODES)) for it in steps)
            return math.fsum(a * b for a, b in zip(values, cosines, strict=True)) * 2 / _NODES

        return [*map(coefficient, range(_NODES))]

    def __call__(self, x: Value) -> Value:
        """Clenshaw's recurrence."""
        first, *others = self._coefficients
        least = abs(first) * max(torch.finfo(TORCH[x.dtype]).eps / 16, _NOISE)
        while abs(others[-1]) < least:
            others.pop()
        twice = (x - (self.low + self.high) / 2) * (4 / (self.high - self.low))
        last = before = like(x, 0)
        for it in reversed(others):
            last, before = twice * last + (it - before), last
        return 0.5 * twice * last + (first / 2 - before)
