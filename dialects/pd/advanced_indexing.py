"""NumPy's indexing by several tensors, and ops that are made of it."""

from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..graph import Graph, Tensor
from .indexing import nonzero
from .operands import number_in, size_of
from .registry import op


def _picks(
    g: Graph, x: Tensor, indices: list[Tensor], axes: tuple[int, ...]
) -> tuple[list[Tensor | int], list[Dim]]:
    """What each axis of `x` is read at, and the shape of what is read."""
    axes = x.axes(axes)
    if not axes or len(axes) != len(indices) or list(axes) != sorted(axes):
        raise ShapeError(f"expected one index tensor for each of the rising axes {list(axes)}")
    common = g.broadcast_shape(*(index.shape for index in indices))
    start = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    end, others = start + len(common), [n for n in range(x.rank) if n not in axes]
    shape = [x.shape[n] for n in others]
    shape[start:start] = common
    picks: dict[int, Tensor | int] = {
        axis: n if n < start else n + len(common) for n, axis in enumerate(others)
    }
    for axis, index in zip(axes, indices):
        places = g.position(index, x.shape[axis])
        picks[axis] = places.broadcast(shape, range(end - index.rank, end))
    return [picks[axis] for axis in range(x.rank)], shape


def _fitted_mask(x: Tensor, mask: Tensor, axis: int) -> Tensor:
    return mask.conform(x.shape[axis : axis + mask.rank], f"a mask must fit the axes of {x}")


def _without_masks(g: Graph, x: Tensor, indices: list[Tensor]) -> list[Tensor]:
    found: list[Tensor] = []
    for index in indices:
        if index.dtype is DType.bool:
            rows = nonzero(g, _fitted_mask(x, index, len(found)))
            found += [rows.pick(1, n) for n in range(index.rank)]
        else:
            found.append(index)
    return found


@op
def index_get(g: Graph, x: Tensor, indices: list[Tensor], *, axes: tuple[int, ...]) -> Tensor:
    """The broadcast indices take the place of `axes` if those are neighbours, else come first."""
    return g.gather(x, _picks(g, x, indices, axes)[0])


@op
def index_put(
    g: Graph,
    x: Tensor,
    indices: list[Tensor],
    values: Tensor,
    *,
    axes: tuple[int, ...] | None = None,
    accumulate: bool = False,
) -> Tensor:
    """`x` with `values` stored in, or added to, what `index_get` reads.

    Without `axes`, the indices are for the first axes, and a bool mask covers several.
    """
    if axes is None and any(index.dtype is DType.bool for index in indices):
        if len(indices) == 1 and values.size == 1:
            mask = _fitted_mask(x, indices[0], 0).unsqueeze(range(indices[0].rank, x.rank))
            value = values.reshape([])
            if accumulate:
                value = x | value if x.dtype is DType.bool else x + value
            return g.where(mask, value, x)
        indices = _without_masks(g, x, indices)
    picks, shape = _picks(g, x, indices, axes or tuple(range(len(indices))))
    values = values.squeeze(range(values.rank - len(shape))).broadcast(shape)
    return g.scatter(x, picks, values, "sum" if accumulate else "set")


