"""Replacements for the decompositions of PyTorch's that differ from its own CPU kernels.

``scripts/operators.py --decompositions`` finds those.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from unittest import mock

import torch
from torch import Tensor
from torch._decomp import decompositions as pytorchs
from torch._prims_common import get_computation_dtype, suggest_memory_format
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tilestitch._torch.importing.resampling import (
    interpolate_cubically,
    interpolate_linearly,
    nearest_places,
    sample_grid,
)

aten = torch.ops.aten

Decomposition = Callable[..., Any]
_Function = TypeVar("_Function", bound=Decomposition)

_MEAN = 1
#: Each takes PyTorch's decomposition, and then the operator's arguments.
_CORRECTIONS: dict[Any, Decomposition] = {}


def _corrects(*ops: Any) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        _CORRECTIONS.update(dict.fromkeys(ops, function))
        return function

    return register


def _replaces(*ops: Any) -> Callable[[_Function], _Function]:
    """The function computes 16-bit floats in float32, and has no use for PyTorch's version."""

    def register(function: _Function) -> _Function:
        def widened(_: Decomposition, *args: Any, **kwargs: Any) -> Tensor:
            wide = [_widen(it) if isinstance(it, Tensor) else it for it in args]
            result: Tensor = function(*wide, **kwargs)
            return result.to(args[0].dtype)

        _corrects(*ops)(widened)
        return function

    return register


def _widen(x: Tensor) -> Tensor:
    return x.to(get_computation_dtype(x.dtype))


def _on_cpu(correction: Decomposition, original: Decomposition) -> Decomposition:
    """A GPU's kernels have other habits, which PyTorch's decompositions mostly follow."""

    def decompose(first: Any, *args: Any, **kwargs: Any) -> Any:
        is_cpu = not isinstance(first, Tensor) or first.is_cpu
        chosen = functools.partial(correction, original) if is_cpu else original
        return chosen(first, *args, **kwargs)

    return decompose


def corrected(table: dict[Any, Decomposition]) -> dict[Any, Decomposition]:
    ours = {op: _on_cpu(it, table[op]) for op, it in _CORRECTIONS.items() if op in table}
    return table | ours


@contextlib.contextmanager
def correct_interpolation() -> Iterator[None]:
    """Tracing expands ``interpolate`` with these helpers before it looks at any table."""
    corrections: dict[str, Decomposition] = {
        "_upsample_linear": lambda _, *args: interpolate_linearly(*args),
        "upsample_bicubic2d_default": interpolate_cubically,
        "_upsample_nearest": _in_suggested_format,
        "_compute_upsample_nearest_indices": nearest_places,
    }
    ours = {name: _on_cpu(it, getattr(pytorchs, name)) for name, it in corrections.items()}
    with contextlib.ExitStack() as patches:
        for name, it in ours.items():
            patches.enter_context(mock.patch.object(pytorchs, name, it))
        yield


# --- Strides ---


def _laid_out_like(model: Tensor, x: Tensor) -> Tensor:
    pairs = zip(x.stride(), model.stride(), strict=True)
    if all(statically_known_true(mine == its) for mine, its in pairs):
        return x
    copy: Tensor = aten.copy(torch.empty_like(model, dtype=x.dtype), x)
    return copy


def _with_first(results: Any, change: Callable[[Tensor], Tensor]) -> Any:
    return change(results) if isinstance(results, Tensor) else (change(results[0]), *results[1:])


