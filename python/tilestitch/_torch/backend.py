"""The entry point that ``torch.compile(backend="tilestitch")`` finds."""

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from traceback import FrameSummary
from typing import Any

import torch
from torch._dynamo import external_utils
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.utils import graph_break_reasons
from torch._functorch._aot_autograd.schemas import ViewAndMutationMeta
from torch._guards import TracingContext
from torch.fx import GraphModule
from torch.nn.modules import rnn

from tilestitch import _core
from tilestitch._arrays import option_texts
from tilestitch._torch.common.lazy import with_plain_tangents, with_real_zeros
from tilestitch._torch.common.tracing import (
    Abandoned,
    abandoned_functions,
    retry_abandoned_functions,
    watch_tracing,
)
from tilestitch._torch.importing.boundary import Translation
from tilestitch._torch.importing.corrections import correct_interpolation
from tilestitch._torch.importing.decompositions import decompositions
from tilestitch._torch.importing.flex_training import allow_flex_training
from tilestitch._torch.importing.joint import split_joint_graph
from tilestitch._torch.importing.lowering import Lowering
from tilestitch._torch.importing.recurrent import recurrences_as_loops
from tilestitch._torch.running import direct
from tilestitch._torch.running.attention_seeds import unseed_attention
from tilestitch._torch.running.frozen import is_unversioned
from tilestitch._torch.running.import_cache import StoredGraph
from tilestitch._torch.running.overlap import are_apart, guard_overlaps
from tilestitch._torch.running.program import Program
from tilestitch._torch.running.replay import draw_from_keys

_OPTIONS_OF_MODE: dict[str, dict[str, Any]] = {
    "default": {},
    "reduce-overhead": {"cuda_graphs": True},
    "max-autotune": {"tune": "full", "cuda_graphs": True},
    "max-autotune-no-cudagraphs": {"tune": "full"},
}

#: What ``torch.set_float32_matmul_precision`` sets for a CPU, when given "high" and "medium".
_PRECISIONS = {"tf32": "high", "bf16": "bf16"}

_WHY_NO_RNN = (
    "Dynamo leaves RNN, GRU and LSTM to PyTorch, unless you set "
    "torch._dynamo.config.allow_rnn = True"
)

# torch.compile imports this module before it traces anything.
allow_flex_training()
watch_tracing()


def _settings(
    mode: str | None, options: dict[str, Any] | None, inputs: Sequence[Any]
) -> tuple[_core.Settings, Lowering]:
    if mode is not None and mode not in _OPTIONS_OF_MODE:
        modes = ", ".join(_OPTIONS_OF_MODE)
        raise _core.UserError(f"unknown mode '{mode}'; the modes are: {modes}")
    allows_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    given: dict[str, Any] = {
        "tf32": allows_tf32 or None,
        "deterministic": torch.are_deterministic_algorithms_enabled() or None,
    }
    is_on_gpu = any(isinstance(it, torch.Tensor) and it.is_cuda for it in inputs)
    if not is_on_gpu and not os.environ.get("TILESTITCH_PRECISION"):
        on_cpu = torch.backends.mkldnn.matmul.fp32_precision  # type: ignore[attr-defined]
        given["precision"] = _PRECISIONS.get(on_cpu)
    given |= _OPTIONS_OF_MODE[mode or "default"] | (options or {})
    lowering = Lowering.take_from(given)
    return _core.Settings(option_texts(given)), lowering


def _partition(
    lowering: Lowering, joint: GraphModule, inputs: Any, **options: Any
) -> tuple[GraphModule, GraphModule]:
    unseed_attention(joint, lowering.lower_operator or bool)
    draw_from_keys(joint)
    return split_joint_graph(joint, inputs, **options)


def _boxed(call: direct.Call) -> direct.Call:
    """Tells AOTAutograd to pass one list."""
    boxed = functools.partial(call)
    boxed._boxed_call = True  # type: ignore[attr-defined]
    return boxed


