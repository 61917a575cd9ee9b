"""Functions of elements: casts, maths and reductions."""

from collections.abc import Callable, Sequence
from typing import Any

from ..dialects import cinn
from ..errors import UnsupportedError
from ..runtime.dtypes import DType
from . import expr
from .expr import Axis, Expr, Like

_C_NAMES = {"fabs": "abs", "fmax": "maximum", "fmin": "minimum", "rint": "round"}


def cast(value: Like, dtype: Any) -> Expr:
    """Floats become integers by truncation, saturating, with NaN as 0. Integers wrap."""
    if isinstance(value, int | float):
        return expr.const(DType.of(dtype).convert(value), DType.of(dtype))
    return expr.unify(value)[0].astype(dtype)


def extern(name: str, *args: Like) -> Expr:
    """A maths function by name, such as `"sqrt"`. It is compiled in line, for vectors too."""
    if _C_NAMES.get(name, name) not in cinn.ELEMENTWISE:
        known = ", ".join(sorted(cinn.ELEMENTWISE))
        raise UnsupportedError(f"there is no function {name!r}\n  help: the functions are {known}")
    return expr.apply(_C_NAMES.get(name, name), *args)


def _unary(name: str) -> Callable[[Like], Expr]:
    return lambda x: extern(name, x)


sqrt, exp, log, erf = map(_unary, ("sqrt", "exp", "log", "erf"))
sin, cos, tanh, floor, ceil = map(_unary, ("sin", "cos", "tanh", "floor", "ceil"))


def maximum(a: Like, b: Like) -> Expr:
    return extern("maximum", a, b)


def minimum(a: Like, b: Like) -> Expr:
    return extern("minimum", a, b)


def sum(value: Like, axis: Axis | Sequence[Axis]) -> Expr:
    return expr.reduce("sum", value, axis)


def prod(value: Like, axis: Axis | Sequence[Axis]) -> Expr:
    return expr.reduce("prod", value, axis)


def max(value: Like, axis: Axis | Sequence[Axis]) -> Expr:
    """The lowest value of the type if there are no elements. On bool, it is `any`."""
    return expr.reduce("max", value, axis)


def min(value: Like, axis: Axis | Sequence[Axis]) -> Expr:
    """The highest value of the type if there are no elements. On bool, it is `all`."""
    return expr.reduce("min", value, axis)
