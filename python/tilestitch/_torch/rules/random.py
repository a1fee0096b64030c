"""Random numbers. They have eager's distributions, but are not eager's numbers."""

import math
from typing import Any

import torch

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.common.dtypes import TORCH, math_type
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.common.values import apply, at_most, check_all, less, where
from tilestitch._torch.rules.registry import Call, Extent, Operand, as_size, rule

aten = torch.ops.aten


@rule(aten.rand, aten.rand_like)
def _rand(call: Call, *_: Any, **__: Any) -> Value:
    return _core.uniform(call.context.random_key(), call.shape, call.dtype)


@rule(aten.randn, aten.randn_like)
def _randn(call: Call, *_: Any, **__: Any) -> Value:
    return _core.normal(call.context.random_key(), call.shape, call.dtype)


@rule(aten.uniform)
def _uniform(call: Call, _: Value, low: Operand = 0, high: Operand = 1, **__: Any) -> Value:
    call.expect_at_most(low, high, "uniform: the range is empty")
    start, end = (call.operand(it, math_type(call.dtype)) for it in (low, high))
    drawn = call.operand(start + _core.widen(_rand(call)) * (end - start))
    # Rounding can reach the end, which is left out.
    return _core.where(apply(Op.eq, drawn, call.operand(end)), call.operand(start), drawn)


@rule(aten.normal)
def _normal(call: Call, mean: Operand, std: Operand = 1, *_: Any, **__: Any) -> Value:
    call.expect_at_most(0, std, "normal: a standard deviation is negative")
    wide = math_type(call.dtype)
    drawn = _core.normal(call.context.random_key(), call.shape, wide)
    return call.operand(drawn * call.operand(std, wide) + call.operand(mean, wide))


@rule(aten.normal_functional)
def _normal_like(call: Call, _: Value, mean: Operand = 0, std: Operand = 1, **__: Any) -> Value:
    return _normal(call, mean, std)


def _exact_range(dtype: torch.dtype) -> range:
    if dtype.is_floating_point:
        reach = int(2 / torch.finfo(dtype).eps)
        return range(-reach, reach + 1)
    return (
        range(2)
        if dtype == torch.bool
        else range(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1)
    )


def _integers(call: Call, *bounds: Operand) -> Value:
    low, high = bounds if len(bounds) == 2 else (0, *bounds)
    start, end = (call.operand(it, DType.i64) for it in (low, high))
    last = high - 1 if isinstance(high, int) else end - call.operand(1, DType.i64)
    # A remainder favours the low numbers by the range's share of 2**63.
    width = high - low if isinstance(low, int) and isinstance(high, int) else end - start
    exact = _exact_range(TORCH[call.dtype])
    pairs: tuple[tuple[Operand, Operand], ...] = (
        (exact[0], low),
        (low, last),
        (last, exact[-1]),
        (width, 2**48),
    )
    for pair in pairs:
        call.expect_at_most(*pair, "randint: the range is empty, or too wide for the dtype")
    return call.operand(_core.random_integers(call.context.random_key(), call.shape, start, end))


@rule(aten.randint)
def _randint(call: Call, *args: Any, **_: Any) -> Value:
    return _integers(call, *args[:-1])


@rule(aten.randint_like)
def _randint_like(call: Call, _: Value, *bounds: Operand, **__: Any) -> Value:
    return _integers(call, *bounds)


@rule(aten.randperm)
def _randperm(call: Call, *_: Any, **__: Any) -> Value:
    if call.dtype != DType.i64:
        raise CannotLowerError("only int64 is sure to hold the numbers")
    keys = _core.random_bits(call.context.random_key(), call.shape)
    return _core.sort_order(keys, 0, False, call.shape[0])


def _flags(call: Call, shape: list[Size], chance: Operand) -> Value:
    for low, high in ((0, chance), (chance, 1)):
        call.expect_at_most(low, high, "a probability is not between 0 and 1")
    tensor = chance if isinstance(chance, Value) else call.operand(chance, DType.f32)
    return _core.bernoulli(call.context.random_key(), shape, tensor)


@rule(aten.bernoulli)
def _bernoulli(call: Call, x: Value, p: Operand | None = None, **_: Any) -> Value:
    return call.operand(_flags(call, call.shape, x if p is None else p))


@rule(aten.native_dropout)
def _dropout(call: Call, x: Value, p: float, train: bool | None) -> tuple[Value, Value]:
    if train is False:
        return x, _core.expand(call.operand(1, DType.bool), x.shape)
    kept = _flags(call, x.shape, 1 - p)
    return _core.dropout(x, kept, p), kept


@rule("tilestitch.dropout.default")
def _dropout_by_key(call: Call, x: Value, p: float, key: Value) -> tuple[Value, Value]:
    kept = _core.bernoulli(key, x.shape, call.operand(1 - p, DType.f32))
    return _core.dropout(x, kept, p), kept


@rule(aten.multinomial.default)
def _multinomial(
    call: Call, weights: Value, count: Extent, replacement: bool = False, **_: Any
) -> Value:
    call.expect_at_most(1, count, "multinomial: it must draw at least one sample")
    check_all(
        at_most(0, weights) & less(weights, math.inf),
        "multinomial: a probability is infinite, NaN or negative",
    )
    has_chance = _core.reduce(Op.bit_or, less(0, weights), [-1], False)
    check_all(has_chance, "multinomial: the probabilities of a row are all zero")
    key = call.context.random_key()
    if replacement or count == 1:
        return _core.categorical(key, weights, as_size(count))
    call.expect_at_most(count, weights.shape[-1], "multinomial: there are too few to draw from")
    # The classes race, each for an exponential time at its own rate.
    times = -apply(Op.log, _core.uniform(key, weights.shape, math_type(weights.dtype)))
    speeds = where(less(0, weights), _core.widen(weights) / times, -1)
    return _core.sort_order(speeds, -1, True, as_size(count))
