"""What a saved program returns."""

from collections.abc import Iterable, Sequence
from typing import Any

from tilestitch import _core


class UnknownResultError(_core.UserError, KeyError):
    __str__ = _core.UserError.__str__


def _position_of(name: str, names: Sequence[str]) -> int:
    for known in (names, [f"output_{i}" for i in range(len(names))]):
        if name in known:
            return known.index(name)
    raise UnknownResultError(f"there is no result '{name}'; the results are: {', '.join(names)}")


class Results(tuple[Any, ...]):
    """A tuple that also takes names: ``results["logits"]`` is ``results[0]``."""

    _names: Sequence[str]

    def __new__(cls, items: Iterable[Any] = (), names: Sequence[str] = ()) -> "Results":
        results = super().__new__(cls, items)
        results._names = names
        return results

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(_position_of(key, self._names) if isinstance(key, str) else key)


class OutputTypes(dict[str, str]):
    """It lists the model's names, and answers to ``output_0`` and so on too."""

    def __missing__(self, name: str) -> str:
        return list(self.values())[_position_of(name, list(self))]
