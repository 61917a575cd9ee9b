"""Ops that choose among the rows of their operands, so that the data decides how many are left."""

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..graph import Graph, Tensor
from .indexing import compact, nonzero
from .registry import op
from .sorting import argsort


def _differs(a: Tensor, b: Tensor) -> Tensor:
    """All NaNs count as one value."""
    return a.ne(b) & (a.eq(a) | b.eq(b)) if a.dtype.is_float else a.ne(b)


def _row_order(g: Graph, rows: Tensor) -> Tensor:
    """The stable order of the rows of a matrix: one sort for each column, from the last."""
    count, width = rows.shape
    if width == 1:
        return argsort(g, rows.squeeze(1))[1]

    def by_column(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        column, order = carried
        moves = argsort(g, g.gather(rows, [order, column], proved=True))[1]
        return column > 0, [column - 1, g.gather(order, [moves], proved=True)]

    last = g.fill([], width - 1, DType.i64)
    return g.loop(last >= 0, [last, g.iota([count])], by_column)[1]


@op
def unique_slices(g: Graph, x: Tensor, *, axis: int = 0, rising: bool = True) -> list[Tensor]:
    """The distinct slices, where each first occurs, which one each slice is, and their counts.

    They are sorted if `rising`, and else in the order in which they first occur.
    """
    moved = x.move_axis(axis, 0)
    rows = moved.reshape([size := moved.shape[0], dx.product(moved.shape[1:])])
    order, at = _row_order(g, rows), g.iota([size])
    before = g.gather(order, [at - 1], proved=True)
    picked = (
        g.gather(rows, [n.broadcast(rows.shape, [0]), 1], proved=True) for n in (order, before)
    )
    new = _differs(*picked).reduce("max", 1) | at.eq(0)
    first = compact(g, order, new)
    kinds = g.scatter(at, [order], new.cast(DType.i64).scan("sum", 0) - 1, proved=True)
    if not rising:
        first, moves = argsort(g, first)
        places = g.scatter(moves, [moves], g.iota(moves.shape), proved=True)
        kinds = g.gather(places, [kinds], proved=True)
    zeros, ones = g.fill(first.shape, 0, DType.i64), g.fill([size], 1, DType.i64)
    return [g.take(x, first, axis), first, kinds, g.scatter(zeros, [kinds], ones, "sum", True)]


def _corners(boxes: Tensor, centred: bool) -> list[Tensor]:
    """The two low coordinates, then the two high ones."""
    a, b, c, d = (boxes.pick(-1, n) for n in range(4))
    if centred:
        return [a - c * 0.5, b - d * 0.5, a + c * 0.5, b + d * 0.5]
    return [a.minimum(c), b.minimum(d), a.maximum(c), b.maximum(d)]


def _overlap(g: Graph, one: list[Tensor], other: list[Tensor]) -> Tensor:
    """The intersection over the union."""
    sides = [one[n + 2].minimum(other[n + 2]) - one[n].maximum(other[n]) for n in (0, 1)]
    shared = sides[0].maximum(0) * sides[1].maximum(0)
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (one, other)]
    return g.where(shared > 0, shared / (areas[0] + areas[1] - shared), 0)


@op
def select_boxes(
    g: Graph,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor,
    overlap: Tensor,
    least: Tensor | None = None,
    *,
    centred: bool = False,
) -> Tensor:
    """Non-maximum suppression of `[batch, count, 4]` by scores of `[batch, classes, count]`.

    Gives rows of image, class and box: at `most` so many for each class, by falling score, above
    `least`. A box is two opposite corners or, if `centred`, a centre and a size.
    """
    if scores.rank != 3:
        raise ShapeError(f"the scores must have rank 3, unlike {scores}")
    batch, classes, count = shape = scores.shape
    boxes = boxes.conform([batch, count, 4], "each score must have a box").widened()
    scores, at, most = scores.widened(), g.iota(shape, 2), most.reshape([]).minimum(count)
    corners = [x.broadcast(shape, [0, 2]) for x in _corners(boxes, centred)]
    alive = scores.eq(scores) if least is None else scores > least.reshape([]).cast(scores.dtype)

    def select(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        done, alive, chosen = carried
        top = g.where(alive, scores, scores.dtype.lowest).reduce("max", 2, keepdim=True)
        best = g.where(alive & scores.eq(top), at, count).reduce("min", 2)
        picks = [g.iota(best.shape, 0), best]
        box = [g.gather(x, picks, proved=True).unsqueeze(2) for x in _corners(boxes, centred)]
        covered = _overlap(g, corners, box) > overlap.reshape([]).cast(boxes.dtype)
        alive = alive & ~covered & at.ne(best.unsqueeze(2))
        chosen = g.scatter(chosen, [0, 1, done], best, proved=True)
        return alive.reduce("max") & (done + 1 < most), [done + 1, alive, chosen]

    first = [
        g.fill([], 0, DType.i64),
        alive,
        g.fill([batch, classes, most.as_size()], count, DType.i64),
    ]
    chosen = g.loop(alive.reduce("max") & (most > 0), first, select)[2]
    places = nonzero(g, chosen < count)
    picks: list[Tensor | int] = [places.pick(1, n) for n in range(3)]
    return g.concat([places.narrow(1, 0, 2), g.gather(chosen, picks, True).unsqueeze(1)], 1)
