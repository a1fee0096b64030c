"""Operators that are left to PyTorch, and the warning about them."""

import logging
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

from tilestitch import _core

_warned: set[tuple[str, str]] = set()


class CannotLowerError(Exception):
    """The call is left to PyTorch, for this reason."""


@dataclass(frozen=True)
class Fallback:
    operator: str
    reason: str
    location: str = ""

    def __str__(self) -> str:
        return f"{self.operator}{f' at {self.location}' if self.location else ''}: {self.reason}"


def warn_of(fallbacks: Iterable[Fallback]) -> None:
    """One message for a graph, which names each operator once. A recompilation adds none."""
    news: dict[str, Fallback] = {}
    for it in fallbacks:
        if (it.operator, it.location) not in _warned:
            _warned.add((it.operator, it.location))
            news.setdefault(it.operator, it)
    if news:
        listed = "\n  ".join(map(str, news.values()))
        with closing(_core.ProgressPause()):
            logging.getLogger("tilestitch").warning(
                "this is not compiled, so PyTorch runs it, at eager's speed and unfused:\n  %s",
                listed,
            )
