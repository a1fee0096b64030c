"""Recipes for the values that stay in Python: scalars, aliases, and the arguments of externs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tilestitch._core import Allocator, DType
from tilestitch._torch.common.dtypes import OF_SCALAR, TORCH
from tilestitch._torch.common.fallbacks import Fallback
from tilestitch._torch.common.lazy import resolved


def allocator_for(gpu: int | None) -> Allocator:
    """Its functions are torch.empty_strided without the dispatcher, and several times as fast."""
    guards: Any = torch._C._dynamo.guards
    dtypes = [TORCH[it] for it in DType]
    index = -1 if gpu is None else gpu
    return Allocator(guards._empty_strided_cpu, dtypes, index, guards._empty_strided_cuda)


@dataclass(slots=True)
class Frame:
    """One call of a compiled graph. The C++ side calls its methods."""

    arguments: Sequence[Any]
    symbols: dict[str, Any]
    externs: Sequence["Extern"]
    #: What the compiled program has just handed over: an extern's operands, or the outputs.
    operands: Sequence[Any] = ()

    def call(self, callee: int, operands: list[Any]) -> list[tuple[Any, bool]]:
        self.operands = operands
        try:
            return self.externs[callee](self)
        finally:
            self.operands = ()

    def profile(self, label: str, run: Callable[[], None]) -> None:
        with torch.profiler.record_function(label):
            run()


Fetch = Callable[[Frame], Any]


@dataclass(frozen=True, slots=True)
class Constant:
    value: Any

    def __call__(self, frame: Frame) -> Any:
        return self.value


@dataclass(frozen=True, slots=True)
class Argument:
    position: int

    def __call__(self, frame: Frame) -> Any:
        return frame.arguments[self.position]


@dataclass(frozen=True, slots=True)
class Operand:
    position: int

    def __call__(self, frame: Frame) -> Any:
        return frame.operands[self.position]


@dataclass(frozen=True, slots=True)
class OnCpu:
    """A tensor that a GPU has computed, but that eager has on the CPU."""

    tensor: Fetch

    def __call__(self, frame: Frame) -> Any:
        return self.tensor(frame).cpu()


@dataclass(frozen=True, slots=True)
class Items:
    items: list[Fetch]
    is_list: bool

    def __call__(self, frame: Frame) -> Any:
        values = [fetch(frame) for fetch in self.items]
        return values if self.is_list else tuple(values)


def nested(template: Any, to_fetch: Callable[[Any], Fetch]) -> Fetch:
    """Rebuilds the lists, tuples and dicts of ``template`` around its fetched leaves."""
    if isinstance(template, dict):
        entries = {key: nested(value, to_fetch) for key, value in template.items()}
        return lambda frame: {key: fetch(frame) for key, fetch in entries.items()}
    if isinstance(template, list | tuple):
        return Items([nested(item, to_fetch) for item in template], isinstance(template, list))
    return to_fetch(template)


@dataclass(frozen=True, slots=True)
class Alias:
    """A view of the memory of ``base``. A relative offset counts from base's own."""

    base: Fetch
    shape: Fetch
    strides: Fetch
    offset: Fetch
    relative: bool

    def __call__(self, frame: Frame) -> torch.Tensor:
        tensor: torch.Tensor = self.base(frame)
        start = self.offset(frame) + (tensor.storage_offset() if self.relative else 0)
        return tensor.as_strided(self.shape(frame), self.strides(frame), start)


@dataclass(frozen=True, slots=True)
class Reinterpreted:
    """The memory of ``base`` as other numbers. The offset is in bytes, from base's own."""

    base: Fetch
    shape: Fetch
    strides: Fetch
    offset: Fetch
    #: Its name in ``torch``.
    dtype: str
    is_conj: bool
    is_neg: bool

    def __call__(self, frame: Frame) -> torch.Tensor:
        base: torch.Tensor = self.base(frame)
        view = torch.empty(0, dtype=getattr(torch, self.dtype), device=base.device)
        start = (self.offset(frame) + base.storage_offset() * base.itemsize) // view.itemsize
        view.set_(base.untyped_storage(), start, self.shape(frame), self.strides(frame))
        torch._C._set_conj(view, self.is_conj)
        torch._C._set_neg(view, self.is_neg)
        return view


@dataclass(frozen=True, slots=True)
class PartsOf:
    """What a complex tensor has in memory."""

    tensor: Fetch

    def __call__(self, frame: Frame) -> torch.Tensor:
        tensor = self.tensor(frame)
        return torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)


@dataclass(frozen=True, slots=True)
class ScalarTensor:
    number: Fetch
    #: Of a Python number.
    kind: type

    def __call__(self, frame: Frame) -> torch.Tensor:
        return torch.tensor(self.number(frame), dtype=OF_SCALAR[self.kind], device="cpu")


def item(tensor: Fetch) -> Fetch:
    return lambda frame: tensor(frame).item()


@dataclass(frozen=True, slots=True)
class Seed:
    """It comes from PyTorch's generator, and so follows ``torch.manual_seed``."""

    gpu: int | None

    def __call__(self, frame: Frame) -> torch.Tensor:
        device = "cpu" if self.gpu is None else f"cuda:{self.gpu}"
        return torch.empty((), dtype=torch.int64, device=device).random_()


def after_writes(writes: list[tuple[Fetch, Fetch]], results: Fetch) -> Fetch:
    """Copies each source into its target first."""

    def fetch(frame: Frame) -> Any:
        for target, source in writes:
            target(frame).copy_(source(frame))
        return results(frame)

    return fetch


@dataclass(frozen=True)
class Extern:
    """An operator that PyTorch runs."""

    target: Callable[..., Any]
    arguments: Fetch
    #: Whether it returns a list whose elements the program takes one by one.
    returns_list: bool
    #: For each result, the dtype that kernels read it as, or None if they leave it alone.
    dtypes: list[torch.dtype | None]
    #: What to warn of, if it costs speed that the user has not chosen to give up.
    fallback: Fallback | None

    def __call__(self, frame: Frame) -> list[tuple[Any, bool]]:
        args, kwargs = self.arguments(frame)
        result = self.target(*args, **kwargs)
        results = zip(result if self.returns_list else [result], self.dtypes, strict=True)
        # A few operators return another dtype than they promised while tracing, or a lazy tensor.
        return [
            (it, True) if dtype is None else (resolved(it.to(dtype)), False)
            for it, dtype in results
        ]