@dataclass
class _TraceInfo:
    """What our callbacks learn from AOTAutograd. It keeps them alive, so this holds no tensor."""

    argument_count: int
    #: The arguments that were made in inference mode. No version counter tells of their changes.
    unversioned: set[int]
    updated: set[int] = field(default_factory=set)
    assumes_offsets: bool = False
    #: These are set only if the graph can be called directly.
    metadata: ViewAndMutationMeta | None = None
    forward: Translation | None = None
    found: direct.Direct | None = None


class _Compilation:
    """Of one graph that Dynamo has captured."""

    def __init__(self, settings: _core.Settings, lowering: Lowering) -> None:
        self._settings = settings
        self._lowering = lowering
        self.programs: list[Program] = []

    def run(self, module: GraphModule, arguments: Sequence[Any]) -> Callable[..., Any]:
        with closing(_core.Activity("lowering")):
            return with_real_zeros(self._compile(module, arguments), arguments)

    def _compile(self, module: GraphModule, arguments: Sequence[Any]) -> Callable[..., Any]:
        is_plain = direct.has_plain_arguments(arguments)
        may_refuse_operators = self._lowering.has_predicates or self._settings.min_ops > 1
        stored = (
            StoredGraph(module, arguments, self._settings)
            if is_plain and not may_refuse_operators
            else None
        )
        if stored and (found := stored.load()):
            forward = self._program(found.forward, trains=found.backward is not None)
            return self._called_directly(forward, found, module, arguments)

        info = _TraceInfo(
            len(arguments), {i for i, it in enumerate(arguments) if is_unversioned(it)}
        )
        with (
            correct_interpolation(),
            recurrences_as_loops(),
            torch._functorch.config.patch(
                # A graph is stored whole, so its backward part cannot wait for the first use.
                force_non_lazy_backward_lowering=stored is not None and stored.takes_backward,
                # An output's elements may overlap, and a tangent copied to such strides is wrong.
                guess_tangent_strides_as_outputs=False,
            ),
        ):
            compiled = aot_autograd(
                fw_compiler=functools.partial(self._build_forward, info, False),
                bw_compiler=functools.partial(self._build_backward, info),
                inference_compiler=functools.partial(self._build_forward, info, True),
                partition_fn=functools.partial(_partition, self._lowering),
                decompositions=decompositions(),
                keep_inference_input_mutations=True,
            )(module, arguments)
        if is_plain and info.found and are_apart(arguments, info.found.updated):
            if stored:
                stored.save(info.found)
            return self._called_directly(self.programs[0], info.found, module, arguments)
        if not info.updated and not info.assumes_offsets:
            return compiled
        eager = self._eager(module)
        return guard_overlaps(compiled, eager, arguments, info.updated, info.assumes_offsets)

    def _eager(self, module: GraphModule) -> Callable[..., Any] | None:
        return module.forward if self._settings.allows_fallback else None

    def _program(self, translation: Translation, *, trains: bool) -> Program:
        if trains and self._settings.skip_padding:
            translation.graph.mark_as_training()  # The backward pass reads every position.
        dumper = self._lowering.label if self._lowering.dumper else None
        self.programs.append(Program(translation, self._settings, dumper))
        return self.programs[-1]

    def _on_demand(self, translation: Translation) -> direct.Call:
        """For a backward graph, which may never run."""
        program = functools.cache(lambda: self._program(translation, trains=True))
        return lambda arguments: program().call(arguments)

    def _called_directly(
        self, forward: Program, found: direct.Direct, module: GraphModule, arguments: Sequence[Any]
    ) -> Callable[..., Any]:
        if backward := found.backward:
            return direct.differentiable(
                forward.call, self._on_demand(backward.translation), backward
            )
        call = direct.for_inference(forward.unboxed(), found)
        if not found.updated:
            return call
        return guard_overlaps(call, self._eager(module), arguments, set(found.updated), False)

    def _build_forward(
        self, info: _TraceInfo, is_inference: bool, module: GraphModule, inputs: Sequence[Any]
    ) -> direct.Call:
        metadata = TracingContext.get().fw_metadata
        assert metadata is not None
        changing = {
            i for i, it in enumerate(metadata.input_info) if it.mutates_data or it.mutates_metadata
        }
        # Where AOTAutograd has merged inputs that overlap, its positions are not the caller's.
        is_merged = len(inputs) != info.argument_count
        info.updated = set(range(info.argument_count)) if changing and is_merged else changing
        # Weights that are being trained change at every step, so only inference marks them.
        weights = (
            set(metadata.static_input_indices if is_inference else ()) - changing - info.unversioned
        )
        translation = self._lowering.translate(module, weights, self._settings)
        info.assumes_offsets = translation.assumes_offsets
        found = None if is_merged else direct.as_forward(translation, metadata)
        if is_inference:
            info.found = found
        elif found and not found.updated and not translation.symbols:
            info.metadata, info.forward = metadata, translation
        return _boxed(self._program(translation, trains=not is_inference).call)

    def _build_backward(
        self, info: _TraceInfo, module: GraphModule, _: Sequence[Any]
    ) -> direct.Call:
        # No kernel writes over a saved tensor, so ``retain_graph`` need not be refused.
        if (context := TracingContext.try_get()) and context.fw_metadata:
            context.fw_metadata.bw_donated_idxs = []
        with closing(_core.Activity("lowering the backward pass")):
            translation = self._lowering.translate(module, (), self._settings)
        if info.metadata and info.forward:
            backward = direct.as_backward(module, translation, info.metadata)
            info.found = direct.Direct(info.forward, backward) if backward else None
        return _boxed(with_plain_tangents(self._on_demand(translation), module))


