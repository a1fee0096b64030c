"""PyTorch's dtypes and ours."""

import torch

from tilestitch._core import DType
from tilestitch._torch.common.fallbacks import CannotLowerError

OURS = {
    torch.bool: DType.bool,
    torch.uint8: DType.u8,
    torch.int8: DType.i8,
    torch.int16: DType.i16,
    torch.int32: DType.i32,
    torch.int64: DType.i64,
    torch.float16: DType.f16,
    torch.bfloat16: DType.bf16,
    torch.float32: DType.f32,
    torch.float64: DType.f64,
}
#: The dtypes that hold Python's numbers.
OF_SCALAR = {int: torch.int64, float: torch.float64, bool: torch.bool}
TORCH = {ours: theirs for theirs, ours in OURS.items()}


def our_dtype(dtype: torch.dtype) -> DType:
    if dtype not in OURS:
        raise CannotLowerError(f"{dtype} is not supported")
    return OURS[dtype]


def math_type(dtype: DType) -> DType:
    """The type that arithmetic on ``dtype`` is carried out in."""
    return DType.f32 if dtype in (DType.f16, DType.bf16) else dtype
