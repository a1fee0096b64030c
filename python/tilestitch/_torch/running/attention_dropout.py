"""Twins of CUDA's attention operators, whose dropout is a function of a key that they take."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from tilestitch import _core
from tilestitch._core import DType, Graph, Type
from tilestitch._torch.common import host
from tilestitch._torch.importing.boundary import Translation
from tilestitch._torch.rules.attention import (
    ON_CUDA,
    by_name,
    dropout_gains,
    lower_backward,
    lower_forward,
)
from tilestitch._torch.rules.registry import rule
from tilestitch._torch.running.program import Program
from tilestitch._torch.symbolic.sources import Given, Source

_library = torch.library.Library("tilestitch", "FRAGMENT")


# --- In PyTorch, for a twin that is left to it. It holds all the scores. ---


@functools.cache
def _gains(p: float) -> Program:
    """From a key, for scores of the shape of its second argument."""
    graph = Graph()
    sources: dict[str, Source] = {f"size{i}": Given(1, "size", (i,)) for i in range(4)}
    shape = [graph.symbol(name, 16) for name in sources]
    graph.add_output(dropout_gains(graph.input(Type(DType.i64, []), [], False), shape, p)())
    translation = Translation(graph, sources, [*sources], [host.Argument(0)], [], host.Operand(0))
    return Program(translation, _core.Settings({}), None)


def _softmax(dropout_key: Tensor, given: dict[str, Any]) -> tuple[Tensor, Tensor, Tensor]:
    """The weights, their gains, and the log-sum-exp."""
    scores = given["query"] @ given["key"].mT * given["scale"]
    if given["attn_bias"] is not None:
        scores += given["attn_bias"]
    if given["is_causal"]:
        scores += scores.new_full(scores.shape[-2:], -math.inf).triu(1)
    lse = scores.logsumexp(-1, keepdim=True).nan_to_num(math.nan, math.inf, 0)
    gains = _gains(given["dropout_p"]).call([dropout_key.cpu(), scores]).to(scores.device)
    return (scores - lse).exp(), gains, lse


def _forward(dropout_key: Tensor, given: dict[str, Any], results: list[Any]) -> None:
    weights, gains, lse = _softmax(dropout_key, given)
    results[0].copy_(weights * gains @ given["value"])
    results[1].flatten(2)[..., : lse.size(2)] = lse.squeeze(-1)


def _backward(dropout_key: Tensor, given: dict[str, Any], results: list[Any]) -> None:
    weights, gains, _ = _softmax(dropout_key, given)
    of_weights = given["grad_out"] @ given["value"].mT * gains
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True))
    gradients = (
        of_scores @ given["key"] * given["scale"],
        of_scores.mT @ given["query"] * given["scale"],
        (weights * gains).mT @ given["grad_out"],
        of_scores,
    )
    for result, gradient in zip(results, gradients, strict=False):
        if result is not None:
            result.copy_(gradient.unflatten(1, (result.size(1), -1)).sum(2))


def _in_pytorch(
    op: OpOverload, fill: Callable[..., None], dropout_key: Tensor, *args: Any, **kwargs: Any
) -> tuple[Any, ...]:
    def moved(tensors: Any, device: Any) -> Any:
        return pytree.tree_map_only(
            Tensor,
            lambda it: torch.empty_strided(it.shape, it.stride(), dtype=it.dtype, device=device),
            tensors,
        )

    given = by_name(op, args, kwargs)
    query = given["query"]
    results = moved(op(*moved(args, "meta"), **kwargs), query.device)
    for name in given.keys() & {"query", "key", "value", "grad_out"}:
        given[name] = given[name].float().repeat_interleave(query.size(1) // given[name].size(1), 1)
    if given["scale"] is None:
        given["scale"] = query.size(-1) ** -0.5
    with torch.autocast(query.device.type, enabled=False):
        fill(dropout_key, given, results)
    return tuple(results)


# --- The twins ---


def _define_twin(op: OpOverload, lower: Callable[..., Any], fill: Callable[..., None]) -> Any:
    name, signature = str(op._schema).removeprefix("aten::_").split("(", 1)
    _library.define(f"{name}(Tensor dropout_key, {signature}")
    _library.impl(name, functools.partial(_in_pytorch, op, fill), "CompositeExplicitAutograd")
    twin = getattr(torch.ops.tilestitch, name).default
    torch.library.register_fake(twin, lambda _, *args, **kwargs: op(*args, **kwargs), lib=_library)
    rule(twin)(functools.partial(lower, op))
    return twin


TWINS = {op: _define_twin(op, lower_forward, _forward) for op in ON_CUDA} | {
    op: _define_twin(op, lower_backward, _backward) for op in ON_CUDA.values()
}
