"""Weights and buffers that share memory, which PyTorch cannot decompose once one is written to."""

import copy
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from tilestitch._torch.common.aliasing import is_plain


def tensors_of(program: ExportedProgram) -> dict[str, Any]:
    return {**program.constants, **program.state_dict}


def _memory_of(tensor: Any) -> int | None:
    return tensor.untyped_storage().data_ptr() or None if is_plain(tensor) else None


def _is_same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.is_set_to(b) and (a.dtype, a.is_neg()) == (b.dtype, b.is_neg())


def untied(program: ExportedProgram) -> ExportedProgram:
    """A copy that reads each tensor by one name, and in which no two tensors share memory.

    Each later sharer is replaced by an uninitialised tensor, so read the data from the original.
    """
    result = copy.copy(program)
    result._graph_module = copy.copy(program.graph_module)
    result._graph_module.graph = copy.deepcopy(program.graph)
    result._state_dict, result._constants = dict(program.state_dict), dict(program.constants)
    tensors = tensors_of(program)
    sharers: dict[int, list[tuple[torch.Tensor, Node]]] = {}
    nodes = result.graph.find_nodes(op="placeholder")
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        tensor = tensors.get(str(spec.target))
        if tensor is None or (memory := _memory_of(tensor)) is None:
            continue
        earlier = sharers.setdefault(memory, [])
        if earlier:
            blank = torch.empty_like(tensor)
            if isinstance(tensor, torch.nn.Parameter):
                blank = torch.nn.Parameter(blank, tensor.requires_grad)
            table = result.state_dict if spec.target in result.state_dict else result.constants
            table[str(spec.target)] = blank
        for other, first in earlier:
            if _is_same(tensor, other):
                node.replace_all_uses_with(first, lambda user: user.op != "output")
                break
        earlier.append((tensor, node))
    result.graph_module.recompile()
    return result
