"""Reductions, running totals, softmax and the norms."""

import math
from collections.abc import Callable
from typing import Any

from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.rules import normalize_axis
from ..builder import Value
from .call import Call, Ints, is_given, rule, type_of
from .files import dtype_of


def _sum(c: Call, x: Value, axes: Ints, keep: bool) -> Value:
    return c.op("sum", x, c.integers(axes), keepdim=keep, dtype=type_of(x))


def _plain(kind: str) -> Callable[..., Value]:
    return lambda c, x, axes, keep: c.op(kind, x, c.integers(axes), keepdim=keep)


def _sum_between(before: str | None, after: str | None) -> Callable[..., Value]:
    def reduce(c: Call, x: Value, axes: Ints, keep: bool) -> Value:
        total = _sum(c, c.op(before, c.wide(x)) if before else c.wide(x), axes, keep)
        return c.op(after, _real(c, total)) if after else total

    return reduce


def _real(c: Call, x: Value) -> Value:
    return x if type_of(x).is_float else c.cast(x, DType.f64)


def _reduction(name: str, reduce: Callable[[Call, Value, Ints, bool], Value]) -> None:
    @rule(f"Reduce{name}")
    def translate(
        c: Call, x: Value, listed: Any = None, *, axes: Ints = (), keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:  # fmt: skip
        chosen = listed if is_given(listed) else axes
        if not chosen and noop_with_empty_axes:
            y = reduce(c, c.reshape(x, [*x.shape, 1]), (x.rank,), False)
        else:
            y = c.with_axes(chosen, x.rank, lambda axes: reduce(c, x, axes, bool(keepdims)))
        return c.cast(y, type_of(x))


_reduction("Sum", _sum)
for _name in ("Mean", "Max", "Min", "Prod"):
    _reduction(_name, _plain(_name.lower()))
_reduction("L1", _sum_between("abs", None))
_reduction("L2", _sum_between("square", "sqrt"))
_reduction("LogSum", _sum_between(None, "log"))
_reduction("SumSquare", _sum_between("square", None))
_reduction(
    "LogSumExp", lambda c, x, axes, keep: c.op("logsumexp", _real(c, x), axis=axes, keepdim=keep)
)


def _position(name: str) -> None:
    @rule(name)
    def translate(
        c: Call, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        y = c.op("flip", x, axis=(axis,)) if select_last_index else x
        at = c.op(name.lower(), y, c.integer(axis), keepdims=bool(keepdims))
        return c.op("subtract", c.integer(x.shape[axis] - 1), at) if select_last_index else at


_position("ArgMax")
_position("ArgMin")


def _running(name: str, kind: str, first: int) -> None:
    @rule(name)
    def translate(c: Call, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        def along(axes: Ints) -> Value:
            y = c.op("flip", x, axis=axes) if reverse else x
            if exclusive:
                shift = [n * (a in axes) for a in range(x.rank) for n in (1, -1)]
                y = c.op("pad", y, c.cast(first, type_of(x)), paddings=shift)
            y = c.op("running", y, kind=kind, axis=axes[0])
            return c.op("flip", y, axis=axes) if reverse else y

        return c.with_axes(axis, x.rank, along)


_running("CumSum", "sum", 0)
_running("CumProd", "prod", 1)


def _hardmax(c: Call, x: Value, axis: int) -> Value:
    first = c.op("argmax", x, c.integer(axis), keepdims=True)
    return c.cast(c.op("equal", first, c.along(c.iota(x.shape[axis]), axis, x.rank)), type_of(x))


def _softmax(name: str, along: Callable[[Call, Value, int], Value]) -> None:
    @rule(name)
    def translate(c: Call, x: Value, *, axis: int | None = None) -> Value:
        """Before opset 13, all axes from `axis` on count as one."""
        merged = c.opset < 13
        axis = normalize_axis((1 if merged else -1) if axis is None else axis, x.rank)
        rows = c.reshape(x, [*x.shape[:axis], dx.product(x.shape[axis:])]) if merged else x
        return c.reshape(along(c, rows, axis), x.shape)


_softmax("Softmax", lambda c, x, axis: c.op("softmax", x, axis=axis))
_softmax("LogSoftmax", lambda c, x, axis: c.op("log_softmax", x, axis=axis))
_softmax("Hardmax", _hardmax)


def _moments(c: Call, x: Value, axes: Any) -> tuple[Value, Value]:
    """The mean and the variance, which keep their axes."""
    squares = c.op("square", c.op("centre", x, axes=tuple(axes)))
    mean, variance = (c.op("mean", z, c.integers(axes), keepdim=True) for z in (x, squares))
    return mean, variance


def _affine(c: Call, x: Value, scale: Value, bias: Value | None, dtype: DType) -> Value:
    y = c.apply("multiply", x, scale)
    return c.cast(y if bias is None else c.apply("add", y, bias), dtype)


def _stashed(c: Call, x: Value, stash_type: int) -> Value:
    return c.cast(x, DType.f64) if dtype_of(stash_type) is DType.f64 else c.wide(x)


@rule("LayerNormalization")
def layer_norm(
    c: Call, x: Value, scale: Value, bias: Value | None = None, *, axis: int = -1,
    epsilon: float = 1e-5, stash_type: int = 1,
) -> tuple[Value, ...]:  # fmt: skip
    wide = _stashed(c, x, stash_type)
    y = c.op("layer_norm", wide, epsilon=epsilon, begin_norm_axis=axis)
    y = _affine(c, y, scale, bias, type_of(x))
    if len(c.outputs) == 1:
        return (y,)
    mean, variance = _moments(c, wide, range(normalize_axis(axis, x.rank), x.rank))
    factor = c.op("rsqrt", c.apply("add", variance, epsilon))
    return y, *(c.cast(z, dtype_of(stash_type)) for z in (mean, factor))


@rule("RMSNormalization")
def rms_norm(
    c: Call, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    y = c.op("rms_norm", _stashed(c, x, stash_type), epsilon=epsilon, begin_norm_axis=axis)
    return _affine(c, y, scale, None, type_of(scale))


@rule("GroupNormalization")
def group_norm(
    c: Call, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:  # fmt: skip
    """Before opset 21, `scale` and `bias` have an entry for each group."""
    if c.opset < 21:
        each = x.shape[1] // num_groups
        scale, bias = (c.op("repeat_interleave", z, repeats=each) for z in (scale, bias))
    wide = _stashed(c, x, stash_type)
    y = c.op("group_norm", wide, scale, bias, groups=num_groups, epsilon=epsilon)
    return c.cast(y, type_of(x))


@rule("InstanceNormalization")
def instance_norm(c: Call, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return c.op("instance_norm", x, scale, bias, epsilon=epsilon)


@rule("BatchNormalization")
def batch_norm(
    c: Call, x: Value, scale: Value, bias: Value, mean: Value, variance: Value, *,
    epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0, spatial: int = 1,
) -> tuple[Value, ...]:  # fmt: skip
    if not spatial:
        flat = [c.op("flatten", z) for z in (mean, variance, scale, bias)]
        rows = c.op("flatten", x, start_axis=1)
        return (c.reshape(c.op("batch_norm", rows, *flat, epsilon=epsilon), x.shape),)
    if not training_mode:
        return (c.op("batch_norm", x, mean, variance, scale, bias, epsilon=epsilon),)
    seen = [c.op("flatten", z) for z in _moments(c, c.wide(x), [0, *range(2, x.rank)])]
    running = [
        _affine(c, new, c.cast(1 - momentum, type_of(new)), c.times(old, momentum), type_of(old))
        for old, new in zip((mean, variance), seen)
    ]
    return c.op("batch_norm", x, *seen, scale, bias, epsilon=epsilon), *running


@rule("MeanVarianceNormalization")
def mean_variance_norm(
    c: Call, x: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    """The standard's own function takes the variance as a difference of squares, which cancels."""
    centred = c.op("centre", c.wide(x), axes=axes)
    variance = c.op("mean", c.op("square", centred), c.integers(axes), keepdim=True)
    return c.cast(
        c.op("divide", centred, c.apply("add", c.op("sqrt", variance), epsilon)), type_of(x)
    )


@rule("LpNormalization")
def lp_norm(c: Call, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    """Zeros stay zeros."""
    norm = c.op("p_norm", c.wide(x), porder=p, axis=axis, keepdim=True)
    norm = c.op("where", c.apply("equal", norm, 0), c.cast(math.inf, type_of(norm)), norm)
    return c.cast(c.op("divide", c.wide(x), norm), type_of(x))
