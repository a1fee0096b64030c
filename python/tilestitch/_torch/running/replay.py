"""Dropout that a checkpoint repeats. Its mask is a function of a key, and only the key is saved."""

import functools

import torch
from torch import Tensor
from torch._functorch.partitioners import must_recompute
from torch.fx import GraphModule, Node

from tilestitch import _core
from tilestitch._core import DType, Graph, Type
from tilestitch._torch.common import host
from tilestitch._torch.importing.boundary import Translation
from tilestitch._torch.running.program import Program
from tilestitch._torch.symbolic.sources import Given, Source

aten = torch.ops.aten

_KEYS = 2**48


@functools.cache
def _fractions() -> Program:
    """From a key, as many numbers as its second argument has elements."""
    graph = Graph()
    count = graph.symbol("count", 1 << 16)
    graph.add_output(_core.uniform(graph.input(Type(DType.i64, []), [], False), [count], DType.f32))
    sources: dict[str, Source] = {"count": Given(1, "numel", ())}
    translation = Translation(graph, sources, ["count"], [host.Argument(0)], [], host.Operand(0))
    return Program(translation, _core.Settings({}), None)


@torch.library.custom_op("tilestitch::dropout", mutates_args=[])
def _dropout(x: Tensor, p: float, key: Tensor) -> tuple[Tensor, Tensor]:
    """It has its rule's numbers, since one pass may be left to PyTorch and the other compiled."""
    kept = torch.empty_like(x, dtype=torch.bool)
    kept.copy_(_fractions().call([key.cpu(), x]).view(x.shape) < 1 - p)
    return x * kept * (0 if p == 1 else 1 / (1 - p)), kept


_dropout.register_fake(lambda x, p, _: aten.native_dropout(x, p, True))


def draw_key(node: Node) -> Node:
    """Adds a random key before the node, on the device of its first result."""
    example = node.meta["val"][0]
    with node.graph.inserting_before(node):
        key = node.graph.call_function(
            aten.randint.default, (_KEYS, []), {"device": example.device}
        )
    key.meta["val"] = example.new_empty([], dtype=torch.int64)
    return key


def draw_from_keys(joint: GraphModule) -> None:
    for node in joint.graph.find_nodes(op="call_function", target=aten.native_dropout.default):
        x, p, trains = node.args
        if must_recompute(node) and trains is not False:
            node.target, node.args = torch.ops.tilestitch.dropout.default, (x, p, draw_key(node))
