"""Fourier transforms, and what else takes or gives complex numbers."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch

from tilestitch import _core
from tilestitch._core import DType, Op, Size, Value
from tilestitch._torch.common.complex import Complex
from tilestitch._torch.common.dtypes import our_dtype
from tilestitch._torch.common.fallbacks import CannotLowerError
from tilestitch._torch.common.values import apply, equal, like, picked, where, with_axis
from tilestitch._torch.rules.registry import Call, Extent, Operand, as_size, complex_rule, find_rule

aten = torch.ops.aten
prims = torch.ops.prims

Number = Complex | Operand | complex

#: Each of these runs its real rule on either part. With it are the positions of its arguments that
#: hold elements, where a real number has an imaginary part of zero.
_BY_PARTS: dict[Any, tuple[int, ...]] = {
    **dict.fromkeys(
        (
            *(aten.view.default, aten._unsafe_view, aten.squeeze, aten.unsqueeze, aten.alias),
            *(aten.detach, aten.expand, aten.permute, aten.t, aten.transpose.int, aten.flip),
            *(aten.repeat, aten.slice.Tensor, aten.select.int, aten.split.Tensor, aten.unfold),
            *(aten.split_with_sizes, aten.diagonal.default, aten.cat, aten.clone, aten.neg),
            *(aten.index.Tensor, aten._unsafe_index.Tensor, aten.index_select, aten.gather.default),
            *(aten.sum.default, aten.sum.dim_IntList, aten.mean.default, aten.mean.dim),
            aten.cumsum.default,
        ),
        (0,),
    ),
    **dict.fromkeys((aten.slice_scatter, aten.select_scatter, aten.copy.default), (0, 1)),
    **dict.fromkeys((aten.constant_pad_nd, aten.masked_fill, aten.index_put.default), (0, 2)),
    **dict.fromkeys((aten.zeros, aten.zeros_like, aten.new_zeros, aten.empty), ()),
    aten.where.self: (1, 2),
    aten.scalar_tensor: (0,),
    aten.full: (1,),
}


def _part(name: str, x: Any) -> Any:
    if isinstance(x, list | tuple):
        return [_part(name, it) for it in x]
    if isinstance(x, Value):
        return x if name == "real" else _core.expand(like(x, 0), x.shape)
    return getattr(x, name, x if name == "real" else 0)


def _by_parts(positions: tuple[int, ...], call: Call, *args: Any, **kwargs: Any) -> Any:
    if not call.examples[0].is_complex():
        raise CannotLowerError("it drops the imaginary part")

    def on(name: str) -> Any:
        given = [
            _part(name, it) if i in positions else it.real if isinstance(it, Complex) else it
            for i, it in enumerate(args)
        ]
        return find_rule(call.node.target)(call, given, kwargs)

    real, imag = on("real"), on("imag")
    return Complex(real, imag) if isinstance(real, Value) else [*map(Complex, real, imag)]


for _target, _positions in _BY_PARTS.items():
    complex_rule(_target)(functools.partial(_by_parts, _positions))


def _complex(call: Call, x: Number, dtype: DType | None = None) -> Complex:
    return Complex(*(call.operand(_part(name, x), dtype) for name in ("real", "imag")))


@complex_rule(aten._assert_tensor_metadata)
def _checked_while_tracing(*_: Any, **__: Any) -> None:
    return None


@complex_rule(aten._to_copy, prims.convert_element_type)
def _convert(call: Call, x: Number, *_: Any, **__: Any) -> Complex | Value:
    z = _complex(call, x)
    if call.examples[0].is_complex():
        return z
    return z.real | z.imag if call.dtype == DType.bool else z.real


@complex_rule(aten.view_as_real)
def _view_as_real(_: Call, z: Complex) -> Value:
    return z.stacked(-1)


@complex_rule(aten.view_as_complex)
def _view_as_complex(_: Call, parts: Value) -> Complex:
    return Complex.unstacked(parts, -1)


@complex_rule(aten.complex.default)
def _from_parts(call: Call, real: Value, imag: Value) -> Complex:
    return Complex(real, imag).map(lambda it: _core.expand(it, call.shape))


@complex_rule(aten.polar.default)
def _polar(_: Call, length: Value, angle: Value) -> Complex:
    return Complex(length * apply(Op.cos, angle), length * apply(Op.sin, angle))


@complex_rule(aten.exp.default)
def _exp(call: Call, z: Complex) -> Complex:
    # In two factors, since the length may overflow where a part does not.
    root = apply(Op.exp, z.real * 0.5)
    result = _polar(call, root, z.imag).map(lambda it: it * root)
    return Complex(result.real, where(equal(z.imag, 0), z.imag, result.imag))


@complex_rule(aten._conj, aten._conj_physical.default)
def _conjugate(call: Call, z: Number) -> Complex:
    return _complex(call, z).conjugate()


@complex_rule(aten.abs.default)
def _abs(_: Call, z: Complex) -> Value:
    return abs(z)


@complex_rule(aten.angle.default)
def _angle(_: Call, z: Complex) -> Value:
    return apply(Op.atan2, z.imag, z.real)


def _arithmetic(
    function: Callable[[Complex, Complex], Complex],
    call: Call,
    a: Number,
    b: Number,
    alpha: Number | None = None,
) -> Complex:
    right = _complex(call, b) if alpha is None else _complex(call, b) * _complex(call, alpha)
    return function(_complex(call, a), right)


complex_rule(aten.add)(functools.partial(_arithmetic, operator.add))
complex_rule(aten.sub)(functools.partial(_arithmetic, operator.sub))
complex_rule(aten.rsub)(lambda call, a, b, alpha=None: _arithmetic(operator.sub, call, b, a, alpha))
complex_rule(aten.mul)(functools.partial(_arithmetic, operator.mul))
complex_rule(aten.div.Tensor, aten.div.Scalar)(functools.partial(_arithmetic, operator.truediv))
complex_rule(aten.reciprocal)(lambda call, z: _arithmetic(operator.truediv, call, 1, z))


@complex_rule(aten.pow.Tensor_Scalar)
def _power(_: Call, z: Number, exponent: Number) -> Complex:
    if exponent not in (1, 2) or not isinstance(z, Complex):
        raise CannotLowerError("of a complex number's powers, only the square is lowered")
    return z * z if exponent == 2 else z


@complex_rule(aten.eq)
def _equal(call: Call, a: Number, b: Number) -> Value:
    x, y = (_complex(call, it, our_dtype(call.promoted_type().to_real())) for it in (a, b))
    return equal(x.real, y.real) & equal(x.imag, y.imag)


complex_rule(aten.ne)(lambda call, a, b: ~_equal(call, a, b))


@complex_rule(aten.mm.default, aten.bmm.default)
def _product(_: Call, a: Complex, b: Complex) -> Complex:
    return a.product(b, _core.matmul)


# --- Fourier transforms. Their operands have the parts along a new first axis. ---

#: A longer one has too many factors, each of which is a pass over memory.
_LONGEST_FAST = 2048


def _expect_gain(call: Call, shape: list[Size], axes: list[int]) -> None:
    lengths = [shape[it] for it in axes]
    is_short = all(it.same_as(min(call.graph.typical(it), _LONGEST_FAST)) for it in lengths)
    if call.context.may_fall_back and not is_short:
        raise CannotLowerError(
            f"PyTorch is faster for a length that is symbolic or over {_LONGEST_FAST}"
        )


def _transformed(x: Value, axes: list[int], is_inverse: bool) -> Value:
    for axis in axes:
        x = _core.fourier_transform(x, axis + 1, x.shape[axis + 1], is_inverse, False)
    return x


def _completed(half: Complex, axes: list[int], length: Size) -> Complex:
    """A real signal's other bins are the conjugates of their mirror images."""
    *others, last = axes

    def mirrored(x: Value) -> Value:
        x = _core.flip(_core.narrow(x, last, 1, length - x.shape[last], 1), [last])
        for axis in others:
            rest = _core.narrow(x, axis, 1, x.shape[axis] - 1, 1)
            x = _core.concat([_core.narrow(x, axis, 0, 1, 1), _core.flip(rest, [axis])], axis)
        return x

    pairs = (half.real, mirrored(half.real)), (half.imag, -mirrored(half.imag))
    return Complex(*(_core.concat(it, last) for it in pairs))


