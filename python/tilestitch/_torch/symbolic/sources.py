"""How a call finds the values of its symbols. These are records, so that a cache can hold them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilestitch._torch.common.host import Frame
from tilestitch._torch.symbolic.formulas import Term, evaluator

#: It takes the call's arguments.
Source = Callable[[Sequence[Any]], Any]


@dataclass(frozen=True, slots=True)
class Given:
    """Reads a symbol from the arguments: one of them, or what a method of that one tells."""

    position: int
    method: str = ""
    axes: Sequence[int] = ()

    def __call__(self, arguments: Sequence[Any]) -> Any:
        argument = arguments[self.position]
        return getattr(argument, self.method)(*self.axes) if self.method else argument


@dataclass
class Derived:
    """An integer that is computed from other symbols."""

    term: Term
    sources: dict[str, Source]

    def __post_init__(self) -> None:
        self._evaluate = evaluator(self.term)

    def __call__(self, arguments: Sequence[Any]) -> int:
        return int(self._evaluate({name: read(arguments) for name, read in self.sources.items()}))


@dataclass(frozen=True, slots=True)
class PositivePart:
    """Of an integer times a sign. Our symbols are never negative, so a signed one becomes two."""

    source: Source
    sign: int

    def __call__(self, arguments: Sequence[Any]) -> Any:
        return max(self.sign * self.source(arguments), 0)


@dataclass
class Evaluated:
    """Computes a scalar of that kind from the symbols of a call."""

    term: Term
    kind: type

    def __post_init__(self) -> None:
        self._evaluate = evaluator(self.term)

    def __call__(self, frame: Frame) -> Any:
        return self.kind(self._evaluate(frame.symbols))
