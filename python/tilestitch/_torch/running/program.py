"""A compiled graph, as PyTorch calls it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from tilestitch import _core
from tilestitch._torch.common.fallbacks import warn_of
from tilestitch._torch.common.host import Argument, Frame, Items, Operand, allocator_for
from tilestitch._torch.importing.boundary import Translation
from tilestitch._torch.running.frozen import WatchedWeights
from tilestitch._torch.running.writes import make_writable

_NO_FRAME = Frame((), {}, ())


def _has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


class Program:
    def __init__(
        self,
        translation: Translation,
        settings: _core.Settings,
        dumper: Callable[[str], str] | None,
    ) -> None:
        self._threads = settings.threads
        threads = self._threads or torch.get_num_threads()
        self._gpu = translation.gpu
        self._allocator = allocator_for(self._gpu)
        if self._gpu is not None:
            settings = settings.for_gpu(self._gpu)
        self._compiled = _core.Program(translation.graph, settings, threads, dumper)
        self._frozen = WatchedWeights(self._compiled)
        self._sources, self._size_names = translation.symbols, translation.sizes
        self._inputs, self._outputs = translation.inputs, translation.outputs
        self._externs = translation.externs
        self._updated = translation.graph.updated_inputs()
        warn_of(it.fallback for it in self._externs if it.fallback)

    def report(self) -> _core.Report:
        """Compiles whatever no call has needed yet."""
        return self._compiled.report()

    def call(self, arguments: list[Any]) -> Any:
        """Empties the list."""
        symbols = {name: read(arguments) for name, read in self._sources.items()}
        frame = Frame(arguments, symbols, self._externs)
        sizes = {name: symbols[name] for name in self._size_names}
        frame.operands = self._run([fetch(frame) for fetch in self._inputs], sizes, frame)
        results = self._outputs(frame)
        arguments.clear()
        return results

    def unboxed(self) -> Callable[..., Any]:
        """For a graph without externs. Most such need only their sizes from Python."""
        positions = [it.position for it in self._inputs if isinstance(it, Argument)]
        outputs = self._outputs.items if isinstance(self._outputs, Items) else [self._outputs]
        if len(positions) != len(self._inputs) or outputs != [*map(Operand, range(len(outputs)))]:
            return lambda *arguments: self.call(list(arguments))
        sources = [(name, self._sources[name]) for name in self._size_names]

        def call(*arguments: Any) -> Any:
            sizes = {name: read(arguments) for name, read in sources}
            return self._run([arguments[i] for i in positions], sizes, _NO_FRAME)

        return call

    def _run(self, inputs: list[Any], sizes: dict[str, int], frame: Frame) -> list[Any]:
        if forward_ad._current_level >= 0 and any(map(_has_tangent, inputs)):
            raise _core.UserError("forward-mode differentiation is not supported: an input is dual")
        for position in self._updated:
            make_writable(inputs[position])
        if self._gpu is None:
            return self._run_on(0, inputs, sizes, frame)
        with torch.cuda._DeviceGuard(self._gpu):
            return self._run_on(torch._C._cuda_getCurrentRawStream(self._gpu), inputs, sizes, frame)

    def _run_on(
        self, stream: int, inputs: list[Any], sizes: dict[str, int], frame: Frame
    ) -> list[Any]:
        threads = self._threads or torch.get_num_threads()
        prepared = self._frozen.prepared_for(inputs, threads, stream)
        is_profiled = torch._C._autograd._profiler_enabled()
        return self._compiled.run(
            inputs, prepared, sizes, self._allocator, frame, threads, is_profiled, stream
        )