@_corrects(
    aten.channel_shuffle.default,
    aten.native_batch_norm.default,
    aten._native_batch_norm_legit.default,
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_no_training.default,
    aten._batch_norm_no_update.default,
)
def _in_suggested_format(original: Decomposition, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    order = suggest_memory_format(x)
    return _with_first(original(x, *args, **kwargs), lambda it: it.contiguous(memory_format=order))


@_corrects(
    aten._native_batch_norm_legit_functional.default,
    aten._batch_norm_with_update_functional.default,
)
def _updating_batch_norm(original: Decomposition, *args: Any) -> tuple[Tensor, ...]:
    *results, mean, variance = _in_suggested_format(original, *args)
    return *results, mean.to(args[3].dtype), variance.to(args[4].dtype)


@_corrects(aten.log_sigmoid_forward.default, aten.nll_loss2d_forward.default)
def _contiguous(original: Decomposition, *args: Any) -> Any:
    return tuple(it.contiguous() for it in original(*args))


@_corrects(
    aten.heaviside.default,
    aten.logaddexp.default,
    aten.logaddexp2.default,
    aten.special_xlog1py.default,
    aten.xlogy.Tensor,
)
def _laid_out_as_a_sum(original: Decomposition, a: Any, b: Any) -> Any:
    return _laid_out_like(torch.add(a, b), original(a, b))


@_corrects(aten.binary_cross_entropy.default)
def _laid_out_as_the_input(original: Decomposition, x: Tensor, *args: Any) -> Tensor:
    loss: Tensor = original(x, *args)
    return _laid_out_like(torch.empty_like(x), loss) if loss.dim() else loss


@_corrects(aten.view_copy.default)
def _view_copy(_: Decomposition, x: Tensor, size: list[int]) -> Tensor:
    return x.reshape(size).clone(memory_format=torch.contiguous_format)


# --- NaN, infinities and thresholds ---

_corrects(aten.grid_sampler_2d.default)(lambda _, *args: sample_grid(*args))


@_replaces(aten.elu_backward.default)
def _elu_backward(
    cotangent: Tensor, alpha: float, scale: float, input_scale: float, is_result: bool, x: Tensor
) -> Tensor:
    slope = x + alpha * scale if is_result else alpha * scale * (x * input_scale).exp()
    return torch.where(x > 0, cotangent * scale, cotangent * input_scale * slope)


@_replaces(aten.hardswish_backward.default)
def _hardswish_backward(cotangent: Tensor, x: Tensor) -> Tensor:
    return torch.where(x <= -3, 0, torch.where(x >= 3, cotangent, cotangent * (x / 3 + 0.5)))


@_replaces(aten.hardtanh_backward.default)
def _hardtanh_backward(cotangent: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    return torch.where((x > low) & (x < high), cotangent, 0)


@_corrects(aten.threshold_backward.default)
def _threshold_backward(original: Decomposition, cotangent: Tensor, x: Tensor, limit: float) -> Any:
    """Zero, which is ReLU's limit, is exact in every dtype."""
    return original(cotangent, x if statically_known_true(limit == 0) else _widen(x), limit)


@_corrects(aten.logit_backward.default)
def _logit_backward(
    original: Decomposition, cotangent: Tensor, x: Tensor, eps: float | None = None
) -> Any:
    """The bounds are rounded to the tensor's dtype."""
    if eps is None or eps < 0:
        return original(cotangent, x)
    low, wide = x.new_full((), eps), _widen(x)
    slope = (_widen(cotangent) / (wide * (1 - wide))).to(x.dtype)
    return torch.where((x >= low) & (x <= 1 - low), slope, 0)


@_replaces(aten.smooth_l1_loss_backward.default)
def _smooth_l1_loss_backward(
    cotangent: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float
) -> Tensor:
    error = x - target
    slope = torch.where(error <= -beta, -1, torch.where(error >= beta, 1, error / beta))
    return slope * (cotangent / x.numel() if reduction == _MEAN else cotangent)


@_replaces(aten.soft_margin_loss_backward.default)
def _soft_margin_loss_backward(
    cotangent: Tensor, x: Tensor, target: Tensor, reduction: int = _MEAN
) -> Tensor:
    odds = (-target * x).exp()
    slope = -target * odds / (odds + 1)
    return slope * (cotangent / x.numel() if reduction == _MEAN else cotangent)


@_corrects(aten._softmax_backward_data.default)
def _softmax_backward(
    _: Decomposition, cotangent: Tensor, y: Tensor, dim: int, dtype: torch.dtype
) -> Tensor:
    cotangent, y = _widen(cotangent), _widen(y)
    return (y * (cotangent - (cotangent * y).sum(dim, keepdim=True))).to(dtype).contiguous()


@_replaces(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def _nll_loss_backward(
    cotangent: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    total_weight: Tensor,
) -> Tensor:
    """Only each row's target gets a gradient, even from a cotangent that is not finite."""
    axis = min(x.dim() - 1, 1)
    target = target.unsqueeze(axis) if axis else target.reshape(-1)[:1]
    counts = target != ignored
    target = torch.where(counts, target, 0).long()
    slope = -(cotangent / total_weight if reduction == _MEAN else cotangent)
    slope = slope.unsqueeze(axis) if axis and slope.dim() else slope
    slope = slope if weight is None else slope * weight.reshape(-1)[target]
    return x.new_zeros(x.shape).scatter(axis, target, torch.where(counts, slope, 0))
