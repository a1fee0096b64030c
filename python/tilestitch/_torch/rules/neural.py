"""Matrix products, activations and normalisations."""

from typing import Any

import torch

from tilestitch import _core
from tilestitch._core import DType, Size, Value
from tilestitch._torch.common.dtypes import OURS, math_type
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.rules.registry import Call, Operand, rule

aten = torch.ops.aten


@rule(aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
def _matmul(_: Call, a: Value, b: Value) -> Value:
    return _core.matmul(a, b)


@rule(aten._int_mm.default)
def _integer_matmul(call: Call, a: Value, b: Value) -> Value:
    if not call.examples[0].is_cpu:
        raise CannotLowerError("a GPU has no engine for integers yet")
    return _core.matmul(_core.cast(a, call.dtype), _core.cast(b, call.dtype))


@rule(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def _add_matmul(
    call: Call, bias: Value, a: Value, b: Value, *, beta: Operand = 1, alpha: Operand = 1
) -> Value:
    def scaled(x: Value, factor: Operand) -> Value:
        return x if factor == 1 else x * call.operand(factor, math_type(call.dtype))

    product = scaled(_core.matmul(_core.widen(a), _core.widen(b)), alpha)
    if beta == 0:  # It hides NaN in the bias.
        return call.operand(product)
    total = product + scaled(_core.widen(bias), beta)
    if not isinstance(beta, int | float):
        total = _core.where(call.operand(beta, DType.bool), total, product)
    return call.operand(total)


@rule(aten.addbmm.default)
def _add_matmuls(call: Call, bias: Value, a: Value, b: Value, **scales: Operand) -> Value:
    """The batch joins the depth of one product."""
    (batch, rows, depth), columns = a.shape, b.shape[2]
    left = _core.reshape(_core.transpose(a, 0, 1), [rows, batch * depth])
    return _add_matmul(call, bias, left, _core.reshape(b, [batch * depth, columns]), **scales)


@rule(aten.gelu)
def _gelu(_: Call, x: Value, *, approximate: str = "none") -> Value:
    return _core.gelu(x, approximate == "tanh")


@rule(aten.softplus)
def _softplus(_: Call, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return _core.softplus(x, beta, threshold)


@rule(aten._softmax)
def _softmax(call: Call, x: Value, dim: int, _: bool) -> Value:
    return _core.softmax(call.operand(x), dim)


@rule(aten._log_softmax)
def _log_softmax(call: Call, x: Value, dim: int, _: bool) -> Value:
    return _core.log_softmax(call.operand(x), dim)


def _with_statistics(call: Call, norm: _core.Normalized) -> list[Value]:
    results = zip((norm.output, norm.mean, norm.inverse_deviation), call.examples, strict=True)
    return [_core.cast(value, OURS[example.dtype]) for value, example in results]


@rule(aten.native_layer_norm)
def _layer_norm(
    call: Call, x: Value, shape: list[Any], weight: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    return _with_statistics(call, _core.layer_norm(x, len(shape), weight, bias, eps))


@rule(aten.native_group_norm.default)
def _group_norm(
    call: Call, x: Value, weight: Value | None, bias: Value | None, *args: Any
) -> list[Value]:
    *_, groups, eps = args
    return _with_statistics(call, _core.group_norm(x, groups, weight, bias, eps))


@rule(aten._native_batch_norm_legit_no_training.default)
def _batch_norm(
    call: Call, x: Value, weight: Value | None, bias: Value | None, *args: Any
) -> list[Value]:
    mean, variance, _, eps = args
    results = _with_statistics(call, _core.batch_norm(x, mean, variance, weight, bias, eps))
    # On a CPU, PyTorch returns the statistics empty.
    empty = _core.expand(call.operand(0), [Size(0)])
    return [results[0], empty, empty] if call.examples[0].is_cpu else results
