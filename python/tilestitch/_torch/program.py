"""A compiled graph, as PyTorch calls it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from tilestitch import _core
from tilestitch._torch.frozen import FrozenWeights
from tilestitch._torch.host import ALLOCATOR, Frame
from tilestitch._torch.translation import Translation

_NO_FRAME = Frame((), {}, ())


def _has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


class Program:
    def __init__(
        self, graph: _core.Graph, settings: _core.Settings, dumper: Callable[[str], str] | None
    ) -> None:
        self._threads = settings.threads
        threads = self._threads or torch.get_num_threads()
        self._compiled = _core.Program(graph, settings, threads, dumper)
        self._frozen = FrozenWeights(self._compiled)

    def report(self) -> _core.Report:
        """Compiles whatever no call has needed yet."""
        return self._compiled.report()

    def run(self, inputs: list[Any], sizes: dict[str, int], frame: Frame) -> list[Any]:
        if forward_ad._current_level >= 0 and any(map(_has_tangent, inputs)):
            raise _core.UserError("forward-mode differentiation is not supported: an input is dual")
        threads = self._threads or torch.get_num_threads()
        prepared = self._frozen.prepared_for(inputs, threads)
        is_profiled = torch._C._autograd._profiler_enabled()
        return self._compiled.run(inputs, prepared, sizes, ALLOCATOR, frame, threads, is_profiled)

    def called_directly(self, positions: Sequence[int]) -> Callable[..., list[Any]]:
        """For a graph that takes some of the arguments, and needs nothing else from Python."""
        return lambda *arguments: self.run([arguments[i] for i in positions], {}, _NO_FRAME)

    def called_by_aot(self, translation: Translation) -> Callable[[list[Any]], Any]:
        sources, size_names, fetches = translation.symbols, translation.sizes, translation.inputs
        externs, outputs = translation.externs, translation.outputs

        def call(arguments: list[Any]) -> Any:
            symbols = {name: read(arguments) for name, read in sources.items()}
            frame = Frame(arguments, symbols, externs)
            sizes = {name: symbols[name] for name in size_names}
            frame.operands = self.run([fetch(frame) for fetch in fetches], sizes, frame)
            results = outputs(frame)
            arguments.clear()
            return results

        # Tells AOTAutograd to pass one list, which the call may empty.
        call._boxed_call = True  # type: ignore[attr-defined]
        return call
