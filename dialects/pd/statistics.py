"""Spreads, norms, counts, and extremes with their indices."""

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..graph import Graph, Tensor
from .arithmetic import divide
from .kinks import extreme
from .operands import size_of
from .reduction import p_norm, sum_
from .registry import op, register

Axes = tuple[int, ...]


@op
def var(
    g: Graph, x: Tensor, *, axis: Axes = (), keepdim: bool = False, unbiased: bool = True,
    correction: float = 1.0,
) -> Tensor:  # fmt: skip
    """The squares are divided by their number, less the `correction` if `unbiased`."""
    axes = x.axes(axis or None)
    centred = x.widened() - x.widened().mean(axes, keepdim=True)
    count = g.fill([], dx.product(x.shape[n] for n in axes), centred.dtype)
    count = (count - correction).maximum(0) if unbiased else count
    return ((centred * centred).reduce("sum", axes, keepdim) / count).cast(x.dtype)


@op
def std(
    g: Graph, x: Tensor, *, axis: Axes = (), keepdim: bool = False, unbiased: bool = True,
    correction: float = 1.0,
) -> Tensor:  # fmt: skip
    attrs = {"axis": axis, "keepdim": keepdim, "unbiased": unbiased, "correction": correction}
    return var(g, x.widened(), **attrs).apply("sqrt").cast(x.dtype)


@op
def variance(g: Graph, x: Tensor, *, axis: Axes = (), keepdim: bool = False) -> Tensor:
    return var(g, x, axis=axis, keepdim=keepdim, unbiased=False)


@op
def dist(g: Graph, x: Tensor, y: Tensor, *, p: float = 2.0) -> Tensor:
    return p_norm(g, x.widened() - y.widened(), porder=p, asvector=True, ties="each").cast(x.dtype)


@op
def mean_all(g: Graph, x: Tensor) -> Tensor:
    return x.mean()


@op
def nansum(
    g: Graph, x: Tensor, *, axis: Axes = (), dtype: DType | None = None, keepdim: bool = False
) -> Tensor:
    return sum_(
        g, g.where(x.eq(x), x, 0), g.constant(axis, DType.i64), keepdim=keepdim, dtype=dtype
    )


@op
def l1_norm(g: Graph, x: Tensor) -> Tensor:
    return abs(x).reduce("sum")


@op
def squared_l2_norm(g: Graph, x: Tensor) -> Tensor:
    return (x.widened() * x.widened()).reduce("sum").reshape([1]).cast(x.dtype)


@op
def norm(g: Graph, x: Tensor, *, axis: int, epsilon: float = 1e-10, is_test: bool = True) -> Tensor:
    """`x` over its length along `axis`."""
    wide = x.widened()
    return (wide / ((wide * wide).reduce("sum", axis, keepdim=True) + epsilon).apply("sqrt")).cast(
        x.dtype
    )


@op
def clip_by_norm(g: Graph, x: Tensor, *, max_norm: float) -> Tensor:
    length = p_norm(g, x.widened(), asvector=True)
    return (x.widened() * (max_norm / length.maximum(max_norm))).cast(x.dtype)


@op
def renorm(g: Graph, x: Tensor, *, p: float, axis: int, max_norm: float) -> Tensor:
    """Scales each slice along `axis` down to a `p`-norm of at most `max_norm`."""
    others = tuple(n for n in range(x.rank) if n != x.axis(axis))
    length = (
        p_norm(g, x.widened(), porder=p, axis=others, keepdim=True) if others else abs(x.widened())
    )
    return (x.widened() * (max_norm / length.maximum(max_norm))).cast(x.dtype)


@op
def reduce_as(g: Graph, x: Tensor, target: Tensor) -> Tensor:
    """Sums the axes along which `target` would be broadcast to `x`."""
    return x.unbroadcast(target.shape, range(x.rank - target.rank, x.rank))


def _extremes(kind: str) -> None:
    def running(g: Graph, x: Tensor, *, axis: int = -1, dtype: DType = DType.i64) -> list[Tensor]:
        """The running extreme, and the last index at which it stood."""
        y = x.scan(kind, axis)
        is_new = x.eq(y) | x.ne(x)
        return [y, g.where(is_new, g.iota(x.shape, x.axis(axis)), 0).scan("max", axis).cast(dtype)]

    def with_index(
        g: Graph, x: Tensor, *, dim: int, keepdim: bool = False, flatten: bool = False
    ) -> list[Tensor]:
        """The extreme, and its first index."""
        y, axis = (x.reshape([x.size]), 0) if flatten or not x.rank else (x, dim)
        found = y.eq(y.reduce(kind, axis, keepdim=True)) | y.ne(y)
        places = g.where(found, g.iota(y.shape, y.axis(axis)), DType.i64.highest)
        return [extreme(y, kind, axis, "first", keepdim), places.reduce("min", axis, keepdim)]

    register(f"cum{kind}", running)
    register(f"{kind}_with_index", with_index)


_extremes("max")
_extremes("min")


@op
def bincount(
    g: Graph, x: Tensor, weights: Tensor | None = None, size: Tensor | None = None
) -> Tensor:
    """How often each number occurs, or the sum of its `weights`, in at least `size` bins."""
    places = x.cast(DType.i64)
    g.check(places >= 0, "a number to count must not be negative")
    least = 0 if size is None else size_of(size)
    count = (places.reduce("max").maximum(-1) + 1).maximum(least).as_size()
    terms = (
        g.fill(x.shape, 1, DType.i64)
        if weights is None
        else weights.conform(x.shape, "each number needs a weight")
    )
    terms = terms if terms.dtype.is_float or weights is None else terms.cast(DType.f64)
    return g.scatter(g.fill([count], 0, terms.dtype), [places], terms, "sum", proved=True)


@op
def segment_pool(g: Graph, x: Tensor, index: Tensor, *, pooltype: str = "SUM") -> Tensor:
    """The `SUM`, `MEAN`, `MAX` or `MIN` of the rows with each index. One without rows gives 0."""
    if (kind := {"SUM": "sum", "MEAN": "sum", "MAX": "max", "MIN": "min"}.get(pooltype)) is None:
        raise UnsupportedError(f"the pooling type {pooltype!r} is not supported")
    places = index.reshape(x.shape[:1]).cast(DType.i64)
    counts = bincount(g, places).unsqueeze(range(1, x.rank))
    start = {"sum": 0, "max": x.dtype.lowest, "min": x.dtype.highest}[kind]
    picks = [places.unsqueeze(range(1, x.rank)), *range(1, x.rank)]
    y = g.scatter(g.fill([counts.size, *x.shape[1:]], start, x.dtype), picks, x, kind, proved=True)
    y = divide(g, y, counts.maximum(1).cast(x.dtype)) if pooltype == "MEAN" else y
    return g.where(counts > 0, y, 0)
