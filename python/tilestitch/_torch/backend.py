"""The entry point that ``torch.compile(backend="tilestitch")`` finds."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

from tilestitch import _core
from tilestitch._torch.decompositions import decompositions
from tilestitch._torch.direct import DirectGraph, StoredGraph, as_direct, has_plain_arguments
from tilestitch._torch.frozen import is_unversioned
from tilestitch._torch.lowering import Lowering
from tilestitch._torch.overlap import guard_overlaps
from tilestitch._torch.program import Program
from tilestitch._torch.translation import Translation

_TUNE_OF_MODE = {
    "default": None,
    "reduce-overhead": None,
    "max-autotune": "full",
    "max-autotune-no-cudagraphs": "full",
}


def _settings(mode: str | None, options: dict[str, Any] | None) -> tuple[_core.Settings, Lowering]:
    if mode is not None and mode not in _TUNE_OF_MODE:
        raise _core.UserError(f"unknown mode '{mode}'; the modes are: {', '.join(_TUNE_OF_MODE)}")
    given = {"tune": _TUNE_OF_MODE[mode or "default"], **(options or {})}
    lowering = Lowering.take_from(given)
    texts = {name: str(value) for name, value in given.items() if value is not None}
    return _core.Settings(texts), lowering


class _Compilation:
    """Of one graph that Dynamo has captured."""

    def __init__(
        self, settings: _core.Settings, lowering: Lowering, arguments: Sequence[Any]
    ) -> None:
        self._settings = settings
        self._lowering = lowering
        self._arguments = arguments
        self._updated: set[int] = set()
        self._assumes_offsets = False
        self._direct: DirectGraph | None = None
        self.programs: list[Program] = []

    def run(self, module: GraphModule) -> Callable[..., Any]:
        is_plain = has_plain_arguments(self._arguments)
        is_steered = self._lowering.is_steering or self._settings.min_ops > 1
        stored = (
            StoredGraph(module, self._arguments, self._settings)
            if is_plain and not is_steered
            else None
        )
        if stored and (found := stored.load()):
            return self._program(found.graph).called_directly(found.positions)
        compiled = aot_autograd(
            fw_compiler=self._build_forward,
            bw_compiler=lambda graph, _: self._build(graph, ())[1],
            inference_compiler=functools.partial(self._build_forward, is_inference=True),
            partition_fn=min_cut_rematerialization_partition,
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
        )(module, self._arguments)
        direct, arguments = self._direct, self._arguments
        # The backward graph may be built much later, and these must not stay alive until then.
        self._direct, self._arguments = None, ()
        if is_plain and direct:
            if stored:
                stored.save(direct)
            return self.programs[-1].called_directly(direct.positions)
        if not self._updated and not self._assumes_offsets:
            return compiled
        eager = module.forward if self._settings.allows_fallback else None
        return guard_overlaps(compiled, eager, arguments, self._updated, self._assumes_offsets)

    def _program(self, graph: _core.Graph) -> Program:
        dumper = self._lowering.label if self._lowering.dumper else None
        self.programs.append(Program(graph, self._settings, dumper))
        return self.programs[-1]

    def _build(
        self, module: GraphModule, weights: Collection[int]
    ) -> tuple[Translation, Callable[..., Any]]:
        translation = self._lowering.translate(module, weights, self._settings.min_ops)
        return translation, self._program(translation.graph).called_by_aot(translation)

    def _build_forward(
        self, module: GraphModule, inputs: Sequence[Any], *, is_inference: bool = False
    ) -> Callable[..., Any]:
        facts = TracingContext.get().fw_metadata
        assert facts is not None
        changing = {
            i for i, it in enumerate(facts.input_info) if it.mutates_data or it.mutates_metadata
        }
        # Where AOTAutograd has merged inputs that overlap, its positions are not the caller's.
        is_merged = len(inputs) != len(self._arguments)
        self._updated.update(range(len(self._arguments)) if changing and is_merged else changing)
        # A tensor made in inference mode has no version to tell of its changes.
        unwatched = {i for i, it in enumerate(self._arguments) if is_unversioned(it)}
        weights = set(facts.static_input_indices) - changing - unwatched
        # Weights that are being trained change at every step, so only inference marks them.
        translation, call = self._build(module, weights if is_inference else ())
        self._assumes_offsets = translation.assumes_offsets
        if is_inference and not is_merged:
            self._direct = as_direct(translation, facts)
        return call


def tilestitch(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    return _Compilation(*_settings(mode, options), example_inputs).run(module)


def observe(
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    options: dict[str, Any] | None,
) -> tuple[list[_core.Report], list[tuple[str, str]]]:
    """Compiles and calls ``fn``. Returns a report for each graph, and Dynamo's breaks."""
    settings, lowering = _settings(None, options)
    compilations: list[_Compilation] = []
    graph_breaks: list[tuple[str, str]] = []

    def backend(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        ending = getattr(module, "compile_subgraph_reason", None)
        if ending is not None and ending.graph_break:
            frames = ending.user_stack
            place = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "an unknown line"
            graph_breaks.append((place, ending.reason.partition("\n")[0]))
        compilations.append(_Compilation(settings, lowering, example_inputs))
        return compilations[-1].run(module)

    # Each explanation is a recompilation to Dynamo, which would soon give up and run eagerly.
    with torch._dynamo.config.patch(recompile_limit=1 << 30, accumulated_recompile_limit=1 << 30):
        torch.compile(fn, backend=backend, dynamic=False)(*args, **kwargs)
    return [program.report() for each in compilations for program in each.programs], graph_breaks
