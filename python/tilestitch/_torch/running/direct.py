"""Graphs that need none of AOTAutograd's wrappers when they run.

Those have constant sizes, lower whole, update no input, and return only new tensors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._functorch._aot_autograd.schemas import OutputType, ViewAndMutationMeta
from torch._guards import TracingContext
from torch.fx import GraphModule

from tilestitch._torch.common.aliasing import is_plain
from tilestitch._torch.common.lazy import is_lazy, tangent_positions
from tilestitch._torch.importing.boundary import Translation
from tilestitch._torch.importing.importer import example_of

#: Takes a list of arguments, which it may empty.
Call = Callable[[list[Any]], Any]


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


def has_plain_arguments(arguments: Sequence[Any]) -> bool:
    mode = TracingContext.get().fake_mode
    has_symbols = mode is not None and mode.shape_env is not None and mode.shape_env.var_to_range
    return not has_symbols and all(
        is_plain(it) and not torch._C._functorch.is_functorch_wrapped_tensor(it) for it in arguments
    )


def is_self_contained(translation: Translation) -> bool:
    return not (translation.externs or translation.assumes_offsets or translation.symbols)


def has_no_effects(metadata: ViewAndMutationMeta) -> bool:
    return (
        not metadata.tokens
        and metadata.grad_enabled_mutation is None
        and not any(it.mutates_data or it.mutates_metadata for it in metadata.input_info)
        and all(it.output_type == OutputType.non_alias for it in metadata.output_info)
    )


def as_backward(
    module: GraphModule, translation: Translation, metadata: ViewAndMutationMeta
) -> Backward | None:
    inputs = module.graph.find_nodes(op="placeholder")
    tangents = [example_of(inputs[i]) for i in tangent_positions(module)]
    is_direct = (
        is_self_contained(translation)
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