def tilestitch(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    return _Compilation(*_settings(mode, options, example_inputs)).run(module, example_inputs)


def _describe_break(reason: str, stack: Sequence[FrameSummary]) -> tuple[str, str]:
    # Dynamo wraps a module of torch.nn in a function of its own, whose line helps nobody.
    frames = [it for it in stack if it.filename != external_utils.__file__]
    place = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    is_in_rnn = any(it.filename == rnn.__file__ for it in frames)
    if "allow_rnn" in reason or (is_in_rnn and not torch._dynamo.config.allow_rnn):
        return place, _WHY_NO_RNN
    return place, reason.partition("\n")[0]


def _describe_abandoned(function: Abandoned) -> tuple[str, str]:
    place, reason = _describe_break(function.reason, function.user_stack)
    return place, f"{reason}. Dynamo cannot resume here, so it skips all of {function.name}()"


def observe(
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    options: dict[str, Any] | None,
) -> tuple[list[_core.Report], list[tuple[str, str]]]:
    """Compiles and calls ``fn``. Returns a report for each graph, and Dynamo's breaks."""
    _settings(None, options, ())  # Bad options raise here, where Dynamo does not wrap the error.
    compilations: list[_Compilation] = []
    earlier = len(graph_break_reasons)
    retry_abandoned_functions()  # Or Dynamo would skip them without a word.

    def backend(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        compilations.append(_Compilation(*_settings(None, options, example_inputs)))
        return compilations[-1].run(module, example_inputs)

    # Each explanation is a recompilation to Dynamo, which would soon give up and run eagerly.
    with torch._dynamo.config.patch(recompile_limit=1 << 30, accumulated_recompile_limit=1 << 30):
        torch.compile(fn, backend=backend, dynamic=False)(*args, **kwargs)
    reports = [program.report() for each in compilations for program in each.programs]
    # A break that follows no operator reaches no back end, so these come from Dynamo's own list.
    breaks = [_describe_break(it.reason, it.user_stack) for it in graph_break_reasons[earlier:]]
    breaks += map(_describe_abandoned, abandoned_functions())
    return reports, list(dict.fromkeys(breaks))
