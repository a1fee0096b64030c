"""Graphs that need none of AOTAutograd's wrappers when they run.

Those lower whole, and return no view of an input. If they record gradients, they also have constant
sizes, update no input, and return only new tensors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._functorch._aot_autograd import runtime_wrappers
from torch._functorch._aot_autograd.schemas import (
    MutationType,
    OutputAliasInfo,
    OutputType,
    ViewAndMutationMeta,
)
from torch.fx import GraphModule

from tilestitch._torch.common.aliasing import is_plain
from tilestitch._torch.common.host import Argument, Items
from tilestitch._torch.common.lazy import is_lazy, tangent_positions
from tilestitch._torch.importing.boundary import Translation
from tilestitch._torch.importing.importer import example_of

#: Takes a list of arguments, which it may empty.
Call = Callable[[list[Any]], Any]

#: It has Dynamo trace a graph that takes the tensor with symbolic sizes from the start.
_mark_dynamic = (
    getattr(runtime_wrappers, "mark_dynamo_propagated_dynamic_indices", None)
    or runtime_wrappers.maybe_mark_dynamic_helper  # type: ignore[attr-defined]
)


@dataclass(frozen=True)
class Backward:
    """A backward graph. Its inputs are the saved tensors, which the forward graph returns after the
    user's results, and then the tangents."""

    translation: Translation
    #: For each of the user's results, the strides of its tangent, or None if it has none.
    tangents: list[list[int] | None]
    #: The arguments that get no gradient. Autograd must not go on into their history.
    detached: list[int]


@dataclass(frozen=True)
class Direct:
    forward: Translation
    backward: Backward | None = None
    #: The arguments that it writes to, and those of them whose version counters must tell of it.
    updated: list[int] = field(default_factory=list)
    versioned: list[int] = field(default_factory=list)
    #: For each result, the axes whose sizes are symbolic. It is empty if none has any.
    dynamic_axes: list[list[int]] = field(default_factory=list)


def has_plain_arguments(arguments: Sequence[Any]) -> bool:
    return all(
        isinstance(it, torch.SymInt)
        or (is_plain(it) and not torch._C._functorch.is_functorch_wrapped_tensor(it))
        for it in arguments
    )


def _is_self_contained(translation: Translation) -> bool:
    return not (translation.externs or translation.assumes_offsets)


def _is_new_or_given(position: int, output: OutputAliasInfo, translation: Translation) -> bool:
    """Whether the translation returns it as the wrappers would."""
    if output.output_type != OutputType.is_input or not isinstance(translation.outputs, Items):
        return output.output_type == OutputType.non_alias
    fetch = translation.outputs.items[position]
    return isinstance(fetch, Argument) and fetch.position == output.base_idx


def as_forward(translation: Translation, metadata: ViewAndMutationMeta) -> Direct | None:
    inputs = metadata.input_info
    updated = [i for i, it in enumerate(inputs) if it.mutation_type != MutationType.NOT_MUTATED]
    # Kernels must do the writes. Python's own would need the wrappers to turn gradients off.
    does_updates = not updated or (
        isinstance(translation.outputs, Items)
        and not metadata.mutated_inp_runtime_indices
        and not any(it.mutates_metadata or it.mutation_inductor_storage_resize for it in inputs)
    )
    is_direct = (
        does_updates
        and _is_self_contained(translation)
        and not metadata.tokens
        and metadata.grad_enabled_mutation is None
        and all(_is_new_or_given(i, it, translation) for i, it in enumerate(metadata.output_info))
    )
    if not is_direct:
        return None
    versioned = list(metadata.mutated_graph_handled_indices_seen_by_autograd)
    axes = [sorted(it.dynamic_dims or ()) for it in metadata.output_info]
    return Direct(translation, None, updated, versioned, axes if any(axes) else [])


