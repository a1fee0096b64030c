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
from tilestitch._torch.frozen import is_unversioned
from tilestitch._torch.lowering import Lowering
from tilestitch._torch.overlap import guard_overlaps
from tilestitch._torch.program import Program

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


def _compile(
    module: GraphModule,
    example_inputs: Sequence[Any],
    settings: _core.Settings,
    lowering: Lowering,
    on_program: Callable[[Program], None] = lambda _: None,
) -> Callable[..., Any]:
    updated: set[int] = set()

    def build(graph: GraphModule, _inputs: Sequence[Any], weights: Collection[int] = ()) -> Program:
        translation = lowering.translate(graph, weights, settings.min_ops)
        program = Program(translation, settings, lowering.label if lowering.dumper else None)
        on_program(program)
        return program

    def build_forward(
        graph: GraphModule, inputs: Sequence[Any], *, frozen: bool = False
    ) -> Program:
        facts = TracingContext.get().fw_metadata
        assert facts is not None
        changing = {
            i for i, it in enumerate(facts.input_info) if it.mutates_data or it.mutates_metadata
        }
        # Where AOTAutograd has merged inputs that overlap, its positions are not the caller's.
        is_merged = bool(changing) and len(inputs) != len(example_inputs)
        updated.update(range(len(example_inputs)) if is_merged else changing)
        if not frozen:
            return build(graph, inputs)
        # A tensor made in inference mode has no version to tell of its changes.
        unwatched = {i for i, it in enumerate(example_inputs) if is_unversioned(it)}
        return build(graph, inputs, set(facts.static_input_indices) - changing - unwatched)

    backend = aot_autograd(
        fw_compiler=build_forward,
        bw_compiler=build,
        # Weights that are being trained change at every step, so only inference freezes them.
        inference_compiler=functools.partial(build_forward, frozen=settings.freeze),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    compiled = backend(module, example_inputs)
    if not updated:
        return compiled
    eager = module.forward if settings.allows_fallback else None
    return guard_overlaps(compiled, eager, example_inputs, updated)


def tilestitch(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    return _compile(module, example_inputs, *_settings(mode, options))


def observe(
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    options: dict[str, Any] | None,
) -> tuple[list[_core.Report], list[tuple[str, str]]]:
    """Compiles and calls ``fn``. Returns a report for each graph, and Dynamo's breaks."""
    settings, lowering = _settings(None, options)
    programs: list[Program] = []
    graph_breaks: list[tuple[str, str]] = []

    def backend(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        ending = getattr(module, "compile_subgraph_reason", None)
        if ending is not None and ending.graph_break:
            frames = ending.user_stack
            place = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "an unknown line"
            graph_breaks.append((place, ending.reason.partition("\n")[0]))
        return _compile(module, example_inputs, settings, lowering, programs.append)

    # Each explanation is a recompilation to Dynamo, which would soon give up and run eagerly.
    with torch._dynamo.config.patch(recompile_limit=1 << 30, accumulated_recompile_limit=1 << 30):
        torch.compile(fn, backend=backend, dynamic=False)(*args, **kwargs)
    return [program.report() for program in programs], graph_breaks
