"""The names of a saved program's inputs and results."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from tilestitch import _core


class UnknownResultError(_core.UserError, KeyError):
    __str__ = _core.UserError.__str__


class InputNameError(_core.UserError, TypeError):
    """It is a TypeError too, as for any function's keywords."""


def in_order(names: list[str], given: tuple[Any, ...], named: dict[str, Any]) -> Sequence[Any]:
    try:
        return _core.in_order(names, given, named) if named else given
    except _core.UserError as error:
        raise InputNameError(*error.args) from None


def _positions(names: Sequence[str]) -> dict[str, int]:
    """A result also answers to ``output_0`` and so on."""
    return {f"output_{i}": i for i in range(len(names))} | {it: i for i, it in enumerate(names)}


def _position_of(name: str, names: Sequence[str]) -> int:
    if (position := _positions(names).get(name)) is None:
        known = ", ".join(names)
        raise UnknownResultError(f"there is no result '{name}'; the results are: {known}")
    return position


class Results(tuple[Any, ...]):
    """A tuple that also takes names: ``results["logits"]`` is ``results[0]``.

    It has the members of a named tuple, since pytrees take any other kind of tuple for a leaf.
    """

    _fields: tuple[str, ...] = ()

    def __new__(cls, *items: Any) -> "Results":
        return super().__new__(cls, items)

    @classmethod
    def _make(cls, items: Iterable[Any]) -> "Results":
        return cls(*items)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(_position_of(key, self._fields) if isinstance(key, str) else key)

    def __contains__(self, key: object) -> bool:
        is_name = isinstance(key, str)
        return key in _positions(self._fields) if is_name else super().__contains__(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return named_results, (tuple(self), self._fields)


@functools.cache
def _results_class(names: tuple[str, ...]) -> type[Results]:
    return type("Results", (Results,), {"_fields": names})


def named_results(items: Iterable[Any], names: Sequence[str]) -> Results:
    return _results_class(tuple(names))(*items)


class OutputTypes(dict[str, str]):
    """It lists the model's names, and answers to ``output_0`` and so on too."""

    def __missing__(self, name: str) -> str:
        return list(self.values())[_position_of(name, list(self))]

    def __contains__(self, name: object) -> bool:
        return name in _positions(list(self))

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 (this is get)
