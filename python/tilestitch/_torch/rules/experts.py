"""What mixtures of experts count their rows with, and multiply them by."""

import math

import torch

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.common.values import apply
from tilestitch._torch.rules.registry import Call, Extent, SymbolicArgumentError, as_size, rule

aten = torch.ops.aten

#: What transformers calls in the place of ``_grouped_mm``, unless the weights are bfloat16.
GROUPED_FALLBACK = "transformers.grouped_mm_fallback"


@rule(aten._grouped_mm.default, f"{GROUPED_FALLBACK}.default")
def _grouped_matmul(
    call: Call,
    x: Value,
    matrices: Value,
    offs: Value | None = None,
    bias: Value | None = None,
    out_dtype: torch.dtype | None = None,
) -> Value:
    del out_dtype  # PyTorch allows only that of the operands.
    if matrices.rank != 3 or bias is not None:
        raise CannotLowerError("only groups of rows, without a bias, are lowered")
    if offs is None:
        return _core.matmul(x, matrices)
    rows, experts = (call.graph.typical(it.shape[0]) for it in (x, matrices))
    if not call.examples[0].is_cpu and rows > 2 * experts:
        raise CannotLowerError("on a GPU, our kernel would read an expert again for each row")
    return _core.grouped_matmul(x, matrices, offs)


@rule(aten.histc.default)
def _histogram(call: Call, x: Value, bins: Extent = 100, min: float = 0, max: float = 0) -> Value:
    """It finds each bin by the same steps as PyTorch, so that they round alike."""
    if call.examples[0].dtype in (torch.float16, torch.bfloat16):
        raise CannotLowerError("PyTorch's counts in 16 bits depend on its threads")
    if not (isinstance(min, int | float) and isinstance(max, int | float)):
        raise SymbolicArgumentError("its range must be constant")
    if not -math.inf < min < max < math.inf:
        raise CannotLowerError("its range must be given, and finite")
    dtype = call.dtype if call.examples[0].is_floating_point() else DType.i64
    x = call.operand(_core.reshape(x, [Size(-1)]), dtype)
    low, high, count = (call.operand(it, dtype) for it in (min, max, bins))
    is_inside = apply(Op.le, low, x) & apply(Op.le, x, high)
    scaled = apply(Op.div, (_core.where(is_inside, x, low) - low) * count, high - low)
    last = call.operand(as_size(bins) - Size(1), DType.i64)
    places = apply(Op.min, call.operand(scaled, DType.i64), last)
    blank = _core.expand(call.operand(0, DType.i64), [as_size(bins)])
    ones = call.operand(is_inside, DType.i64)
    return call.operand(_core.index_put(blank, [places], ones, Op.add, False))
