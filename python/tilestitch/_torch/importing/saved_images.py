"""Hands the images that a forward pass saves to the backward pass with their channels last.

Both passes compute convolutions that way, and PyTorch's own layout would cost two transpositions
for each saved image. Nobody else sees these tensors.
"""

from typing import Any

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


def _permuted_copy(x: Node, order: list[int]) -> Node:
    """Adds the nodes of ``x.permute(order).contiguous()``, with their examples."""
    place = x.next
    while place.op == "placeholder":
        place = place.next
    example = x.meta["val"]
    with x.graph.inserting_before(place), example.fake_mode:
        view = x.graph.call_function(aten.permute.default, (x, order))
        view.meta["val"] = example.permute(order)
        dense: dict[str, Any] = {"memory_format": torch.contiguous_format}
        copy = x.graph.call_function(aten.clone.default, (view,), dense)
        copy.meta["val"] = view.meta["val"].clone(**dense)
    return copy


def _is_plain(saved: Node) -> bool:
    example = saved.meta["val"]
    has_own_slot = saved.meta.get("saved_tensor_with_no_vc_check")
    return not has_own_slot and not example._is_view() and is_contiguous_or_false(example)


def save_channels_last(forward: GraphModule, backward: GraphModule, visible: int) -> None:
    """The first ``visible`` results of the forward pass are not only saved."""
    if len(forward.graph.find_nodes(op="call_function", target=aten.convolution.default)) < 2:
        return  # One convolution by itself may keep its channels first.
    images = _find_images(forward)
    output: Any = forward.graph.output_node()
    results: list[Node] = list(output.args[0])
    arguments = {it.name: it for it in backward.graph.find_nodes(op="placeholder")}
    for i, saved in enumerate(results[visible:], visible):
        is_private = saved in images and saved.name in arguments and results.count(saved) == 1
        if not is_private or not _is_plain(saved):
            continue
        rank = saved.meta["val"].dim()
        results[i] = _permuted_copy(saved, [0, *range(2, rank), 1])

        argument = arguments[saved.name]
        readers = list(argument.users)
        argument.meta["val"] = results[i].meta["val"]
        # PyTorch's own operators get the old strides. A compiled one reads the image where it lies.
        restored = _permuted_copy(argument, [0, rank - 1, *range(1, rank - 1)])
        for reader in readers:
            reader.replace_input_with(argument, restored)
    output.args = (tuple(results),)
    forward.recompile()
    backward.recompile()
