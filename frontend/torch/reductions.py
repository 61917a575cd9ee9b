"""Reductions, running totals and sorting."""

from typing import Any

from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..builder import Value
from .call import Call, rule


def _listed(x: Value, axes: Any) -> list[int]:
    """No axes means all of them."""
    return [axes] * bool(x.rank) if isinstance(axes, int) else list(axes or range(x.rank))[: x.rank]


def reduce(c: Call, kind: str, x: Value, axes: Any = None, keepdim: bool = False) -> Value:
    return c.op(kind, x, c.integers(_listed(x, axes)), keepdim=keepdim)


def _reduction(names: str, kind: str) -> None:
    rule(*names.split())(lambda c, x, *rest: reduce(c, kind, c.tensor(x), *rest))


def _truth(kind: str) -> None:
    @rule(kind)
    def translate(c: Call, x: Value, axes: Any = None, keepdim: bool = False) -> Value:
        if axes == []:
            return c.tensor(x, DType.bool)
        return c.op(kind, x, axis=_listed(x, axes), keepdim=keepdim)


def _extreme(kind: str) -> None:
    @rule(f"arg{kind}")
    def position(c: Call, x: Value, axis: int | None, keepdim: bool) -> Value:
        return c.op(f"arg{kind}", x, None if axis is None else c.integer(axis), keepdims=keepdim)

    @rule(f"{kind}.dim")
    def both(c: Call, x: Value, axis: int, keepdim: bool) -> list[Any]:
        values = c.op(f"{kind}_with_index", x, dim=axis, keepdim=keepdim)[0] if x.rank else x
        return [values, lambda: position(c, x, axis, keepdim)]

    _reduction(f"a{kind} {kind}.default", kind)


_reduction("sum", "sum")
_reduction("mean", "mean")
_reduction("prod", "prod")
_truth("any")
_truth("all")
_extreme("max")
_extreme("min")


def _freedom(c: Call, x: Value, axes: list[int], correction: Any) -> Value:
    count = c.wide(dx.product(x.shape[axis] for axis in axes))
    return count if correction == 0 else c.op("relu", c.apply("subtract", count, correction))


def moments(c: Call, x: Value, axes: Any, keepdim: bool = True, correction: Any = 0) -> list[Value]:
    """The variance and the mean, in the working type."""
    x, axes = c.wide(x), _listed(x, axes)
    total = reduce(c, "sum", c.op("square", c.op("centre", x, axes=axes)), axes, keepdim)
    variance = c.op("divide", total, _freedom(c, x, axes, correction))
    return [variance, reduce(c, "mean", x, axes, keepdim)]


@rule("std_mean.correction")
def std_mean(c: Call, x: Value, axes: Any, correction: Any, keepdim: bool) -> list[Value]:
    """As a norm, since the gradient is 0 where the deviation is."""
    x, axes = c.wide(x), _listed(x, axes)
    length = c.op("p_norm", c.op("centre", x, axes=axes), axis=axes, keepdim=keepdim)
    count = _freedom(c, x, axes, 1 if correction is None else correction)
    return [c.op("divide", length, c.op("sqrt", count)), reduce(c, "mean", x, axes, keepdim)]


@rule("std.correction")
def std(c: Call, x: Value, axes: Any, correction: Any, keepdim: bool) -> Value:
    return std_mean(c, x, axes, correction, keepdim)[0]


@rule("var_mean.correction")
def var_mean(c: Call, x: Value, axes: Any, correction: Any, keepdim: bool) -> list[Value]:
    return moments(c, x, axes, keepdim, 1 if correction is None else correction)


@rule("var.correction")
def var(c: Call, x: Value, axes: Any, correction: Any, keepdim: bool) -> Value:
    return var_mean(c, x, axes, correction, keepdim)[0]


@rule("linalg_vector_norm")
def vector_norm(c: Call, x: Value, order: Any, axes: Any, keepdim: bool) -> Value:
    return c.op(
        "p_norm", c.tensor(x), porder=c.fixed(order), axis=_listed(x, axes), keepdim=keepdim
    )


@rule("_cdist_forward")
def cdist(c: Call, x: Value, y: Value, order: float, compute_mode: Any) -> Value:
    x, y = (c.op("unsqueeze", z, c.integers([axis])) for z, axis in ((x, -2), (y, -3)))
    return c.op("p_norm", c.op("subtract", x, y), porder=order, axis=-1, ties="each")


@rule("cumsum")
def cumsum(c: Call, x: Value, axis: int) -> Value:
    return c.op("cumsum", c.tensor(x), c.integer(axis))


@rule("cumprod")
def cumprod(c: Call, x: Value, axis: int) -> Value:
    return c.op("running", c.tensor(x), kind="prod", axis=axis)


def _running_extreme(kind: str) -> None:
    @rule(f"cum{kind}")
    def translate(c: Call, x: Value, axis: int) -> list[Any]:
        values = c.op("running", x, kind=kind, axis=axis)

        def positions() -> Value:
            """The last of equal values."""
            if not x.rank:
                return c.integer(0)
            at = c.reshape(c.iota(x.shape[axis]), [x.shape[axis], *[1] * (~axis % x.rank)])
            reached = c.op("logical_or", c.op("equal", x, values), c.op("isnan", x))
            return c.op("running", c.op("where", reached, at, c.integer(0)), kind="max", axis=axis)

        return [values, positions]


_running_extreme("max")
_running_extreme("min")


@rule("sort")
def sort(
    c: Call,
    x: Value,
    axis: int = -1,
    falling: bool = False,
    dim: Any = None,
    descending: Any = None,
) -> list[Value]:
    """The stable overload takes by keyword what the other takes by position."""
    return c.op(
        "argsort", x, axis=axis if dim is None else dim, descending=falling or bool(descending)
    )


@rule("topk")
def topk(c: Call, x: Value, count: Any, axis: int, largest: bool, in_order: bool) -> list[Value]:
    return c.op("topk", x, c.integer(count), axis=axis, largest=largest)
