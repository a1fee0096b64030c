"""Generating text with a saved Hugging Face model."""

import logging
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tilestitch import _core
from tilestitch._arrays import as_array, option_texts
from tilestitch._mesh import Mesh
from tilestitch._saved import Path

Step = list[int | None]


def export_generator(
    model: Any, path: Path, capacity: int | None = None, *, example_features: Any = None
) -> None:
    """Saves a Hugging Face model that generates, for ``load_generator``.

    ``capacity`` is the most tokens in a text. By default it is 2048, or the model's own limit if
    that is lower. ``example_features`` is one source, for an encoder whose shape cannot be told.
    """
    from tilestitch._torch.generation.save import save_generator  # noqa: PLC0415 (it needs torch)

    capacity = None if capacity is None else _integer(capacity, "capacity")
    save_generator(model, path, capacity, example_features)


def _integer(value: Any, name: str, end: int = 2**63) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise _core.UserError(f"{name} is {value!r}, but must be an integer") from None
    if not -(2**63) <= number < end:
        raise _core.UserError(f"{name} is {number}, which does not fit 64 bits")
    return number


def _listed(given: Any, name: str, wanted: str) -> list[Any]:
    if isinstance(given, str | bytes | dict) or not isinstance(given, Iterable):
        raise _core.UserError(f"{name} must be {wanted}, not {type(given).__name__}")
    return list(given)


def _tokens(given: Any, name: str) -> list[int]:
    given = given.tolist() if hasattr(given, "tolist") else given
    return [
        _integer(it, f"a token of {name}") for it in _listed(given, name, "a list of token ids")
    ]


def _prompts(given: Any) -> list[list[int]]:
    prompts = _listed(given, "the prompts", "a list, with a list of token ids for each")
    return [_tokens(it, f"prompt {row}") for row, it in enumerate(prompts)]


def _real(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real):
        raise _core.UserError(f"{name} is {value!r}, but must be a number")
    return float(value)


_OPTIONS: dict[str, Callable[[Any, str], Any]] = {
    "max_new_tokens": _integer,
    "temperature": _real,
    "top_k": _integer,
    "top_p": _real,
    "seed": lambda value, name: _integer(value, name, 2**64) % 2**64,
    "stop": _tokens,
    "start": _tokens,
}


def _options(**given: Any) -> _core.GenerateOptions:
    if unknown := given.keys() - _OPTIONS.keys():
        known = ", ".join(_OPTIONS)
        raise _core.UserError(f"generate has no option '{min(unknown)}'; it has {known}")
    checked: Any = {name: _OPTIONS[name](it, name) for name, it in given.items() if it is not None}
    return _core.GenerateOptions(**checked)


def _steps(generation: _core.Generation) -> Iterator[Step]:
    while (step := generation.next()) is not None:
        yield step


class Conversation:
    """A batch of texts that keep their KV caches from turn to turn.

    :meth:`Generator.conversation` makes one.
    """

    def __init__(self, inner: _core.Conversation) -> None:
        self._inner = inner

    def generate(
        self, prompts: Any, max_new_tokens: int | None = None, **options: Any
    ) -> Iterator[Step]:
        """Appends each prompt to its text, and is otherwise like ``Generator.generate``.

        A prompt may be empty. If the call raises an error, nothing has changed.
        """
        checked = _options(max_new_tokens=max_new_tokens, **options)
        return _steps(self._inner.generate(_prompts(prompts), checked))

    @property
    def tokens(self) -> list[list[int]]:
        """For each text, its prompts and the tokens that steps have given."""
        return self._inner.tokens()


class Generator:
    """A model that :func:`load_generator` has loaded. Any number of threads may use it."""

    def __init__(self, inner: _core.Generator) -> None:
        self._inner = inner

    def generate(
        self, prompts: Any, max_new_tokens: int | None = None, **options: Any
    ) -> Iterator[Step]:
        """Continues each prompt, and computes each step when it is asked for.

        A prompt is a list of token ids, or for a model such as Whisper an array of features. A step
        is a list with a token for each prompt, or None for one that has finished. The options are
        ``temperature``, ``top_k``, ``top_p``, ``seed``, ``stop`` and ``start``.
        """
        checked = _options(max_new_tokens=max_new_tokens, **options)
        prompts = _listed(prompts, "the prompts", "a list, with a list of token ids for each")
        if any("float" in str(getattr(it, "dtype", "")) for it in prompts):
            steps = self._inner.generate_from_features([*map(as_array, prompts)], checked)
        else:
            steps = self._inner.generate(_prompts(prompts), checked)
        return _steps(steps)

    def conversation(self) -> Conversation:
        """Starts a conversation, which keeps its KV caches from turn to turn."""
        return Conversation(self._inner.conversation())

    @property
    def capacity(self) -> int:
        """The most tokens in one text."""
        return self._inner.capacity()

    def preload(self) -> None:
        """Loads the kernels and the weights now, instead of at the first steps."""
        self._inner.preload()


def load_generator(
    path: Path, mesh: Mesh | None = None, *, log: logging.Logger | None = None, **options: Any
) -> Generator:
    """Loads a model that :func:`export_generator` saved, without importing PyTorch.

    With a mesh, its ranks divide the heads and the weights. The rest is as for :func:`load`.
    """
    if not isinstance(mesh, Mesh | None):
        raise _core.UserError(f"the mesh is a {type(mesh).__name__}; see Mesh.from_torch")
    inner = None if mesh is None else mesh._inner
    return Generator(_core.load_generator(path, inner, option_texts(options), log))
