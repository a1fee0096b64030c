"""The operators that PyTorch breaks down before we see them."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._prims_common import suggest_memory_format

from tilestitch._torch.importing.corrections import corrected
from tilestitch._torch.importing.resampling import sample_grid
from tilestitch._torch.rules import has_rule

aten = torch.ops.aten

#: Beyond the core set.
_MORE = """_addmm_activation _batch_norm_no_update _batch_norm_with_update_functional
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training batch_norm_backward cauchy col2im
    cudnn_batch_norm cudnn_batch_norm_backward _fused_rms_norm _fused_rms_norm_backward
    dist elu embedding_dense_backward exponential geometric grid_sampler_2d isinf
    leaky_relu log_normal narrow_copy native_batch_norm native_group_norm native_group_norm_backward
    native_layer_norm_backward permute_copy
    tril_indices triu_indices unbind_copy upsample_bicubic2d upsample_bilinear2d upsample_nearest2d
    upsample_trilinear3d view_copy"""

#: The operators that optimisers apply to lists of tensors.
_FOR_EACH = """abs add addcdiv addcmul clamp_max clamp_min copy div exp lerp log mul neg pow
    reciprocal rsqrt sigmoid sign sqrt sub tanh zero"""


def _for_each(op: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> list[torch.Tensor]:
    count = next(len(it) for it in args if isinstance(it, list | tuple))
    columns = [it if isinstance(it, list | tuple) else [it] * count for it in args]
    return [op(*row, **kwargs) for row in zip(*columns, strict=True)]


def _scaled_by_last(op: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda x, a, b, value=1: op(x, a, b, value=value)


def _list_operators() -> dict[Any, Callable[..., Any]]:
    ops = {name: getattr(aten, name) for name in _FOR_EACH.split()}
    ops |= {name: _scaled_by_last(ops[name]) for name in ("addcdiv", "addcmul")}
    ops |= {"maximum": aten.clamp_min, "minimum": aten.clamp_max}
    ops["norm"] = lambda x, order=2, dtype=None: aten.linalg_vector_norm(x, order, dtype=dtype)
    table: dict[Any, Callable[..., Any]] = {}
    for name, op in ops.items():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in (getattr(packet, it) for it in packet.overloads()):
            # These take their scalars from the elements of one tensor.
            is_odd = name.startswith("addc") and overload._overloadname == "Tensor"
            if not overload._schema.is_mutable and not is_odd:
                table[overload] = functools.partial(_for_each, op)
    return table


def _norm(expand: Callable[..., Any], x: torch.Tensor, *args: Any) -> Any:
    """Leaves a batch or group norm whole, for its rule, unless the decomposition serves better.

    In training, the backward pass can recompute the parts where it would have to save the whole.
    And PyTorch predicts the strides of the whole correctly only for an input that is dense.
    """
    if torch.is_grad_enabled() or x.contiguous(memory_format=suggest_memory_format(x)) is not x:
        return expand(x, *args)
    return NotImplemented


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Operators with a rule stay whole: C++ expands them much faster than Python traces them."""
    more = get_decompositions([getattr(aten, name) for name in _MORE.split()])
    table = corrected({**core_aten_decompositions(), **more, **_list_operators()})
    table[aten.grid_sampler_3d.default] = sample_grid
    norms = aten._native_batch_norm_legit_no_training.default, aten.native_group_norm.default
    kept = {op: expand for op, expand in table.items() if not has_rule(op)}
    return kept | {op: functools.partial(_norm, table[op]) for op in norms}