def _scaled(call: Call, x: Value, shape: list[Size], axes: list[int], norm: int) -> Value:
    """``norm`` says what to divide by: nothing, the root of the length, or the length."""
    length = like(x, _core.element_count([shape[axis] for axis in axes]))
    return call.operand(x * (1 / (apply(Op.sqrt, length) if norm == 1 else length)) if norm else x)


@complex_rule(aten._fft_r2c.default)
def _from_reals(call: Call, x: Value, axes: list[int], norm: int, is_one_sided: bool) -> Complex:
    _expect_gain(call, x.shape, axes)
    *others, last = axes
    parts = with_axis(_core.widen(x), 0)
    parts = _core.fourier_transform(parts, last + 1, x.shape[last], False, True)
    parts = _scaled(call, _transformed(parts, others, False), x.shape, axes, norm)
    half = Complex.unstacked(parts, 0)
    return half if is_one_sided else _completed(half, axes, x.shape[last])


@complex_rule(aten._fft_c2c.default)
def _transform(call: Call, z: Complex, axes: list[int], norm: int, is_forward: bool) -> Complex:
    _expect_gain(call, call.shape, axes)
    parts = _transformed(_core.widen(z.stacked(0)), axes, not is_forward)
    return Complex.unstacked(_scaled(call, parts, call.shape, axes, norm), 0)


@complex_rule(aten._fft_c2r.default)
def _to_reals(call: Call, z: Complex, axes: list[int], norm: int, length: Extent) -> Value:
    _expect_gain(call, call.shape, axes)
    *others, last = axes
    parts = _transformed(_core.widen(z.stacked(0)), others, True)
    parts = _core.fourier_transform(parts, last + 1, as_size(length), True, True)
    return _scaled(call, picked(parts, 0, 0), call.shape, axes, norm)