def for_inference(forward: Callable[..., Any], found: Direct) -> Callable[..., Any]:
    """Adds the little that is left of the wrappers' work."""
    versioned = found.versioned
    dynamic = [(position, set(axes)) for position, axes in enumerate(found.dynamic_axes) if axes]
    if not versioned and not dynamic:
        return forward

    def call(*arguments: Any) -> Any:
        torch.autograd.graph.increment_version([arguments[i] for i in versioned])
        results = forward(*arguments)
        for position, axes in dynamic:
            _mark_dynamic(results[position], axes)
        return results

    return call


def as_backward(
    module: GraphModule, translation: Translation, metadata: ViewAndMutationMeta
) -> Backward | None:
    inputs = module.graph.find_nodes(op="placeholder")
    tangents = [example_of(inputs[i]) for i in tangent_positions(module)]
    is_direct = (
        _is_self_contained(translation)
        and not translation.symbols
        and all(it.output_type == OutputType.non_alias for it in metadata.output_info)
        and all(isinstance(example_of(it), torch.Tensor) for it in inputs)
        and all(issubclass(it.raw_type, torch.Tensor) for it in metadata.output_info)
        and len(tangents) == sum(it.requires_grad for it in metadata.output_info)
        and not metadata.num_tensors_saved_with_no_vc_check
    )
    if not is_direct:
        return None
    strides = (list(it.stride()) for it in tangents)
    results: Any = module.graph.output_node().args[0]
    gradients = zip(results, metadata.input_info, strict=True)
    return Backward(
        translation,
        [next(strides) if it.requires_grad else None for it in metadata.output_info],
        [i for i, (grad, it) in enumerate(gradients) if grad is None and it.requires_grad],
    )


def _laid_out(tangent: torch.Tensor, strides: list[int]) -> torch.Tensor:
    if list(tangent.stride()) == strides and not is_lazy(tangent):
        return tangent
    return tangent.new_empty_strided(tangent.shape, strides).copy_(tangent)


class _FirstDerivative(torch.autograd.Function):
    """Ties gradients to all that they depend on, so that a second derivative cannot slip by."""

    @staticmethod
    def forward(_: Any, run: Callable[[], Any], *_dependencies: torch.Tensor) -> Any:
        return tuple(run())

    @staticmethod
    def backward(*_: Any) -> Any:
        raise RuntimeError("torch.compile does not support double backward")


def differentiable(forward: Call, backward: Call, layout: Backward) -> Callable[..., Any]:
    count, all_strides, detached = len(layout.tangents), layout.tangents, layout.detached

    class TilestitchFunction(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *arguments: torch.Tensor) -> Any:
            results = forward(list(arguments))
            # This extra result has every argument in its autograd history. A second derivative
            # by any of them so goes through _FirstDerivative, which refuses it.
            sentinel = torch.zeros((), device="cpu")
            saved = [it.detach() if it._is_view() else it for it in results[count:]]
            context.save_for_backward(sentinel, *saved)
            outputs = results[:count]
            fixed = [
                it for it, strides in zip(outputs, all_strides, strict=True) if strides is None
            ]
            context.mark_non_differentiable(*fixed)
            return *outputs, sentinel

        # If the user calls backward() from compiled code, Dynamo must not trace into this.
        @staticmethod
        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def backward(context: Any, *given: torch.Tensor) -> Any:
            sentinel, *inputs = context.saved_tensors
            context.maybe_clear_saved_tensors()

            def run() -> Any:
                pairs = zip(given[:count], all_strides, strict=True)
                inputs.extend(
                    _laid_out(it, strides) for it, strides in pairs if strides is not None
                )
                return backward(inputs)

            if torch.is_grad_enabled():
                return _FirstDerivative.apply(run, sentinel, *given)
            return tuple(run())

    def call(*arguments: torch.Tensor) -> Any:
        inputs = list(arguments)
        for position in detached:
            inputs[position] = inputs[position].detach()
        # The function may have turned gradients on for itself.
        with torch.enable_grad():
            return TilestitchFunction.apply(*inputs)[:count]

    return call
