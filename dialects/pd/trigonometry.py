"""Inverse trigonometric and hyperbolic functions, in forms that neither cancel nor overflow."""

import math
from collections.abc import Callable

from ...runtime.dtypes import DType
from .. import cinn
from ..cinn.derivatives import chain
from ..graph import Graph, Tensor
from .arithmetic import floating
from .registry import OPS, op, register

_LARGE = 2.0**28
"""Beside the square of this, 1 is lost even in f64."""


def _is_negative(g: Graph, x: Tensor) -> Tensor:
    """The sign bit, which -0 has too."""
    return g.emit(cinn.Bitcast, x, dtype=DType[f"i{x.dtype.bits}"]) < 0


def _signed_as(g: Graph, size: Tensor, x: Tensor) -> Tensor:
    return g.where(_is_negative(g, x), -size, size)


def _magnitude(g: Graph, x: Tensor) -> Tensor:
    """`abs(x)` with a slope of 1 at 0, so that an odd function of it has every derivative there."""
    return _signed_as(g, x, x)


def _function(formula: Callable[[Graph, Tensor], Tensor]) -> None:
    def rule(g: Graph, x: Tensor) -> Tensor:
        x = floating(x)
        return formula(g, x.widened()).cast(x.dtype)

    register(formula.__name__, rule)


def _with_slope(y: Tensor, x: Tensor, slope: Callable[[Tensor], Tensor]) -> Tensor:
    return y.graph.with_gradient(y, [x], lambda grad, _, x: [chain(grad, slope(x))])


def _cosine_of_asin(x: Tensor) -> Tensor:
    return ((1 - x) * (1 + x)).apply("sqrt")


@_function
def asin(g: Graph, x: Tensor) -> Tensor:
    return _with_slope((x / _cosine_of_asin(x)).apply("atan"), x, lambda x: 1 / _cosine_of_asin(x))


@_function
def acos(g: Graph, x: Tensor) -> Tensor:
    y = ((1 - x) / (1 + x)).apply("sqrt").apply("atan") * 2
    return _with_slope(y, x, lambda x: -1 / _cosine_of_asin(x))


@_function
def sinh(g: Graph, x: Tensor) -> Tensor:
    size = _magnitude(g, x)
    grown, root = size.apply("expm1"), (size * 0.5).apply("exp")
    near = (grown + grown / (grown + 1)) * 0.5
    y = _signed_as(g, g.where(grown > _LARGE, (0.5 * root) * root, near), x)
    return _with_slope(y, x, lambda x: _cosh(g, x))


def _cosh(g: Graph, x: Tensor) -> Tensor:
    root = (_magnitude(g, x) * 0.5).apply("exp")
    return (0.5 * root) * root + 0.5 / (root * root)


@_function
def cosh(g: Graph, x: Tensor) -> Tensor:
    return _with_slope(_cosh(g, x), x, lambda x: OPS["sinh"].decompose(g, x))


@_function
def asinh(g: Graph, x: Tensor) -> Tensor:
    size, square = _magnitude(g, x), x * x
    near = (size + square / (1 + (1 + square).apply("sqrt"))).apply("log1p")
    return _signed_as(g, g.where(size > _LARGE, size.apply("log") + math.log(2), near), x)


@_function
def acosh(g: Graph, x: Tensor) -> Tensor:
    near = (x - 1 + (x - 1).apply("sqrt") * (x + 1).apply("sqrt")).apply("log1p")
    return g.where(x > _LARGE, x.apply("log") + math.log(2), near)


@_function
def atanh(g: Graph, x: Tensor) -> Tensor:
    size = _magnitude(g, x)
    y = _signed_as(g, (2 * size / (1 - size)).apply("log1p") * 0.5, x)
    return _with_slope(y, x, lambda x: 1 / ((1 - x) * (1 + x)))


@op
def atan2(g: Graph, y: Tensor, x: Tensor) -> Tensor:
    """The angle of the point `(x, y)`."""
    dtype = floating(y).dtype
    y, x = g.align(floating(y).widened(), floating(x).widened())
    rise, run = _magnitude(g, y), _magnitude(g, x)
    is_steep = rise > run
    slope = g.where(is_steep, run, rise) / g.where(is_steep, rise, run)
    is_corner = rise.eq(run) & (rise.eq(0) | rise.eq(math.inf))
    angle = g.where(is_corner, y.ne(0).cast(y.dtype), slope).apply("atan")
    angle = g.where(is_steep, math.pi / 2 - angle, angle)
    return _signed_as(g, g.where(_is_negative(g, x), math.pi - angle, angle), y).cast(dtype)
