"""Reductions and running sums. An empty or omitted list of axes means all of them."""

import math
from collections.abc import Sequence

from ...runtime.dtypes import DType
from ..graph import Graph
from ..graph.tensor import AxisList, Tensor
from .arithmetic import pow_
from .kinks import extreme
from .operands import Ints, axis_of, constants_of
from .registry import op, register


def _axes(x: Tensor, axes: Sequence[int] | int, everything: bool = False) -> AxisList:
    return None if everything or not x.rank or axes in ([], ()) else axes


def _operand_axes(x: Tensor, axis: Ints | None, everything: bool = False) -> AxisList:
    return _axes(x, constants_of(axis, "the axes"), everything)


@op
def sum_(
    g: Graph,
    x: Tensor,
    axis: Ints | None = None,
    *,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """Without a `dtype`, bool and i32 are summed as i64."""
    dtype = dtype or (DType.i64 if x.dtype in (DType.bool, DType.i32) else x.dtype)
    kind = "max" if dtype is DType.bool else "sum"
    return x.cast(dtype).reduce(kind, _operand_axes(x, axis), keepdim)


@op
def mean(g: Graph, x: Tensor, axis: Ints | None = None, *, keepdim: bool = False) -> Tensor:
    wide = x if x.dtype.is_float else x.cast(DType.f64)
    return wide.mean(_operand_axes(x, axis), keepdim).cast(x.dtype)


@op
def prod(
    g: Graph,
    x: Tensor,
    axis: Ints | None = None,
    *,
    keepdim: bool = False,
    reduce_all: bool = False,
) -> Tensor:
    return x.reduce("prod", _operand_axes(x, axis, reduce_all), keepdim)


def _extremes(kind: str, of_truths: str) -> None:
    def value(g: Graph, x: Tensor, axis: Ints | None = None, *, keepdim: bool = False) -> Tensor:
        return x.reduce(kind, _operand_axes(x, axis), keepdim)

    def truth(g: Graph, x: Tensor, *, axis: tuple[int, ...] = (), keepdim: bool = False) -> Tensor:
        return x.cast(DType.bool).reduce(kind, _axes(x, axis), keepdim)

    def position(
        g: Graph,
        x: Tensor,
        axis: Tensor | None = None,
        *,
        keepdims: bool = False,
        flatten: bool = False,
        dtype: DType = DType.i64,
    ) -> Tensor:
        """The first of equal values. NaN is the extreme."""
        whole = flatten or axis is None or not x.rank
        y = x.reshape([x.size]) if whole else x
        along = 0 if whole else y.axis(axis_of(axis))
        g.require(y.shape[along], ">=", 1, f"an empty axis of {x} has no {kind}imum")
        found = y.eq(y.reduce(kind, along, keepdim=True))
        found = found | y.ne(y) if y.dtype.is_float else found
        places = g.where(found, g.iota(y.shape, along), DType.i64.highest)
        first = places.reduce("min", along, keepdims).cast(dtype)
        return first.reshape([1] * x.rank) if whole and keepdims else first

    register(kind, value)
    register(of_truths, truth)
    register(f"arg{kind}", position)


_extremes("max", "any")
_extremes("min", "all")


@op
def logsumexp(
    g: Graph,
    x: Tensor,
    *,
    axis: tuple[int, ...] = (),
    keepdim: bool = False,
    reduce_all: bool = False,
) -> Tensor:
    wide, axes = x.widened(), _axes(x, axis, reduce_all)
    top = wide.reduce("max", axes, keepdim=True)
    top = g.where(abs(top) < math.inf, top, 0)
    y = (wide - top).apply("exp").reduce("sum", axes, keepdim=True).apply("log") + top
    return (y if keepdim else y.squeeze(axes)).cast(x.dtype)


@op
def p_norm(
    g: Graph,
    x: Tensor,
    *,
    porder: float = 2.0,
    axis: int | tuple[int, ...] = -1,
    keepdim: bool = False,
    asvector: bool = False,
    epsilon: float = 1e-12,
    ties: str = "share",
) -> Tensor:
    """The gradient of a norm of 0 is 0, so `epsilon` has no effect. `ties` is as for `pool2d`."""
    wide, axes = x.widened(), _axes(x, axis, asvector)
    if math.isinf(porder):
        return extreme(abs(x), "max" if porder > 0 else "min", axes, ties, keepdim)
    if porder == 0:
        return x.ne(0).cast(wide.dtype).reduce("sum", axes, keepdim).cast(x.dtype)
    total = pow_(g, wide if porder == 2 else abs(wide), y=porder).reduce("sum", axes, keepdim)
    root = pow_(g, total, y=1 / porder)
    return g.differentiated_as(root, lambda: g.where(total.eq(0), 0, root)).cast(x.dtype)


def _running(x: Tensor, kind: str, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    empty = int(kind == "prod")
    if not x.rank:
        return x.graph.fill([], empty, x.dtype) if exclusive else x
    along = x.axis(axis)
    y = x.flip(along) if reverse else x
    if exclusive:
        y = y.pad_axis(along, 1, 0, empty).narrow(along, 0, x.shape[along], proved=True)
    y = y.scan(kind, along)
    return y.flip(along) if reverse else y


@op
def cumsum(
    g: Graph,
    x: Tensor,
    axis: Tensor | None = None,
    *,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    if flatten or axis is None:
        x, axis = x.reshape([x.size]), None
    return _running(x, "sum", axis_of(axis), exclusive, reverse)


@op
def cumprod(
    g: Graph, x: Tensor, *, dim: int = -1, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    return _running(x, "prod", dim, exclusive, reverse)


@op
def amax(g: Graph, x: Tensor, *, axis: tuple[int, ...] = (), keepdim: bool = False) -> Tensor:
    return x.reduce("max", _axes(x, axis), keepdim)


@op
def amin(g: Graph, x: Tensor, *, axis: tuple[int, ...] = (), keepdim: bool = False) -> Tensor:
    return x.reduce("min", _axes(x, axis), keepdim)


@op
def frobenius_norm(
    g: Graph, x: Tensor, axis: Ints, *, keep_dim: bool = False, reduce_all: bool = False
) -> Tensor:
    axes = tuple(constants_of(axis, "the axes"))
    return p_norm(g, x, axis=axes, keepdim=keep_dim, asvector=reduce_all)
