"""Whether a contender gives eager PyTorch's answer."""

import math

import torch
from torch import Tensor

from racing.terms import Check
from racing.workload import Function, Tensors, Workload, cast

_TOLERANCES = {
    "float32": 2e-4,
    "tf32": 1e-2,
    "float16": 3e-3,
    "bfloat16": 2e-2,
    "high": 2e-4,
    "bf16": 4e-2,
    "int8": 0.1,
    "int4": 0.6,
}
#: Rounding errors grow with a model's depth, so half precision is also measured by eager's own.
_TIMES_EAGERS_ERROR = 3


def _error(found: Tensor, right: Tensor) -> float:
    """The norm shows a small bias, and the largest element a few wrong ones among millions."""
    if found.shape != right.shape:
        return math.inf
    right = right.float()
    gap = found.float() - right
    shares = [
        float(torch.linalg.vector_norm(gap, order))
        / max(float(torch.linalg.vector_norm(right, order)), 1e-30)
        for order in (2, math.inf)
    ]
    return max(shares) if all(map(math.isfinite, shares)) else math.inf


def _worst(found: Tensors, right: Tensors) -> float:
    return max(_error(*pair) for pair in zip(found, right, strict=True))


def check(work: Workload, function: Function, inputs: Tensors, precision: str) -> Check:
    # The contender goes first, or eager would update the model's state for it.
    found = tuple(it.clone() for it in work.call(function, inputs))
    right = eager = work.call(work.module, inputs)
    allowed = _TOLERANCES[precision]
    if precision in ("float16", "bfloat16"):
        wide = work.in_float32()
        right = wide.call(wide.module, cast(inputs, torch.float32))
        eagers_error = _worst(eager, right)
        if math.isinf(eagers_error):
            raise ArithmeticError(f"eager overflows in {precision}, so nothing can be checked")
        allowed = max(allowed, _TIMES_EAGERS_ERROR * eagers_error)
    same_dtypes = [it.dtype for it in found] == [it.dtype for it in eager]
    error = _worst(found, right) if same_dtypes else math.inf
    return Check(error, allowed, sum(it.nbytes for it in (*inputs, *eager)))
