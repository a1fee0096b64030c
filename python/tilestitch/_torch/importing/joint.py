"""Splits a joint graph into a forward and a backward pass, which must see the same random numbers.

PyTorch's partitioner recomputes values to save memory. It replays a random operator only if that
is checkpointed and draws from the default generator, so the results of all others are saved.
"""

import operator
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition, must_recompute
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from tilestitch import _core
from tilestitch._torch.importing.saved_images import save_channels_last

#: For a budget of exactly 0 the partitioner ignores what must be saved.
_LEAST_BUDGET = sys.float_info.epsilon
_REGION_BUDGET = "_region_activation_memory_budget"
_PYTORCHS_OWN = ("aten", "prims", "_c10d_functional", "_dtensor")


def _bodies(node: Node) -> Iterator[GraphModule]:
    for it in node.all_input_nodes:
        if it.op == "get_attr":
            value = operator.attrgetter(str(it.target))(node.graph.owning_module)
            if isinstance(value, GraphModule):
                yield value


def _calls_within(node: Node) -> Iterator[Node]:
    yield node
    for body in _bodies(node):
        for inner in body.graph.nodes:
            yield from _calls_within(inner)


def _operators(node: Node) -> list[OpOverload]:
    """A higher-order operator has the one that it wraps among its arguments."""
    return [it for it in (node.target, *node.args) if isinstance(it, OpOverload)]


def _argument(node: Node, name: str) -> Any:
    declared = getattr(getattr(node.target, "_schema", None), "arguments", ())
    defaults = {it.name: it.default_value for it in declared}
    return {**defaults, **dict(zip(defaults, node.args, strict=False)), **node.kwargs}.get(name)


def _draws(node: Node) -> bool:
    if any(_argument(node, name) is False for name in ("training", "train")):
        return False
    for op in _operators(node):
        if torch.Tag.nondeterministic_seeded in op.tags:
            is_attention = any(it.name == "dropout_p" for it in op._schema.arguments)
            return not is_attention or _argument(node, "dropout_p") not in (None, 0)
    return False


def _may_draw(node: Node) -> bool:
    """A custom operator counts as random, since few declare it. Within a checkpoint, where the user
    asks for recomputation, only its declaration counts."""
    is_custom = any(it.namespace not in _PYTORCHS_OWN for it in _operators(node))
    return _draws(node) or (is_custom and not must_recompute(node))


def _is_replayed(node: Node) -> bool:
    is_plain = isinstance(node.target, OpOverload) and _argument(node, "generator") is None
    return is_plain and _draws(node) and must_recompute(node)


def _save(node: Node) -> None:
    node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    for user in node.users:
        if user.target is operator.getitem:
            _save(user)


def _raise_zero_budgets(joint: GraphModule) -> None:
    for module in (it for it in joint.modules() if isinstance(it, GraphModule)):
        for node in module.graph.nodes:
            if node.meta.get("memory_budget") == 0:
                node.meta["memory_budget"] = _LEAST_BUDGET
            if (notes := node.meta.get("custom") or {}).get(_REGION_BUDGET) == 0:
                node.meta["custom"] = {**notes, _REGION_BUDGET: _LEAST_BUDGET}


def _refuse_draws_in_bodies(backward: GraphModule) -> None:
    """The derivative of a branch or a loop runs its body a second time."""
    for node in backward.graph.nodes:
        if node.target is not torch.ops.higher_order.invoke_subgraph:
            for inner in _calls_within(node):
                if inner is not node and _draws(inner):
                    raise _core.UserError(
                        f"the backward pass of {node.target} would draw other numbers for "
                        f"{inner.target}: draw them outside its body, and pass them in"
                    )


def split_joint_graph(
    joint: GraphModule, inputs: Any, **options: Any
) -> tuple[GraphModule, GraphModule]:
    random = [it for it in joint.graph.nodes if any(map(_may_draw, _calls_within(it)))]
    budget = torch._functorch.config.activation_memory_budget
    if random:
        budget = budget or _LEAST_BUDGET
        _raise_zero_budgets(joint)
    for node in random:
        if not _is_replayed(node):
            _save(node)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
    _refuse_draws_in_bodies(backward)
    save_channels_last(forward, backward, options["num_fwd_outputs"])
    return forward, backward
