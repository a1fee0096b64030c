"""The operators behind ``scaled_dot_product_attention``: one for a CPU and three for CUDA.

Each has a backward operator. They differ in the order of their arguments, and in the shape of the
log-sum-exp, so the rules take arguments by their names.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.common.dtypes import math_type
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.common.values import apply, less, padded, where
from tilestitch._torch.rules.registry import Call, rule

aten = torch.ops.aten

_FLASH = aten._scaled_dot_product_flash_attention.default
_EFFICIENT = aten._scaled_dot_product_efficient_attention.default
#: The backward operator of each.
ON_CUDA: dict[Any, OpOverload] = {
    _FLASH: aten._scaled_dot_product_flash_attention_backward.default,
    _EFFICIENT: aten._scaled_dot_product_efficient_attention_backward.default,
    aten._scaled_dot_product_cudnn_attention.default: (
        aten._scaled_dot_product_cudnn_attention_backward.default
    ),
}
BACKWARD_OF = ON_CUDA | {
    aten._scaled_dot_product_flash_attention_for_cpu.default: (
        aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    )
}
_SYNONYMS = {"attn_mask": "attn_bias", "grad_out_": "grad_out"}


def by_name(op: OpOverload, args: Any, kwargs: Any) -> dict[str, Any]:
    defaults = {it.name: it.default_value for it in op._schema.arguments}
    given = defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs)
    return {"attn_bias": None} | {_SYNONYMS.get(name, name): it for name, it in given.items()}


def arguments_of(node: Node) -> dict[str, Any]:
    assert isinstance(node.target, OpOverload)
    return by_name(node.target, node.args, node.kwargs)


def dropout_gains(key: Value, shape: list[Size], p: float) -> Callable[[], Value]:
    """The factors of scores of that shape, which each pass makes anew from the key.

    Threefry for each score would take several times as long as its products. So it draws a word
    for each query and each key, and a score only hashes its two.
    """
    *batch, queries, keys = shape
    words = _core.cast(_core.random_bits(key, [*batch, queries + keys]), DType.i32)
    rows = _core.reshape(_core.narrow(words, -1, 0, queries, 1), [*batch, queries, Size(1)])
    columns = _core.reshape(_core.narrow(words, -1, queries, keys, 1), [*batch, Size(1), keys])

    def gains() -> Value:
        bits = apply(Op.bit_xor, rows, columns) * 0x7FEB352D
        bits = apply(Op.bit_xor, bits, apply(Op.shift_right, bits, 16) & 0xFFFF) * 0x31848BAB
        is_dropped = less(bits, min(round(p * 2**32), 2**32 - 1) - 2**31)
        return where(is_dropped, 0, key.graph.literal(0.0 if p == 1 else 1 / (1 - p), DType.f32))

    return gains


@dataclass
class _Ruled:
    attention: _core.RuledAttention
    #: A kernel's scale is a constant, so one that follows a symbol goes into the queries.
    of_width: Value | None


def _ruled(call: Call, given: dict[str, Any], dropout_key: Value | None) -> _Ruled:
    query, key, value, scale = (given[it] for it in ("query", "key", "value", "scale"))
    of_width = None
    if scale is None and not isinstance(arguments_of(call.node)["query"].meta["val"].size(-1), int):
        of_width = _core.rsqrt(call.operand(query.shape[-1], math_type(query.dtype)))
        query, key, value = map(_core.widen, (query, key, value))
        query, scale = query * of_width, 1.0
    attention = _core.as_ruled(query, key, value, given["attn_bias"], given["is_causal"], scale)
    if dropout_key is not None:
        scores = [*query.shape[:-1], key.shape[-2]]
        attention.gain = dropout_gains(dropout_key, scores, given["dropout_p"])
    return _Ruled(attention, of_width)


def _check(op: OpOverload, given: dict[str, Any]) -> None:
    if not 0 <= given["dropout_p"] <= 1:
        raise CannotLowerError("its dropout is not between 0 and 1")
    if given["dropout_p"] != 0 and op not in (*ON_CUDA, *ON_CUDA.values()):
        raise CannotLowerError("PyTorch's own kernel has no dropout")
    is_square = given["query"].shape[-2].same_as(given["key"].shape[-2])
    if op in (_FLASH, ON_CUDA[_FLASH]) and given["is_causal"] and not is_square:
        raise CannotLowerError("its causal mask ends at the last key")


def lower_forward(
    op: OpOverload, call: Call, dropout_key: Value | None, *args: Any, **kwargs: Any
) -> list[Value | None]:
    """Without a key, dropout draws one."""
    given = by_name(op, args, kwargs)
    _check(op, given)
    others = list(enumerate(call.examples))[2:]
    if any(isinstance(it, torch.Tensor) and call.uses(i) for i, it in others):
        raise CannotLowerError("something reads the seeds of its dropout, or its debug mask")
    plain = [given[it] for it in ("query", "key", "value", "attn_bias", "is_causal", "scale")]
    if given["dropout_p"] != 0:
        key = call.context.random_key() if dropout_key is None else dropout_key
        output, lse = _core.flex_attention(_ruled(call, given, key).attention, call.uses(1))
    elif call.uses(1):
        output, lse = _core.attention_with_lse(*plain)
    else:
        output, lse = _core.attention(*plain), None
    if lse is not None:
        shape = call.shape_of(call.examples[1])
        if op is _EFFICIENT:  # It pads to a multiple of 32 queries.
            lse = padded(lse, -1, 0, shape[-1] - lse.shape[-1], math.inf)
        lse = _core.reshape(lse, [*lse.shape, *shape[lse.rank :]])
    return [call.operand(output), lse, *(None for _ in others)]


def lower_backward(
    op: OpOverload, call: Call, dropout_key: Value | None, *args: Any, **kwargs: Any
) -> list[Value | None]:
    given = by_name(op, args, kwargs)
    _check(op, given)
    if given["dropout_p"] != 0 and dropout_key is None:
        raise CannotLowerError("it must repeat the dropout of PyTorch's forward kernel")
    ruled = _ruled(call, given, dropout_key)
    cotangent = given["grad_out"] if ruled.of_width is None else _core.widen(given["grad_out"])
    lse = given["logsumexp"]
    if op is ON_CUDA[_EFFICIENT]:
        lse = _core.narrow(lse, -1, 0, cotangent.shape[-2], 1)
    attended = _core.Attended(given["out"], lse, cotangent, None)
    of_query, *others = _core.attention_gradients(ruled.attention, attended)
    gradients = [of_query if ruled.of_width is None else of_query * ruled.of_width, *others]
    pairs = zip(gradients, call.examples, strict=False)  # Only one operator has that of the bias.
    return [None if example is None else call.operand(it) for it, example in pairs]


def _add_rule(op: OpOverload, lower: Callable[..., list[Value | None]]) -> None:
    rule(op)(lambda call, *args, **kwargs: lower(op, call, None, *args, **kwargs))


for _forward, _backward in BACKWARD_OF.items():
    _add_rule(_forward, lower_forward)
    _add_rule(_backward, lower_backward)
