"""The reference rules of elementwise ops, in NumPy, and what other reference rules share.

Floats arrive in their own type, and the interpreter rounds the result.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...runtime.dtypes import DType

Array = np.ndarray[Any, Any]


def is_float(x: Array) -> bool:
    return x.dtype.kind in "fV"


def wide(x: Array) -> Array:
    return x.astype(np.float64) if is_float(x) else x


def _in_f64(rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *xs: rule(*map(wide, xs))


def _exactly_rounded(rule: Callable[..., Any]) -> Callable[..., Any]:
    """For an op whose result in f32 is the same as in f64 and then rounded, but is quicker."""
    return lambda *xs: rule(*(x if x.dtype == np.float32 else wide(x) for x in xs))


def _dividing(rule: Callable[..., Any]) -> Callable[..., Any]:
    def divide(a: Array, b: Array) -> Array:
        if is_float(a):
            return rule(*(x.astype(np.float32) if x.itemsize == 2 else x for x in (a, b)))
        return np.where(b == 0, np.zeros_like(a), rule(a, np.where(b == 0, np.ones_like(b), b)))

    return divide


def _shift(left: bool) -> Callable[..., Any]:
    def shift(x: Array, count: Array) -> Array:
        bits = 8 * x.itemsize
        inside = (count >= 0) & (count < bits)
        count = np.where(inside, count, bits - 1).astype(x.dtype)
        moved = x << count if left else x >> count
        return moved if not left and x.dtype.kind == "i" else np.where(inside, moved, 0)

    return shift


def cast(x: Array, *, dtype: DType) -> Array:
    if not (is_float(x) and dtype.is_integer):
        return x.astype(dtype.numpy)
    if x.dtype == np.float32 and dtype.size <= 2:
        return np.where(x == x, x.clip(dtype.lowest, dtype.highest), 0).astype(dtype.numpy)
    x = np.nan_to_num(x.astype(np.float64), nan=0, posinf=np.inf, neginf=-np.inf)
    high, low = x >= dtype.highest, x <= dtype.lowest
    result = np.where(high | low, 0, x).astype(dtype.numpy)
    result[high], result[low] = dtype.highest, dtype.lowest
    return result


COMBINE = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}

_EXACT_UFUNCS = (
    "add subtract multiply divide maximum minimum abs sqrt floor ceil trunc equal not_equal less "
    "less_equal"
)
_UFUNCS = "exp expm1 log log1p sin cos tan atan tanh pow"

REFERENCES: dict[str, Callable[..., Any]] = {
    **{name: _exactly_rounded(getattr(np, name)) for name in _EXACT_UFUNCS.split()},
    **{name: _in_f64(getattr(np, name)) for name in _UFUNCS.split()},
    "negate": _in_f64(np.negative),
    "round": _exactly_rounded(np.rint),
    "erf": _in_f64(np.vectorize(math.erf, [np.float64])),
    "floor_divide": _dividing(np.floor_divide),
    "remainder": _dividing(np.remainder),
    "fmod": _dividing(np.fmod),
    "trunc_divide": _dividing(lambda a, b: (a - np.fmod(a, b)) // b),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shift_left": _shift(left=True),
    "shift_right": _shift(left=False),
}
