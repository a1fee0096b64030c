"""Unifies sizes that are equal but differ as polynomials, as ``n // 2`` and ``(n + 1) // 2`` do
for an even n.

The IR compares sizes as polynomials. So when a rule refuses its operands, equal sizes are replaced
by one of them, through slices that take everything, and the rule is tried again.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from tilestitch import _core
from tilestitch._core import Size, Value
from tilestitch._torch.symbolic.symbols import Symbols

#: An operator that cannot be lowered anyway must not be tried with every subset of its sizes.
_MOST_GUESSES = 64


@dataclass(frozen=True, eq=False)
class Axis:
    size: Size
    #: An int or a SymInt.
    example: Any

    @property
    def hint(self) -> int | None:
        return self.example if isinstance(self.example, int) else self.example.node.hint


Pair = tuple[Axis, Axis]


def with_sizes(x: Value, shape: Sequence[Size]) -> Value:
    for axis, size in enumerate(shape):
        x = _core.narrow(x, axis, Size(0), size, Size(1))
    return x


def conformed(symbols: Symbols, x: Value, shape: Sequence[Size]) -> Value:
    """``x`` with the shape that PyTorch says it has, or as it is if that cannot be so."""
    if x.rank != len(shape):
        return x
    pairs = [(a, b) for a, b in zip(x.shape, shape, strict=True) if not a.same_as(b)]
    graph = symbols.graph
    if any(graph.typical(a - b) != 0 and not graph.depends_on_data(a - b) for a, b in pairs):
        return x
    for a, b in pairs:
        symbols.require_equal(a, b)
    return with_sizes(x, shape) if pairs else x


class Unification:
    """Makes the two sizes of each pair equal. Of equal sizes, the first in ``axes`` is kept."""

    def __init__(self, axes: Sequence[Axis], known: list[Pair], guessed: Sequence[Pair]) -> None:
        self._known, self._guessed = known, guessed
        groups = {axis: {axis} for axis in axes}
        for a, b in [*known, *guessed]:
            joined = groups[a] | groups[b]
            groups |= dict.fromkeys(joined, joined)
        self._sizes = {str(it.size): min(groups[it], key=axes.index).size for it in axes}

    def __call__(self, shape: Sequence[Size]) -> list[Size]:
        return [self._sizes.get(str(size), size) for size in shape]

    def of_operand(self, content: Any) -> Any:
        return with_sizes(content, self(content.shape)) if isinstance(content, Value) else content

    def add_guards(self, symbols: Symbols) -> None:
        for a, b in self._known:
            symbols.require_equal(a.size, b.size)
        for a, b in self._guessed:
            symbols.assume_equal((a.size, b.size), (a.example, b.example))


def unifications(axes: Sequence[Axis]) -> Iterator[Unification]:
    """The unifications to try: first only of sizes that PyTorch knows to be equal, and then also of
    those that are equal in the example, the fewest first.

    The guesses are needed because PyTorch does not compare all sizes that must be equal, such as
    the lengths of attention's keys and values.
    """
    # Constants come first, and so are kept: a 1 broadcasts, and others make faster kernels.
    ordered = sorted([Axis(Size(1), 1), *axes], key=lambda it: not str(it.size).isdigit())
    distinct = list({str(it.size): it for it in ordered}.values())
    known: list[Pair] = []
    alike: list[Pair] = []
    for a, b in itertools.combinations(distinct, 2):
        is_hinted = None not in (a.hint, b.hint)
        if is_hinted and a.hint != b.hint:
            continue
        if statically_known_true(a.example == b.example):
            known.append((a, b))
        elif is_hinted:
            alike.append((a, b))
    counts = range(0 if known else 1, len(alike) + 1)
    guesses = itertools.chain.from_iterable(itertools.combinations(alike, n) for n in counts)
    return map(
        functools.partial(Unification, distinct, known), itertools.islice(guesses, _MOST_GUESSES)
    )
