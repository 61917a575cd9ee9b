"""Each primitive in NumPy. Floats arrive in their own type; the caller rounds the result."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..runtime.dtypes import DType

Array = np.ndarray[Any, Any]


def is_float(x: Array) -> bool:
    return x.dtype.kind in "fV"


def _wide(x: Array) -> Array:
    return x.astype(np.float64) if is_float(x) else x


def _in_f64(rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *xs: rule(*map(_wide, xs))


def _exactly_rounded(rule: Callable[..., Any]) -> Callable[..., Any]:
    """For an op whose result in f32 is the same as in f64 and then rounded, but is quicker."""
    return lambda *xs: rule(*(x if x.dtype == np.float32 else _wide(x) for x in xs))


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


def _broadcast(x: Array, *, axes: Any, shape: Any) -> Array:
    return np.broadcast_to(
        np.expand_dims(x, [a for a in range(len(shape)) if a not in axes]), shape
    )


def _slice(x: Array, *, start: Any, step: Any, shape: Any) -> Array:
    for axis, (first, stride, count) in enumerate(zip(start, step, shape)):
        if stride > 0:
            x = x[*[slice(None)] * axis, first : first + stride * count : stride]
        else:
            x = np.take(x, first + stride * np.arange(count), axis)
    return x


def _window(x: Array, *, axes: Any, size: Any, stride: Any, dilation: Any) -> Array:
    for axis, count, step, gap in zip(axes, size, stride, dilation):
        starts = np.arange((x.shape[axis] - gap * (count - 1) - 1) // step + 1) * step
        x = np.moveaxis(np.take(x, starts[:, None] + gap * np.arange(count), axis), axis + 1, -1)
    return x


def _places(x: Array, indices: tuple[Array, ...], follow: Any) -> tuple[Array, ...]:
    grid, values = np.indices(indices[0].shape, sparse=True), iter(indices)
    picks = [next(values).clip(0, n - 1) if a is None else grid[a] for a, n in zip(follow, x.shape)]
    return np.broadcast_arrays(*picks, indices[0])[:-1]


_COMBINE = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def _scatter(x: Array, updates: Array, *indices: Array, follow: Any, combine: str) -> Array:
    result, places = np.array(_wide(x)), _places(x, indices, follow)
    if combine == "set":
        result[tuple(place.ravel() for place in places)] = updates.ravel()
    else:
        _COMBINE[combine].at(result, places, _wide(updates))
    return result


def _reduce(kind: str) -> Callable[..., Any]:
    def reduce(x: Array, *, axes: Any) -> Array:
        dtype = DType.of(x.dtype)
        first = {"sum": 0, "prod": 1, "max": dtype.lowest, "min": dtype.highest}[kind]
        x = x if x.dtype == np.float32 and kind in ("max", "min") else _wide(x)
        return _COMBINE[kind].reduce(x, axes, x.dtype, initial=first)

    return reduce


def _listed(*, values: Any, shape: Any, dtype: DType) -> Array:
    return np.array([dtype.convert(x) for x in values], dtype.numpy).reshape(shape)


def _iota(*, axis: int, shape: Any, dtype: DType) -> Array:
    return _broadcast(np.arange(shape[axis]).astype(dtype.numpy), axes=[axis], shape=shape)


_EXACT_UFUNCS = (
    "add subtract multiply divide maximum minimum abs sqrt floor ceil trunc equal not_equal less "
    "less_equal"
)
_UFUNCS = "exp expm1 log log1p sin cos tan atan tanh pow"


def _contract(
    a: Array, b: Array, *, spec: str, accumulator: DType | None = None, **hints: Any
) -> Array:
    is_narrow = not is_float(a) and max(a.itemsize, b.itemsize) <= 2 and accumulator is not None
    if is_narrow:  # These sums are exact in f64, which NumPy multiplies far more quickly.
        wide = np.einsum(spec, a.astype(np.float64), b.astype(np.float64), optimize=True)
        return np.asarray(wide).astype(np.int64)
    return np.einsum(spec, _wide(a), _wide(b), optimize=True)


RULES: dict[str, Callable[..., Any]] = {
    **{name: _exactly_rounded(getattr(np, name)) for name in _EXACT_UFUNCS.split()},
    **{name: _in_f64(getattr(np, name)) for name in _UFUNCS.split()},
    **{f"reduce_{kind}": _reduce(kind) for kind in _COMBINE},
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
    "select": np.where,
    "cast": cast,
    "bitcast": lambda x, *, dtype: np.array(x).view(dtype.numpy),
    "fill": lambda *, value, shape, dtype: np.broadcast_to(
        _listed(values=[value], shape=(), dtype=dtype), shape
    ),
    "iota": _iota,
    "constant": _listed,
    "generate_shape": _listed,
    "reshape": lambda x, *, shape: x.reshape(shape),
    "transpose": lambda x, *, perm: x.transpose(perm),
    "broadcast": _broadcast,
    "slice": _slice,
    "window": _window,
    "concat": lambda *xs, axis: np.concatenate(xs, axis),
    "pad": lambda x, *, low, high, value: np.pad(
        x, list(zip(low, high)), constant_values=np.array(value, x.dtype)
    ),
    "gather": lambda x, *indices, follow: x[_places(x, indices, follow)],
    "scatter": _scatter,
    "scatter_in_place": _scatter,
    "scan": lambda x, *, kind, axis, **_: _COMBINE[kind].accumulate(_wide(x), axis, _wide(x).dtype),
    "contract": _contract,
}
