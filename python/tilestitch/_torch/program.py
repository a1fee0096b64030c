"""A compiled graph, as AOTAutograd calls it."""

from collections.abc import Callable
from typing import Any

import torch

from tilestitch import _core
from tilestitch._torch.frozen import FrozenWeights
from tilestitch._torch.host import Frame
from tilestitch._torch.translation import Translation


class Program:
    def __init__(
        self,
        translation: Translation,
        settings: _core.Settings,
        dumper: Callable[[str], str] | None,
    ) -> None:
        # Tells AOTAutograd to pass one list, which the call may empty. Its wrappers copy only the
        # attributes of the instance.
        self._boxed_call = True
        self._threads = settings.threads
        self._compiled = _core.Program(translation.graph, settings, self._thread_count(), dumper)
        self._symbols = translation.symbols
        self._sizes = translation.sizes
        self._inputs = translation.inputs
        self._externs = translation.externs
        self._outputs = translation.outputs
        self._frozen = FrozenWeights(self._compiled)

    def report(self) -> _core.Report:
        """Compiles whatever no call has needed yet."""
        return self._compiled.report()

    def _thread_count(self) -> int:
        return self._threads or torch.get_num_threads()

    def __call__(self, arguments: list[Any]) -> Any:
        symbols = {name: read(arguments) for name, read in self._symbols.items()}
        frame = Frame(arguments, symbols, self._externs)
        inputs = [fetch(frame) for fetch in self._inputs]
        threads = self._thread_count()
        sizes = {name: symbols[name] for name in self._sizes}
        prepared = self._frozen.prepared_for(inputs, threads)
        is_profiled = torch.autograd._profiler_enabled()
        frame.operands = self._compiled.run(inputs, prepared, sizes, frame, threads, is_profiled)
        outputs = self._outputs(frame)
        arguments.clear()
        return outputs
