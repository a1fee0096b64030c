"""FlexAttention and its backward pass. Its functions become the rule of a kernel."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import guard_int

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.common.dtypes import math_type, our_dtype
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.rules.registry import Call, rule

#: The side of the one block that stands for no mask.
_NO_BLOCKS = 1 << 30


class _Function:
    """A score_mod, a mask_mod or a derivative. It takes scalars, and then what it captures."""

    def __init__(self, call: Call, module: GraphModule, captured: Sequence[Any]) -> None:
        placeholders = module.graph.find_nodes(op="placeholder")
        scalars = placeholders[: len(placeholders) - len(captured)]
        self._dtypes = [our_dtype(it.meta["val"].dtype) for it in scalars]
        stand_ins = [call.operand(0, it) for it in self._dtypes]
        body, results = call.context.body(call.node, module, [*stand_ins, *captured])
        self._graph = body.graph
        self._captured = [it for it in captured if isinstance(it, Value)]
        self._outputs: dict[int, int] = {}
        for position, result in enumerate(results if isinstance(results, Sequence) else [results]):
            if isinstance(result, Value):
                self._outputs[position] = len(self._outputs)
                body.graph.add_output(result)

    def _applied(
        self, apply: Callable[..., Value], result: int, arguments: Sequence[Value]
    ) -> Value:
        if result not in self._outputs:
            raise CannotLowerError("its score_mod or mask_mod does not give a tensor")
        varying = [
            _core.cast(it, math_type(dtype))
            for it, dtype in zip(arguments, self._dtypes, strict=True)
        ]
        return apply(self._graph, self._outputs[result], varying, self._captured)

    def at(self, *arguments: Value) -> Value:
        """The first result, for each score."""
        results = self._applied(_core.at_each_point, 0, arguments)
        return _core.reshape(results, results.shape[:4])

    def total(self, result: int, *arguments: Value) -> Value:
        return self._applied(_core.sum_over_points, result, arguments)


def _positions(scores: Value) -> list[Value]:
    """The batch, the head, the query and the key."""
    lines = [[n if i == axis else Size(1) for i, n in enumerate(scores.shape)] for axis in range(4)]
    return [scores.graph.iota(line, axis) for axis, line in enumerate(lines)]


def _listed(call: Call, counts: Value, columns: Value, shape: list[Size]) -> Value:
    """1 for each block that a row's list has. The lists may have more rows and columns."""
    places = [call.graph.iota(columns.shape, axis) for axis in range(4)]
    width = call.operand(shape[-1], DType.i64)
    counts = call.context.conformed(counts, columns.shape[:3])
    is_used = _core.elementwise(Op.lt, [places[3], _core.reshape(counts, [*counts.shape, Size(1)])])
    column = _core.elementwise(Op.min, [_core.cast(columns, DType.i64), width])
    nothing = _core.expand(call.operand(0, DType.i32), [*columns.shape[:3], shape[-1] + Size(1)])
    subscripts = [*places[:3], _core.where(is_used, column, width)]
    marked = _core.index_put(nothing, subscripts, call.operand(1, DType.i32), None, False)
    picks = [call.graph.iota(shape, axis) for axis in range(4)]
    shared = [i for i in (0, 1) if not columns.shape[i].same_as(shape[i])]
    for axis in shared:
        picks[axis] = _core.remainder(picks[axis], call.operand(columns.shape[axis], DType.i64))
    return _core.index(marked, picks, False)


def _side(call: Call, given: Any) -> Size:
    """Of a block. ``dynamic=True`` gives it a symbol, but kernels do better with a constant."""
    side = given.meta["val"] if isinstance(given, Node) else given
    if isinstance(side, torch.SymInt) and call.context.symbols.can_specialise(side):
        side = guard_int(side)
    if (size := call.context.symbols.size(side)) is None:
        raise CannotLowerError("the size of its blocks is only known at run time")
    return size


