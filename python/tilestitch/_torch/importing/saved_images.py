"""Hands the images that a forward pass saves to the backward pass with their channels last.

Both passes compute convolutions that way, and PyTorch's own layout would cost two transpositions
for each saved image. Nobody else sees these tensors.
"""

from collections.abc import Iterator

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import GraphModule, Node

aten = torch.ops.aten


def _examples(node: Node) -> list[torch.Tensor]:
    example = node.meta.get("val")
    listed = example if isinstance(example, list | tuple) else [example]
    return [it for it in listed if isinstance(it, torch.Tensor)]


def _find_images(forward: GraphModule) -> set[Node]:
    """The results of convolutions, and what has their axes because it is computed from them."""
    images: set[Node] = set()
    for node in forward.graph.nodes:
        sources = [it for it in node.all_input_nodes if it in images]
        if not _examples(node) or node.target in (aten.permute.default, aten.transpose.int):
            continue
        rank = _examples(node)[0].dim()
        if node.target is aten.convolution.default or any(
            _examples(it)[0].dim() == rank for it in sources
        ):
            images.add(node)
    return images


def _add(module: GraphModule, target: torch._ops.OpOverload, x: Node, *args: object) -> Node:
    """A node just after ``x``, with its example."""
    options = {"memory_format": torch.contiguous_format} if target is aten.clone.default else {}
    with module.graph.inserting_before(next(it for it in _after(x) if it.op != "placeholder")):
        node = module.graph.call_function(target, (x, *args), options)
    with x.meta["val"].fake_mode:
        node.meta["val"] = target(x.meta["val"], *args, **options)
    return node


def _after(node: Node) -> Iterator[Node]:
    while True:
        yield (node := node.next)


def save_channels_last(forward: GraphModule, backward: GraphModule, visible: int) -> None:
    """The first ``visible`` results of the forward pass are not only saved."""
    if len(forward.graph.find_nodes(op="call_function", target=aten.convolution.default)) < 2:
        return  # One convolution by itself keeps the layout that it is given.
    images = _find_images(forward)
    output = forward.graph.output_node()
    results = list(output.args[0])
    arguments = {it.name: it for it in backward.graph.find_nodes(op="placeholder")}
    for i, saved in enumerate(results[visible:], visible):
        if saved not in images or saved.name not in arguments or results.count(saved) > 1:
            continue
        example = saved.meta["val"]
        if example._is_view() or not is_contiguous_or_false(example):
            continue
        rank = example.dim()
        turned = _add(forward, aten.permute.default, saved, [0, *range(2, rank), 1])
        results[i] = _add(forward, aten.clone.default, turned)

        argument = arguments[saved.name]
        readers = list(argument.users)
        argument.meta["val"] = results[i].meta["val"]
        back = _add(backward, aten.permute.default, argument, [0, rank - 1, *range(1, rank - 1)])
        # To PyTorch's own operators it has its old strides. A compiled one reads it where it lies.
        restored = _add(backward, aten.clone.default, back)
        for reader in readers:
            reader.replace_input_with(argument, restored)
    output.args = (tuple(results),)
    forward.recompile()
    backward.recompile()
