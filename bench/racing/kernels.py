"""Workloads that a compiler should turn into one kernel, or very few."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from racing.transformers import rotate
from racing.workload import Function, Tensors, Workload, normal, randomized


class _Formula(nn.Module):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


def _workload(function: Function, draw: Callable[[], Tensors]) -> Workload:
    return Workload(_Formula(function).eval(), draw)


def bias_gelu(rows: int, width: int) -> Workload:
    return _workload(lambda x, bias: F.gelu(x + bias), normal((rows, width), (width,)))


def swiglu(rows: int, width: int) -> Workload:
    return _workload(lambda gate, up: up * F.silu(gate), normal((rows, width), (rows, width)))


def rope(batch: int, heads: int, tokens: int, width: int) -> Workload:
    table = (tokens, width // 2)
    return _workload(rotate, normal((batch, heads, tokens, width), table, table))


def softmax(rows: int, width: int) -> Workload:
    return _workload(lambda x: torch.softmax(x, 1), normal((rows, width)))


def layernorm(rows: int, width: int) -> Workload:
    return _workload(
        lambda x, gain, bias: F.layer_norm(x, gain.shape, gain, bias),
        normal((rows, width), (width,), (width,)),
    )


def residual_rmsnorm(rows: int, width: int) -> Workload:
    return _workload(
        lambda x, skip, gain: F.rms_norm(x + skip, gain.shape, gain, 1e-5),
        normal((rows, width), (rows, width), (width,)),
    )


def column_sum(rows: int, width: int) -> Workload:
    return _workload(lambda x: x.sum(0), normal((rows, width)))


def transpose_add(rows: int, width: int) -> Workload:
    return _workload(lambda a, b: a + b.T, normal((rows, width), (width, rows)))


def cross_entropy(rows: int, classes: int) -> Workload:
    return _workload(
        lambda logits, labels: F.cross_entropy(logits, labels, reduction="none"),
        lambda: (4 * torch.randn(rows, classes), torch.randint(classes, (rows,))),
    )


def matmul(rows: int, columns: int, depth: int) -> Workload:
    return _workload(lambda a, b: a @ b, normal((rows, depth), (depth, columns)))


def linear_gelu(rows: int, columns: int, depth: int) -> Workload:
    layer = nn.Sequential(nn.Linear(depth, columns), nn.GELU())
    return Workload(randomized(layer), normal((rows, depth)))


def attention(batch: int, heads: int, tokens: int, width: int) -> Workload:
    return _workload(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        normal(*3 * [(batch, heads, tokens, width)]),
    )


def decode_attention(batch: int, heads: int, kv_heads: int, tokens: int, width: int) -> Workload:
    cache = (batch, kv_heads, tokens, width)
    return _workload(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, enable_gqa=True),
        normal((batch, heads, 1, width), cache, cache),
    )


def conv_bn_relu(batch: int, channels: int, side: int) -> Workload:
    layer = nn.Sequential(
        nn.Conv2d(channels, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels), nn.ReLU()
    )
    return Workload(randomized(layer), normal((batch, channels, side, side)))