def _blocks(call: Call, query: Value, key: Value, mask: Sequence[Any]) -> _core.BlockTable | None:
    counts, columns, full_counts, full_columns = mask[2:6]
    as_traced = next(it for it in call.node.args if isinstance(it, tuple | list))
    sides = [_side(call, it) for it in as_traced[-3:-1]]
    if all(it.same_as(Size(_NO_BLOCKS)) for it in sides):
        return None
    lengths = query.shape[-2], key.shape[-2]
    blocks = [(n + side - Size(1)) // side for n, side in zip(lengths, sides, strict=True)]
    shared = [Size(1)] * 2
    for lists in (it for it in (columns, full_columns) if it is not None):
        pairs = zip(shared, lists.shape, query.shape, strict=False)
        shared = [so_far if own.same_as(Size(1)) else wanted for so_far, own, wanted in pairs]
    states = _listed(call, counts, columns, [*shared, *blocks])
    if full_counts is not None:
        is_full = _listed(call, full_counts, full_columns, [*shared, *blocks])
        states = _core.elementwise(Op.max, [states, is_full + is_full])
    return _core.BlockTable(states, *sides)


def _unit_of_lse(options: dict[str, Any]) -> float:
    """The operator's log-sum-exp has the base 2, except for one of PyTorch's back ends."""
    return 1.0 if options.get("BACKEND") == "FLASH" else math.log(2)


@rule("flex_attention")
def _flex_attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    score_mod: GraphModule,
    mask: Sequence[Any],
    scale: float,
    options: dict[str, Any],
    for_scores: Sequence[Any] = (),
    for_mask: Sequence[Any] = (),
) -> list[Value | None]:
    if call.uses(2):
        raise CannotLowerError("it is asked for the highest scores")
    change, see = _Function(call, score_mod, for_scores), _Function(call, mask[-1], for_mask)

    def score_rule(scores: Value) -> _core.ScoreRule:
        positions = _positions(scores)
        return _core.ScoreRule(change.at(scores, *positions), see.at(*positions), None)

    blocks = _blocks(call, query, key, mask)
    attention = _core.RuledAttention(query, key, value, scale, score_rule, blocks)
    output, lse = _core.flex_attention(attention, call.uses(1))
    if lse is not None:
        lse = lse / call.operand(_unit_of_lse(options), lse.dtype)
        lse = _core.cast(lse, our_dtype(call.examples[1].dtype))
    return [call.operand(output), lse, None]


@rule("flex_attention_backward")
def _flex_attention_backward(call: Call, *arguments: Any) -> list[Any]:
    query, key, value, output, lse, of_output, of_lse, *rest = arguments
    score_mod, derivative, mask, scale, options, for_scores, for_mask = rest
    change, see = _Function(call, score_mod, for_scores), _Function(call, mask[-1], for_mask)
    pull_back = _Function(call, derivative, for_scores)
    seen: list[Value] = []

    def score_rule(scores: Value) -> _core.ScoreRule:
        seen[:] = scores, *_positions(scores)
        slope = pull_back.at(*seen, _core.expand(call.operand(1, scores.dtype), [Size(1)] * 4))
        return _core.ScoreRule(change.at(*seen), see.at(*seen[1:]), slope)

    blocks = _blocks(call, query, key, mask)
    attention = _core.RuledAttention(query, key, value, scale, score_rule, blocks)
    dtype = math_type(query.dtype)
    unit = call.operand(_unit_of_lse(options), dtype)
    if lse.dtype == dtype:
        lse = lse * unit
    else:  # PyTorch saves it in float32, which is too coarse for float64.
        _, lse = _core.flex_attention(attention, True)
        assert lse is not None
    if of_output is None:
        of_output = _core.expand(call.operand(0), output.shape)
    if of_lse is not None:
        of_lse = _core.cast(of_lse, dtype) / unit
    attended = _core.Attended(output, lse, call.context.conformed(of_output, output.shape), of_lse)
    *gradients, of_changed = _core.attention_gradients(attention, attended)
    of_captured = [
        _core.cast(pull_back.total(len(seen) + i, *seen, of_changed), our_dtype(example.dtype))
        if isinstance(example, torch.Tensor)
        else None
        for i, example in enumerate(call.examples[3])
    ]
    return [*gradients, of_captured]


@rule("flex_lib.zeros_and_scatter.default")
def _zeros_and_scatter(call: Call, _: list[Any], indices: list[Value], terms: Value) -> Value:
    """The derivative of a lookup in a captured tensor."""
    if not indices:
        return _core.reduce(Op.add, terms, list(range(terms.rank)), False)
    return _core.index_put(_core.expand(call.operand(0), call.shape), indices, terms, Op.add, True)