@op
def masked_scatter(g: Graph, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`x` with the elements of `source`, in order, in the places where `mask` is true."""
    x, mask = g.align(x, mask.cast(DType.bool))
    taken = mask.reshape([x.size]).cast(DType.i64)
    g.check(taken.reduce("sum") <= source.size, "the source has too few elements for the mask")
    padded = source.reshape([source.size]).pad([1], [0])
    return g.where(mask, g.gather(padded, [taken.scan("sum", 0).reshape(x.shape)]), x)


def owners_of(g: Graph, starts: Tensor, total: Dim) -> Tensor:
    """For each of `total` places, the last of the rising `starts` that is not past it."""
    ones = g.fill(starts.shape, 1, DType.i64)
    marks = g.scatter(g.fill([total + 1], 0, DType.i64), [starts], ones, "sum")
    return marks.narrow(0, 0, total, proved=True).scan("sum", 0) - 1


@op
def repeated_positions(g: Graph, counts: Tensor) -> Tensor:
    """A vector in which each position `i` stands `counts[i]` times."""
    wide = counts.cast(DType.i64)
    g.check(wide >= 0, "a count must not be negative")
    return owners_of(g, wide.scan("sum", 0) - wide, wide.reduce("sum").as_size()).cast(counts.dtype)


@op
def embedding_bag(
    g: Graph,
    weight: Tensor,
    index: Tensor,
    offsets: Tensor,
    factors: Tensor | None = None,
    *,
    mode: str = "sum",
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Tensor:
    """The `sum`, `mean` or `max` of the rows in each bag. An empty bag gives 0."""
    if mode not in ("sum", "mean", "max"):
        raise UnsupportedError(f"the mode {mode!r} is not supported")
    rows, count = g.take(weight, index, 0, wrap=False).widened(), offsets.size - include_last_offset
    rows = rows if factors is None else rows * factors.widened().unsqueeze(1)
    owners = owners_of(g, g.position(offsets, index.size + 1, wrap=False), index.size)
    # What belongs to no bag lands in a spare one at the end.
    owners = g.where(index.eq(padding_idx) | (owners < 0), count, owners)
    start, combine = (rows.dtype.lowest, "max") if mode == "max" else (0, "sum")
    bags = g.fill([count + 1, weight.shape[1]], start, rows.dtype)
    bags = g.scatter(bags, [owners.unsqueeze(1), 1], rows, combine)
    if mode != "sum":
        ones = g.fill(index.shape, 1, rows.dtype)
        sizes = g.scatter(g.fill([count + 1], 0, rows.dtype), [owners], ones, "sum").unsqueeze(1)
        bags = bags / sizes.maximum(1) if mode == "mean" else g.where(sizes > 0, bags, 0)
    return bags.narrow(0, 0, count).cast(weight.dtype)


@op
def diagonal(g: Graph, x: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal becomes the last axis."""
    pair = x.axes([axis1, axis2])
    x = x.transpose([*(n for n in range(x.rank) if n not in pair), *pair])
    *outer, rows, columns = x.shape
    down, right = max(-offset, 0), max(offset, 0)
    count = g.env.simplify(dx.maximum(dx.minimum(rows - down, columns - right), 0))
    flat = x.reshape([*outer, rows * columns])
    return flat.narrow(-1, down * columns + right, count, columns + 1, proved=True)


@op
def tensor_unfold(g: Graph, x: Tensor, *, axis: int, size: Dim, step: int) -> Tensor:
    """Windows of `size` along `axis`, `step` apart. Their own axis comes last."""
    if not x.rank:
        return x.reshape([1]).narrow(0, 0, size)
    return x.window([x.axis(axis)], [size], [step], [1])


@op
def running(g: Graph, x: Tensor, *, kind: str, axis: int = -1) -> Tensor:
    """The `sum`, `prod`, `max` or `min` of each element and those before it."""
    return x.scan(kind, axis) if x.rank else x


@op
def max_pool_positions(
    g: Graph,
    x: Tensor,
    pooled: Tensor,
    *,
    window: tuple[int, ...],
    strides: tuple[int, ...],
    paddings: tuple[int, ...],
    dilations: tuple[int, ...],
) -> Tensor:
    """Where each maximum in `pooled` first occurs, counted through the last axes of `x`."""
    lead = x.rank - len(window)
    shape, flat, picks = [*pooled.shape, *window], g.fill([], 0, DType.i64), []
    inside = g.fill([], True, DType.bool)
    for n, (size, step, before, gap) in enumerate(
        zip(x.shape[lead:], strides, paddings, dilations, strict=True)
    ):
        at = g.iota(shape, lead + n) * step + g.iota(shape, x.rank + n) * gap - before
        flat, inside = flat * size + at, inside & (at >= 0) & (at < size)
        picks.append(at)
    seen, own = g.gather(x, [*range(lead), *picks]), range(x.rank, len(shape))
    found = inside & (seen.eq(pooled.unsqueeze(own)) | seen.ne(seen))
    return g.where(found, flat, DType.i64.highest).reduce("min", own)


@op
def index_sample(g: Graph, x: Tensor, index: Tensor) -> Tensor:
    """From each row of `x`, the elements that the same row of `index` names."""
    index = index.conform([x.shape[0], index.shape[1]], f"{x} and {index} must have equal rows")
    return g.gather(x, [0, g.position(index, x.shape[1], wrap=False)])


@op
def index_add(g: Graph, x: Tensor, index: Tensor, values: Tensor, *, axis: int = 0) -> Tensor:
    return index_put(g, x, [index], values, axes=(axis,), accumulate=True)


@op
def repeat_interleave_with_tensor_index(
    g: Graph, x: Tensor, repeats: Tensor, *, axis: int = 0, output_size: int = -1
) -> Tensor:
    """Slice `i` along `axis` stands `repeats[i]` times."""
    repeats = repeats.conform([x.shape[x.axis(axis)]], "each slice must have a count")
    places = repeated_positions(g, repeats)
    if output_size >= 0:
        places = places.conform([output_size], "the counts must add up to the output size")
    return g.take(x, places, axis, wrap=False)


@op
def sequence_mask(g: Graph, x: Tensor, width: Tensor, *, out_dtype: DType = DType.i64) -> Tensor:
    """A row of `x[i]` ones for each length, and then zeros. A negative `width` is the longest."""
    lengths = x.cast(DType.i64)
    given = (known := number_in(width)) is None or known >= 0
    count = size_of(width) if given else lengths.reduce("max").as_size()
    return (g.iota([count]) < lengths.unsqueeze(-1)).cast(out_dtype)
