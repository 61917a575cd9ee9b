"""Inverse trigonometric and hyperbolic functions, in forms that neither cancel nor overflow."""

import math
from collections.abc import Callable

from ...runtime.dtypes import DType
from .. import cinn
from ..graph import Graph, Tensor
from .arithmetic import floating
from .registry import op, register

_LARGE = 2.0**28
"""Beside the square of this, 1 is lost even in f64."""


def _is_negative(g: Graph, x: Tensor) -> Tensor:
    """The sign bit, which -0 has too."""
    return g.emit(cinn.Bitcast, x, dtype=DType[f"i{x.dtype.bits}"]) < 0


def _signed_as(g: Graph, size: Tensor, x: Tensor) -> Tensor:
    return g.where(_is_negative(g, x), -size, size)


def _function(formula: Callable[[Graph, Tensor], Tensor]) -> None:
    def rule(g: Graph, x: Tensor) -> Tensor:
        x = floating(x)
        return formula(g, x.widened()).cast(x.dtype)

    register(formula.__name__, rule)


@_function
def asin(g: Graph, x: Tensor) -> Tensor:
    return (x / ((1 - x) * (1 + x)).apply("sqrt")).apply("atan")


@_function
def acos(g: Graph, x: Tensor) -> Tensor:
    return ((1 - x) / (1 + x)).apply("sqrt").apply("atan") * 2


@_function
def sinh(g: Graph, x: Tensor) -> Tensor:
    grown, root = abs(x).apply("expm1"), (abs(x) * 0.5).apply("exp")
    near = (grown + grown / (grown + 1)) * 0.5
    return _signed_as(g, g.where(grown > _LARGE, (0.5 * root) * root, near), x)


@_function
def cosh(g: Graph, x: Tensor) -> Tensor:
    root = (abs(x) * 0.5).apply("exp")
    return (0.5 * root) * root + 0.5 / (root * root)


@_function
def asinh(g: Graph, x: Tensor) -> Tensor:
    size, square = abs(x), x * x
    near = (size + square / (1 + (1 + square).apply("sqrt"))).apply("log1p")
    return _signed_as(g, g.where(size > _LARGE, size.apply("log") + math.log(2), near), x)


@_function
def acosh(g: Graph, x: Tensor) -> Tensor:
    near = (x - 1 + (x - 1).apply("sqrt") * (x + 1).apply("sqrt")).apply("log1p")
    return g.where(x > _LARGE, x.apply("log") + math.log(2), near)


@_function
def atanh(g: Graph, x: Tensor) -> Tensor:
    return _signed_as(g, (2 * abs(x) / (1 - abs(x))).apply("log1p") * 0.5, x)


@op
def atan2(g: Graph, y: Tensor, x: Tensor) -> Tensor:
    """The angle of the point `(x, y)`."""
    dtype = floating(y).dtype
    y, x = g.align(floating(y).widened(), floating(x).widened())
    slope = g.where(abs(y).eq(abs(x)), y.ne(0).cast(y.dtype), abs(y / x))
    angle = slope.apply("atan")
    return _signed_as(g, g.where(_is_negative(g, x), math.pi - angle, angle), y).cast(dtype)
