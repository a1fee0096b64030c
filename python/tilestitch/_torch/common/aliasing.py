"""Which nodes of an ATen graph share memory, and how that memory is laid out."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten


def is_plain(value: Any) -> bool:
    """Whether it is a dense tensor or parameter, and of no subclass."""
    return type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided


def is_literal(node: Node) -> bool:
    """Whether the attribute is what ``torch.tensor`` made in the function, which cannot change."""
    return all(it.target is aten.lift_fresh_copy.default for it in node.users)


def _viewed(node: Node) -> Node | None:
    target = node.target
    if target is operator.getitem:
        source = node.args[0]
        return source if isinstance(source, Node) and _viewed(source) is not None else None
    if isinstance(target, torch._ops.OpOverload) and (
        target.is_view or target is aten._unsafe_view.default
    ):
        return node.all_input_nodes[0]
    return None


def base_of(node: Node, is_lowered: Callable[[Node], bool]) -> Node:
    """The node that owns the memory under a chain of lowered views."""
    while is_lowered(node) and (source := _viewed(node)) is not None:
        node = source
    return node


def is_reinterpreted(view: torch.Tensor, base: torch.Tensor) -> bool:
    """Whether the same memory means other numbers to the view."""
    meanings = {(it.dtype, it.is_conj(), it.is_neg()) for it in (view, base)}
    return len(meanings) > 1


def memory_order(tensor: torch.Tensor) -> list[int] | None:
    """The axes from outermost to innermost, if the elements lie side by side without overlap."""
    order = [axis for axis, size in enumerate(tensor.shape) if statically_known_true(size == 1)]
    left = [axis for axis in range(tensor.dim()) if axis not in order]
    stride = 1
    while left:
        fits = [axis for axis in left if statically_known_true(tensor.stride(axis) == stride)]
        if not fits:
            return None
        left.remove(fits[0])
        order.insert(0, fits[0])
        stride *= tensor.size(fits[0])
    return order


def covers(view: torch.Tensor, base: torch.Tensor) -> bool:
    """Whether the view holds each element of the base exactly once."""
    return memory_order(view) is not None and statically_known_true(view.numel() == base.numel())


def overlaps_itself(tensor: torch.Tensor) -> bool:
    """Whether a step along one axis is known to land within the reach of another."""
    axes = list(zip(tensor.shape, tensor.stride(), strict=True))
    return any(
        statically_known_true((size > 1) & (short <= stride) & (stride <= short * (length - 1)))
        for (size, stride), (length, short) in itertools.permutations(axes, 2)
    )


def is_apart(tensor: torch.Tensor) -> bool:
    """Whether no two elements share memory, judging by each pair of axes."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    long = [(size, stride) for size, stride in axes if not statically_known_true(size <= 1)]
    return memory_order(tensor) is not None or (
        all(statically_known_true(stride > 0) for _, stride in long)
        and all(
            statically_known_true(a * m <= b) or statically_known_true(b * n <= a)
            for (m, a), (n, b) in itertools.combinations(long, 2)
        )
    )
