"""The operators that stand for one direction of a recurrent layer, and for its backward pass.

``compiler/ops/recurrence.h`` describes their arguments.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilestitch import _core
from tilestitch._core import Value
from tilestitch._torch.common.dtypes import OURS
from tilestitch._torch.rules.registry import Call, rule

Tensors = list[Tensor]

_GATES = {"gru": 3, "lstm": 4}
_LAYER = (
    "str cell, bool is_reversed, Tensor given, Tensor weights, Tensor? bias, Tensor? projection, "
    "Tensor[] states"
)
_library = torch.library.Library("tilestitch", "FRAGMENT")
#: It returns the sequence, the last states and the tape.
_library.define(f"recur({_LAYER}) -> Tensor[]")
#: It takes cotangents for all but the tape, and returns a gradient for each tensor of the layer.
_library.define(f"recur_back({_LAYER}, Tensor[] tape, Tensor[] cotangents) -> Tensor[]")
recur = torch.ops.tilestitch.recur.default
_recur_back = torch.ops.tilestitch.recur_back.default


# --- Lowering ---


def _as_results(call: Call, values: Sequence[Value | None]) -> list[Value | None]:
    return [
        None if it is None else _core.cast(it, OURS[example.dtype])
        for it, example in itertools.zip_longest(values, call.examples)
    ]


@rule(recur)
def _lower(call: Call, *arguments: Any) -> list[Value | None]:
    *layer, states = arguments
    keeps_tape = any(map(call.uses, range(1 + len(states), len(call.examples))))
    found = _core.Recurrence(*layer).run(states, call.uses(0), keeps_tape)
    return _as_results(call, [found.sequence, *found.states, *found.tape])


@rule(_recur_back)
def _lower_back(call: Call, *arguments: Any) -> list[Value | None]:
    *layer, _, tape, (of_sequence, *of_states) = arguments
    return _as_results(call, _core.Recurrence(*layer).run_back(tape, of_sequence, of_states))


# --- Tracing ---


def _computed_in(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _examples(*arguments: Any) -> Tensors:
    cell, _, given, *_, states = arguments
    steps = given.shape[:2]
    sequence = states[0].new_empty(*steps, states[0].shape[-1])
    gates = [states[-1]] * _GATES.get(cell, 1)
    tape = [it.new_empty(*steps, it.shape[-1], dtype=_computed_in(it)) for it in (*states, *gates)]
    return [sequence, *(it.new_empty(it.shape) for it in states), *tape]


def _examples_back(*arguments: Any) -> Tensors:
    _, _, *tensors, states, _, _ = arguments
    return [it.new_empty(it.shape) for it in (*tensors, *states) if it is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
    ctx.cell, ctx.is_reversed, *tensors, states = inputs
    ctx.states = len(states)
    ctx.save_for_backward(*tensors, *states, *output[1 + ctx.states :])


def _backward(ctx: Any, cotangents: Tensors) -> tuple[Any, ...]:
    given, weights, bias, projection, *rest = ctx.saved_tensors
    tensors = given, weights, bias, projection
    states, tape = rest[: ctx.states], rest[ctx.states :]
    wanted = cotangents[: 1 + ctx.states]
    found = iter(_recur_back(ctx.cell, ctx.is_reversed, *tensors, states, tape, wanted))
    return None, None, *[None if it is None else next(found) for it in tensors], list(found)


torch.library.register_fake(recur, _examples, lib=_library)
torch.library.register_fake(_recur_back, _examples_back, lib=_library)
torch.library.register_autograd(recur, _backward, setup_context=_save, lib=_library)


# --- In PyTorch, for a call that is left to it ---


def _advance(cell: str, given: Tensor, recalled: Tensor, old: Tensors) -> Tensors:
    sums = given + recalled
    if cell == "lstm":
        taken, kept, candidate, shown = sums.chunk(4, 1)
        memory = kept.sigmoid() * old[1] + taken.sigmoid() * candidate.tanh()
        return [shown.sigmoid() * memory.tanh(), memory]
    if cell == "gru":
        reset, update, _ = sums.sigmoid().chunk(3, 1)
        candidate = (given.chunk(3, 1)[2] + reset * recalled.chunk(3, 1)[2]).tanh()
        return [candidate.lerp(old[0], update)]
    return [sums.tanh() if cell == "rnn_tanh" else sums.relu()]


def _step_by_step(*arguments: Any) -> Tensors:
    cell, is_reversed, *tensors, first = arguments
    wide: list[Any] = [None if it is None else it.to(_computed_in(it)) for it in (*tensors, *first)]
    given, weights, bias, projection, *states = wide
    order = slice(None, None, -1 if is_reversed else 1)
    rows = []
    with torch.autocast("cpu", enabled=False):
        for step in given.unbind()[order]:
            products = functional.linear(states[0], weights)
            recalled = products if bias is None else products + bias
            old, states = states, _advance(cell, step, recalled, states)
            if projection is not None:
                states[0] = functional.linear(states[0], projection)
            rows.append((states[0], *old, *products.chunk(_GATES.get(cell, 1), 1)))
    sequence, *tape = map(torch.stack, zip(*rows[order], strict=True))
    pairs = zip([sequence, *states, *tape], _examples(*arguments), strict=True)
    return [it.to(example.dtype).contiguous() for it, example in pairs]


def _step_back(cell: str, is_reversed: bool, *arguments: Any) -> Tensors:
    *tensors, states, _, cotangents = arguments

    def forward(*present: Tensor) -> Tensors:
        rest = iter(present)
        layer = [None if it is None else next(rest) for it in tensors]
        return _step_by_step(cell, is_reversed, *layer, list(rest))[: len(cotangents)]

    present = [it for it in (*tensors, *states) if it is not None]
    pull_back = torch.func.vjp(forward, *present)[1]
    return [it.clone(memory_format=torch.contiguous_format) for it in pull_back(cotangents)]


_library.impl("recur", _step_by_step, "CPU")
_library.impl("recur_back", _step_back, "CPU")
