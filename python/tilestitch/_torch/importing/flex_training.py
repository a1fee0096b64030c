"""Lets FlexAttention record gradients on a CPU, in functions that are compiled by Tilestitch.

PyTorch refuses that with a check in Python, which Dynamo runs before it calls any backend.
"""

import torch
from torch import Tensor
from torch.nn.attention import flex_attention

from tilestitch._torch.common.dynamo import is_tracing_for_us

_pytorchs_check = flex_attention._validate_device


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _traces_for_us() -> bool:
    return is_tracing_for_us()


def _check_device(query: Tensor, key: Tensor, value: Tensor) -> None:
    if not (query.is_cpu and torch.compiler.is_dynamo_compiling() and _traces_for_us()):
        _pytorchs_check(query, key, value)


def allow_flex_training() -> None:
    """Eager calls and other backends still get PyTorch's check."""
    flex_attention._validate_device = _check_device
