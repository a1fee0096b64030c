"""Saved programs whose weights are stored small."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from tilestitch import _core
from tilestitch._arrays import as_array, option_texts
from tilestitch._saved import Path, load


@dataclass(frozen=True)
class QuantizedLayer:
    """What :func:`quantize` did to one layer."""

    #: The name of its weights.
    name: str
    #: "int4", "int8", "bf16", or "full" for weights that stay as they were.
    precision: str
    #: The size of its weights in the new program.
    bytes: int
    #: The error of the results if only this layer were quantised. None if no sample reached it.
    error: float | None


@dataclass(frozen=True)
class QuantizationReport:
    """What :func:`quantize` did. Print it for a summary."""

    #: The size of the original graph and weights files together.
    bytes_before: int
    #: The size of the new files.
    bytes_after: int
    #: The relative error of the worst result, over all samples. None without samples.
    error: float | None
    #: The layers, the one with the greatest error first.
    layers: list[QuantizedLayer] = field(repr=False)
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def _arguments(sample: Any, names: list[str]) -> list[Any]:
    if isinstance(sample, Mapping):
        if set(sample) != set(names):
            raise _core.UserError(f"a sample names {list(sample)}, but the inputs are {names}")
        sample = [sample[name] for name in names]
    return [*map(as_array, sample if isinstance(sample, list | tuple) else [sample])]


def _calls(samples: Any, names: list[str]) -> list[list[Any]]:
    if hasattr(samples, "__dlpack__") or isinstance(samples, Mapping):
        samples = [samples]
    if isinstance(samples, str) or not isinstance(samples, Iterable):
        kind = type(samples).__name__
        raise _core.UserError(f"'samples' is a {kind}, but must be a list of tuples of arrays")
    if not (samples := list(samples)):
        raise _core.UserError("'samples' is empty; pass None to do without")
    if len(names) > 1 and not any(isinstance(it, list | tuple | Mapping) for it in samples):
        samples = [samples]  # These can only be the arguments of one call.
    return [_arguments(it, names) for it in samples]


def quantize(
    source: Path,
    destination: Path,
    precision: str = "int8",
    samples: Any = None,
    max_error: float | None = None,
    *,
    entry: str = "",
    threads: int | None = None,
) -> QuantizationReport:
    """Saves a copy of a program with its weights in "bf16", "int8" or "int4".

    ``samples`` has a tuple of arguments for each of some typical calls of ``entry``. With them it
    prints the error and the layers that cause it, and int4 rounds better. With ``max_error`` too,
    it chooses the fastest mix within that relative error, with no layer below ``precision``.
    """
    if not isinstance(max_error, Real | None):
        raise _core.UserError(f"'max_error' is {max_error!r}, but must be a number, such as 0.01")
    calls = []
    if samples is not None:
        calls = _calls(samples, list(load(source, target="host").entry(entry).inputs))
    options = option_texts({"precision": precision, "threads": threads})
    found = _core.quantize(source, destination, entry, calls, max_error, options)
    layers = [QuantizedLayer(*it) for it in found.layers()]
    report = QuantizationReport(
        found.bytes_before, found.bytes_after, found.error, layers, found.text()
    )
    if calls:
        print(report)
    return report
