"""Frees the backward pass of attention on CUDA from the seeds of PyTorch's forward kernel.

Without dropout nothing reads those, and either pass may still be left to PyTorch's kernel. With it,
both operators give way to their twins, which take a key.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from tilestitch._torch.importing.importer import example_of
from tilestitch._torch.rules.attention import ON_CUDA, arguments_of
from tilestitch._torch.running.attention_dropout import TWINS
from tilestitch._torch.running.replay import draw_key

aten = torch.ops.aten


def _readers(node: Node) -> Iterator[Node]:
    for user in node.users:
        is_alias = user.target in (aten.alias.default, aten.detach.default)
        yield from _readers(user) if is_alias else [user]


def _backward_passes(forward: Node) -> list[Node]:
    """There are none if anything else reads the seeds or the debug mask."""
    picks = [it for it in forward.users if it.args[1] not in (0, 1)]
    picks = [it for it in picks if isinstance(example_of(it), Tensor)]
    readers = list(dict.fromkeys(reader for it in picks for reader in _readers(it)))
    return readers if all(it.target is ON_CUDA[forward.target] for it in readers) else []


def unseed_attention(joint: GraphModule, may_lower: Callable[[Node], bool]) -> None:
    for forward in [it for it in joint.graph.nodes if it.target in ON_CUDA]:
        passes = [forward, *_backward_passes(forward)]
        if len(passes) == 1 or not all(map(may_lower, passes)):
            continue
        for backward in passes[1:]:
            given = arguments_of(backward)
            for name in ("philox_seed", "philox_offset"):  # Any tensor will do in their place.
                backward.replace_input_with(given[name], given["logsumexp"])
        if arguments_of(forward)["dropout_p"] != 0:
            key = draw_key(forward)
            for node in passes:
                node.target, node.args = TWINS[node.target], (key, *node.args)
