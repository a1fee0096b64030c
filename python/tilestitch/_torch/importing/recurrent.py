"""Has RNN, GRU and LSTM traced as loops, where PyTorch would unroll them.

Dynamo expands them before it calls a back end, and would already fix their length. So PyTorch's
expansions are wrapped for good, and stay in use for every trace that is not for Tilestitch.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch.nn import functional

from tilestitch._torch.common.dynamo import is_tracing_for_us
from tilestitch._torch.rules.recurrent import recur

_is_asked_for = ContextVar("is_asked_for", default=False)


@contextlib.contextmanager
def recurrences_as_loops() -> Iterator[None]:
    token = _is_asked_for.set(True)
    try:
        yield
    finally:
        _is_asked_for.reset(token)


def _direction(
    cell: str,
    x: Tensor,
    states: list[Tensor],
    parameters: list[Tensor],
    *,
    has_biases: bool,
    is_reversed: bool,
) -> list[Tensor]:
    """Returns the sequence and the last states."""
    of_input, of_state, *rest = parameters
    input_bias, bias = rest[:2] if has_biases else (None, None)
    projection = rest[-1] if len(rest) % 2 else None
    given = functional.linear(x, of_input, input_bias)

    # Autocast may have lowered the dtype. In PyTorch that spreads to a state that a product makes,
    # and with oneDNN to both of an LSTM's.
    weights = [None if it is None else it.to(given.dtype) for it in (of_state, bias, projection)]
    count = 0 if cell == "gru" else len(states) if projection is None else 1
    states = [it.to(given.dtype) for it in states[:count]] + states[count:]
    return list(recur(cell, is_reversed, given, *weights, states)[: 1 + len(states)])


def _layers(
    cell: str,
    x: Tensor,
    first: list[Tensor],
    parameters: list[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    trains: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> tuple[Tensor, ...]:
    ways = 2 if is_bidirectional else 1
    each = len(parameters) // (layers * ways)
    x = x.transpose(0, 1) if is_batch_first else x
    torch._check(x.shape[0] > 0, lambda: "Expected sequence length to be larger than 0 in RNN")
    last = []
    for layer in range(layers):
        if layer > 0 and trains and dropout > 0:
            x = torch.dropout(x, dropout, train=True)
        sequences = []
        for at in range(layer * ways, (layer + 1) * ways):
            own = [it[at] for it in first], parameters[at * each : (at + 1) * each]
            sequence, *states = _direction(
                cell, x, *own, has_biases=has_biases, is_reversed=at % ways == 1
            )
            sequences.append(sequence)
            last.append(states)
        x = torch.cat(sequences, 2) if is_bidirectional else sequences[0]
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.stack, zip(*last, strict=True))


def _expand(
    cell: str, original: Callable[..., Any], x: Tensor, hx: Any, parameters: Any, *options: Any
) -> Any:
    states = [hx] if isinstance(hx, Tensor) else list(hx)
    tensors = [x, *states, *parameters]
    # A GPU has cuDNN, and our loop would wait for it at each step.
    is_ours = all(it.is_cpu and it.is_floating_point() for it in tensors) and (
        len({it.dtype for it in tensors}) == 1 or torch.is_autocast_enabled("cpu")
    )
    if is_ours and (_is_asked_for.get() or is_tracing_for_us()):
        return _layers(cell, x, states, list(parameters), *options)
    return original(x, hx, parameters, *options)


def _wrap_expansions() -> None:
    for cell in ("rnn_tanh", "rnn_relu", "gru", "lstm"):
        op = getattr(torch.ops.aten, cell).input
        for key in (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd):
            op.py_kernels[key] = functools.partial(_expand, cell, op.py_kernels[key])
        op._dispatch_cache.clear()


_wrap_expansions()
