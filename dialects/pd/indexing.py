"""Ops whose indices come from data. An index out of range is an error."""

from collections.abc import Sequence

from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim
from .. import cinn
from ..graph import Graph, Tensor
from .operands import axis_of
from .registry import op

_COMBINERS = {
    "assign": "set", "add": "sum", "mean": "sum", "mul": "prod", "multiply": "prod",
    "amax": "max", "amin": "min",
}  # fmt: skip


def _without_column(index: Tensor) -> Tensor:
    return index.squeeze(1) if index.shape[1:] == (1,) else index


@op
def gather(g: Graph, x: Tensor, index: Tensor, axis: Tensor | None = None) -> Tensor:
    """`index_select`, except that indices of shape `[n, 1]` count as a vector."""
    return g.take(x, _without_column(index), axis_of(axis))


@op
def index_select(g: Graph, x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    """NumPy's `take`: `axis` is replaced by the axes of `index`, of any rank."""
    return g.take(x, index, axis)


@op
def embedding(g: Graph, index: Tensor, weight: Tensor, *, padding_idx: int = -1) -> Tensor:
    """Rows for `padding_idx` are zeros; -1 means none."""
    rows = g.take(weight, index, 0, wrap=False)
    return rows if padding_idx < 0 else g.where(index.eq(padding_idx).unsqueeze(-1), 0, rows)


def _coordinates(g: Graph, x: Tensor, index: Tensor) -> tuple[list[Tensor | int], list]:
    """The picks and the shape of `x[index[..., 0], index[..., 1], ...]`."""
    depth, lead = index.shape[-1], index.rank - 1
    if not isinstance(depth, int) or not 1 <= depth <= x.rank:
        raise ShapeError(f"the last axis of {index} must have a fixed size, from 1 to {x.rank}")
    shape = [*index.shape[:-1], *x.shape[depth:]]
    places = [g.position(index.pick(-1, n), x.shape[n]) for n in range(depth)]
    return [*(p.broadcast(shape, range(lead)) for p in places), *range(lead, len(shape))], shape


@op
def gather_nd(g: Graph, x: Tensor, index: Tensor) -> Tensor:
    if index.shape[-1:] == (0,):
        return x.broadcast([*index.shape[:-1], *x.shape])
    return g.gather(x, _coordinates(g, x, index)[0], proved=True)


@op
def scatter_nd_add(
    g: Graph, x: Tensor, index: Tensor, updates: Tensor, *, reduce: str = "add"
) -> Tensor:
    """`reduce` may also be `assign`, `mul`, `amax` or `amin`."""
    picks, shape = _coordinates(g, x, index)
    updates = updates.conform(shape, "the updates must fit the indexed part")
    return g.scatter(x, picks, updates, _combiner(reduce, "mean"), proved=True)


@op
def scatter(
    g: Graph, x: Tensor, index: Tensor, updates: Tensor, *, overwrite: bool = True
) -> Tensor:
    """Replaces rows: by the last of their updates, or without `overwrite` by their sum."""
    index = _without_column(index)
    if index.rank and updates.rank and updates.shape[0] != index.shape[0]:
        updates = updates.narrow(0, 0, index.shape[0])
    picks, shape = _coordinates(g, x, index.unsqueeze(-1))
    updates = updates.conform(shape, "the updates must fit the indexed rows")
    if not overwrite:
        x = g.scatter(x, picks, g.fill(shape, 0, x.dtype), proved=True)
    return g.scatter(x, picks, updates, "set" if overwrite else "sum", proved=True)


def _combiner(reduce: str, *unsupported: str) -> str:
    if reduce not in _COMBINERS or reduce in unsupported:
        raise UnsupportedError(f"the reduction {reduce!r} is not supported")
    return _COMBINERS[reduce]


def _along(g: Graph, x: Tensor, indices: Tensor, axis: int) -> list[Tensor | int]:
    if indices.rank != x.rank:
        raise ShapeError(f"{x} and the indices {indices} must have one rank")
    axis = x.axis(axis)
    return [g.position(indices, x.shape[n]) if n == axis else n for n in range(x.rank)]


@op
def take_along_axis(g: Graph, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """The result has the shape of `indices`, which `x` must cover on the other axes."""
    return g.gather(x, _along(g, x, indices, axis))


@op
def put_along_axis(
    g: Graph,
    x: Tensor,
    indices: Tensor,
    values: Tensor,
    *,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
) -> Tensor:
    """`reduce` may also be `add`, `mul`, `mean`, `amax` or `amin`."""
    picks, combine, shape = _along(g, x, indices, axis), _combiner(reduce), indices.shape
    for n, dim in enumerate(shape) if values.rank == x.rank and values.size != 1 else ():
        values = values if values.shape[n] == 1 else values.narrow(n, 0, dim)
    values = values.cast(x.dtype).broadcast(shape)
    start = x
    if not include_self and combine != "set":
        neutral = {"sum": 0, "prod": 1, "max": x.dtype.lowest, "min": x.dtype.highest}[combine]
        start = g.scatter(x, picks, g.fill(shape, neutral, x.dtype))
    result = g.scatter(start, picks, values, combine)
    if reduce != "mean":
        return result
    counts = g.fill(x.shape, int(include_self), x.dtype)
    counts = g.scatter(counts, picks, g.fill(shape, 1, x.dtype), "sum").maximum(1)
    return result / counts if x.dtype.is_float else result // counts


def true_positions(g: Graph, keep: Tensor) -> Tensor:
    """Where `keep` is not zero, counted through all its axes."""
    keep = keep.reshape([keep.size]).cast(DType.bool)
    return g.emit(cinn.TruePositions, keep, count=g.bind(keep.cast(DType.i64).reduce("sum")))


def compact(g: Graph, values: Tensor, keep: Tensor) -> Tensor:
    """The elements of `values` where `keep`, of the same shape, is true, as a vector."""
    return g.gather(values.reshape([keep.size]), [true_positions(g, keep)], proved=True)


def coordinates(positions: Tensor, shape: Sequence[Dim]) -> list[Tensor]:
    """The index along each axis. Vectors have no integer division, and f64 is exact here."""
    if len(shape) == 1:
        return [positions]
    rest, found = positions.cast(DType.f64), []
    for dim in reversed(shape[1:]):
        quotient = ((rest + 0.5) * (1 / positions.graph.fill([], dim, DType.f64))).apply("floor")
        found.insert(0, rest - quotient * dim)
        rest = quotient
    return [x.cast(DType.i64) for x in (rest, *found)]


@op
def masked_select(g: Graph, x: Tensor, mask: Tensor) -> Tensor:
    return compact(g, *g.align(x, mask))


@op
def nonzero(g: Graph, x: Tensor) -> Tensor:
    """One row of indices for each element that is not zero."""
    positions = true_positions(g, x)
    if not x.rank:
        return g.fill([positions.size, 0], 0, DType.i64)
    return g.stack(coordinates(positions, x.shape), 1)


@op
def multiplex(g: Graph, inputs: list[Tensor], index: Tensor) -> Tensor:
    """Row `i` comes from `inputs[index[i]]`."""
    shape = inputs[0].shape
    places = g.position(index.reshape(shape[:1]), len(inputs), wrap=False).broadcast(shape, [0])
    return g.gather(g.stack(inputs, 0), [places, *range(len(shape))])


@op
def gather_tree(g: Graph, ids: Tensor, parents: Tensor) -> Tensor:
    """The whole sequences of a beam search, from `[steps, batch, beams]` of ids and parents."""
    steps, batch, beams = ids.shape
    parents = g.position(parents.conform(ids.shape, "each id needs a parent"), beams, wrap=False)

    def back(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        step, beam, result = carried
        found, parent = (g.gather(x, [step, 0, beam], proved=True) for x in (ids, parents))
        return step > 0, [step - 1, parent, g.scatter(result, [step, 0, 1], found, proved=True)]

    last = g.fill([], steps - 1, DType.i64)
    return g.loop(last >= 0, [last, g.iota([batch, beams], 1), ids], back)[2]
