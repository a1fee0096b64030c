"""The operators that PyTorch breaks down before we see them."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from tilestitch._torch.rules import has_rule

aten = torch.ops.aten

#: Beyond the core set.
_MORE = [
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten._adaptive_avg_pool2d,
    aten._batch_norm_with_update_functional,
    aten.elu,
    aten.isinf,
    aten.leaky_relu,
    aten.native_group_norm,
    aten.permute_copy,
    aten.unbind_copy,
    aten.view_copy,
]


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Operators with a rule stay whole: C++ expands them much faster than Python traces them."""
    table = {**core_aten_decompositions(), **get_decompositions(_MORE)}
    return {op: expand for op, expand in table.items() if not has_rule(op)}
