"""Tensors whose elements are not what their memory holds: negated and conjugated views, and
zeros with no memory.

A kernel can negate an input whose sign is known while tracing. All others are computed first.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule


def is_lazy(tensor: torch.Tensor) -> bool:
    return tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor()


def resolved(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone() if is_lazy(tensor) else tensor


def _real_zeros(zeros: torch.Tensor) -> torch.Tensor:
    """Zeros in memory, with the same autograd history and the strides that were traced."""
    memory = torch.empty_strided(
        zeros.shape, zeros.stride(), dtype=zeros.dtype, device=zeros.device
    )
    memory.as_strided([memory.untyped_storage().nbytes() // memory.itemsize], [1]).zero_()
    real = zeros.clone()
    real.data = memory
    return real


def with_real_zeros(compiled: Callable[..., Any], examples: Sequence[Any]) -> Callable[..., Any]:
    """Gives memory to the arguments that are zeros without any, which tracing took for ordinary.

    Dynamo's guards tell the two apart, so later calls have such zeros in the same positions.
    """
    positions = [
        i for i, it in enumerate(examples) if isinstance(it, torch.Tensor) and it._is_zerotensor()
    ]
    if not positions:
        return compiled

    def call(*arguments: Any) -> Any:
        return compiled(
            *[_real_zeros(it) if i in positions else it for i, it in enumerate(arguments)]
        )

    return call


def tangent_positions(backward: GraphModule) -> list[int]:
    inputs = backward.graph.find_nodes(op="placeholder")
    return [i for i, it in enumerate(inputs) if it.name.startswith("tangents")]


def with_plain_tangents(
    backward: Callable[[list[Any]], Any], module: GraphModule
) -> Callable[[list[Any]], Any]:
    """Resolves lazy tangents: no guard covers what autograd passes to a backward graph."""
    positions = tangent_positions(module)

    def call(arguments: list[Any]) -> Any:
        for position in positions:
            if isinstance(arguments[position], torch.Tensor):
                arguments[position] = resolved(arguments[position])
        return backward(arguments)

    return call
