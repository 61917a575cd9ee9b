"""The gradient of each elementwise function: `rule(grad, result, *operands)` gives their shares."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..graph import Tensor


def chain(grad: Tensor, slope: Tensor) -> Tensor:
    """`grad * slope`, but 0 where `grad` is, even if the slope is infinite or NaN.

    So the side of a `select` that is not taken cannot spoil the other.
    """
    return grad * grad.graph.where(grad.ne(0) | (abs(slope) < math.inf), slope, 0)


def _unary(slope: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., list[Any]]:
    """From the slope as a function of the operand and the result."""

    def rule(grad: Tensor, y: Tensor, x: Tensor) -> list[Any]:
        return [chain(grad.widened(), slope(x.widened(), y.widened())).cast(x.dtype)]

    return rule


def _divide(grad: Tensor, y: Tensor, a: Tensor, b: Tensor) -> list[Any]:
    return [chain(grad, 1 / b), chain(grad, -y / b)]


def _pow(grad: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> list[Any]:
    where = grad.graph.where
    is_flat = base.eq(0) & exponent.eq(0)
    lowered = where(is_flat, 1, base).apply("pow", exponent - 1)
    logarithm = where(base.eq(0), 1, base).apply("log")
    return [chain(grad, exponent * lowered), chain(grad, y * logarithm)]


def _extreme(grad: Tensor, y: Tensor, a: Tensor, b: Tensor) -> list[Any]:
    """Equal operands get half each."""
    where = grad.graph.where
    share = where(a.eq(b), grad * 0.5, grad)
    return [where(a.eq(y), share, 0), where(b.eq(y), share, 0)]


def _abs(grad: Tensor, y: Tensor, x: Tensor) -> list[Any]:
    return [grad.graph.where(x.eq(0), 0, grad.graph.where(x < 0, -grad, grad))]


def _remainder(grad: Tensor, y: Tensor, a: Tensor, b: Tensor) -> list[Any]:
    return [grad, chain(grad, ((y - a) / b).apply("round"))]


def piecewise_constant(grad: Tensor, y: Tensor, *operands: Tensor) -> list[Any]:
    return [None] * len(operands)


GRADIENTS: dict[str, Callable[..., list[Any]]] = {
    "add": lambda grad, y, a, b: [grad, grad],
    "subtract": lambda grad, y, a, b: [grad, -grad],
    "multiply": lambda grad, y, a, b: [grad * b, grad * a],
    "negate": lambda grad, y, x: [-grad],
    "divide": _divide,
    "remainder": _remainder,
    "fmod": _remainder,
    "pow": _pow,
    "maximum": _extreme,
    "minimum": _extreme,
    "abs": _abs,
    "sqrt": _unary(lambda x, y: 0.5 / y),
    "exp": _unary(lambda x, y: y),
    "expm1": _unary(lambda x, y: x.apply("exp")),
    "log": _unary(lambda x, y: 1 / x),
    "log1p": _unary(lambda x, y: 1 / (1 + x)),
    "sin": _unary(lambda x, y: x.apply("cos")),
    "cos": _unary(lambda x, y: -x.apply("sin")),
    "tan": _unary(lambda x, y: 1 + y * y),
    "atan": _unary(lambda x, y: 1 / (1 + x * x)),
    "tanh": _unary(lambda x, y: (1 - y) * (1 + y)),
    "erf": _unary(lambda x, y: (-(x * x)).apply("exp") * (2 / math.sqrt(math.pi))),
}
"""The other functions round, compare or work on integers."""
