"""Non-maximum suppression, as ONNX and Paddle define it.

Each takes the best candidates of every class, as many as the fullest class has, in order of score.
"""

from typing import NamedTuple

from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from .. import cinn
from ..graph import Graph, Tensor
from ..graph.tensor import Like
from .indexing import coordinates, true_positions
from .registry import op
from .sorting import best_eligible, from_rows


class Candidates(NamedTuple):
    """Rows by falling score. `boxes` has an axis of the four coordinates before the last."""

    order: Tensor
    scores: Tensor
    alive: Tensor
    boxes: Tensor


def _candidates(
    g: Graph, boxes: Tensor, scores: Tensor, eligible: Tensor, most: int = -1
) -> Candidates:
    """For scores of `[batch, classes, count]`, and boxes of `[batch, classes or 1, count, 4]`."""
    counts = eligible.cast(DType.i32).reduce("sum", 2, keepdim=True)
    width = counts.reduce("max").minimum(most) if most >= 0 else counts.reduce("max")
    order = best_eligible(g, scores, eligible, width.as_size())
    return _in_order(g, boxes, scores, order, g.iota(order.shape, 2) < counts.cast(DType.i64))


def _in_order(g: Graph, boxes: Tensor, scores: Tensor, order: Tensor, alive: Tensor) -> Candidates:
    shape = [*order.shape[:2], 4, order.shape[2]]
    kind = g.fill(shape, 0, DType.i64) if boxes.shape[1] == 1 else 1
    picked = g.gather(boxes, [0, kind, order.broadcast(shape, [0, 1, 3]), 2], proved=True)
    return Candidates(order, from_rows(g, scores, order), alive, picked)


def _compacted(g: Graph, eligible: Tensor) -> tuple[Tensor, Tensor]:
    """The positions in each row that are `eligible`, padded to one length, and which exist."""
    *lead, length = eligible.shape
    flat = true_positions(g, eligible)
    row, rows = flat // dx.maximum(length, 1), dx.product(lead)
    ones = g.fill(flat.shape, 1, DType.i64)
    counts = g.scatter(g.fill([rows], 0, DType.i64), [row], ones, "sum", proved=True)
    rank = g.iota(flat.shape) - g.gather(counts.scan("sum", 0) - counts, [row], proved=True)
    width = counts.reduce("max").as_size()
    places = g.scatter(
        g.fill([rows, width], 0, DType.i64), [row, rank], flat - row * length, proved=True
    )
    exists = g.iota(places.shape, 1) < counts.unsqueeze(1)
    return places.reshape([*lead, width]), exists.reshape([*lead, width])


def _all_candidates(g: Graph, boxes: Tensor, scores: Tensor, eligible: Tensor) -> Candidates:
    """Few scores pass a threshold, so they are picked out before they are sorted."""
    places, alive = _compacted(g, eligible)
    ranks = best_eligible(g, from_rows(g, scores, places), alive, places.shape[2])
    return _in_order(g, boxes, scores, from_rows(g, places, ranks), alive)


def suppress(
    g: Graph, boxes: Tensor, alive: Tensor, threshold: Like, most: Like, *, offset: int = 0,
    touching: bool = False, eta: float = 1.0,
) -> Tensor:  # fmt: skip
    limits = (
        x.reshape([]).cast(dtype) if isinstance(x, Tensor) else g.fill([], x, dtype)
        for x, dtype in ((threshold, boxes.dtype), (most, DType.i64))
    )
    return g.emit(cinn.Suppress, boxes, alive, *limits, offset=offset, touching=touching, eta=eta)


def _corners(g: Graph, boxes: Tensor, centred: bool) -> Tensor:
    """The two low coordinates, then the two high ones, along the axis before the last."""
    first, second = (boxes.narrow(-2, n, 2) for n in (0, 2))
    if centred:
        return g.concat([first - second * 0.5, first + second * 0.5], -2)
    return g.concat([first.minimum(second), first.maximum(second)], -2)


def _check_scores(scores: Tensor) -> None:
    if scores.rank != 3:
        raise ShapeError(f"the scores must have rank 3, unlike {scores}")


def _shared_boxes(boxes: Tensor, scores: Tensor) -> Tensor:
    _check_scores(scores)
    batch, _, count = scores.shape
    return boxes.conform([batch, count, 4], "each score must have a box").widened().unsqueeze(1)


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
    boxes, scores = _shared_boxes(boxes, scores), scores.widened()
    if least is None:
        found = _candidates(g, boxes, scores, scores.eq(scores))
    else:
        found = _all_candidates(g, boxes, scores, scores > least.reshape([]).cast(scores.dtype))
    kept = suppress(g, _corners(g, found.boxes, centred), found.alive, overlap, most)
    image, kind, rank = coordinates(true_positions(g, kept), kept.shape)
    return g.stack([image, kind, g.gather(found.order, [image, kind, rank], proved=True)], 1)


@op
def nms(g: Graph, x: Tensor, *, threshold: float = 1.0) -> Tensor:
    """The indices of the boxes that are kept, when they are taken in the order that they have."""
    boxes = x.conform([x.shape[0], 4], "a box has four coordinates").widened().move_axis(0, 1)
    alive = g.fill(x.shape[:1], True, DType.bool)
    return true_positions(g, suppress(g, boxes, alive, threshold, x.shape[0]))


def _best_of_image(g: Graph, scores: Tensor, kept: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The flat places of the `most` best that are kept in each image, and which of them exist."""
    shape = [kept.shape[0], dx.product(kept.shape[1:])]
    counts = kept.reshape(shape).cast(DType.i64).reduce("sum", 1, keepdim=True)
    width = counts.reduce("max").minimum(most) if most >= 0 else counts.reduce("max")
    order = best_eligible(g, scores.reshape(shape), kept.reshape(shape), width.as_size())
    return order, g.iota(order.shape, 1) < counts


def _detections(g: Graph, found: Candidates, scores: Tensor, at: list[Tensor]) -> Tensor:
    """Rows of class, score and box, for the candidates `at` an image, a class and a rank."""
    image, kind, rank = (x.broadcast([x.size, 4], [0]) for x in at)
    boxes = g.gather(found.boxes, [image, kind, 1, rank], proved=True)
    columns = at[1].cast(boxes.dtype), g.gather(scores, at, proved=True).cast(boxes.dtype)
    return g.concat([g.stack(columns, 1), boxes], 1)


def _per_image(g: Graph, kept: Tensor) -> Tensor:
    return kept.cast(DType.i32).reduce("sum", range(1, kept.rank))


def _by_image(g: Graph, boxes: Tensor, scores: Tensor, counts: Tensor) -> list[Tensor]:
    """Rows for the regions of all images, padded to a batch. Gives also which exist, and where."""
    total, classes = scores.shape
    boxes = boxes.conform([total, classes, 4], "each score must have a box")
    counts = counts.reshape([counts.size]).cast(DType.i64)
    g.check((counts >= 0) & counts.reduce("sum").eq(total), "the counts must add up to the boxes")
    shape = [counts.size, classes, counts.reduce("max").as_size()]
    rows = (counts.scan("sum", 0) - counts).broadcast(shape, [0]) + g.iota(shape, 2)
    picked = g.gather(boxes, [rows.broadcast([*shape, 4], [0, 1, 2]), 1, 3], proved=True)
    exists = g.iota(shape, 2) < counts.broadcast(shape, [0])
    return [picked.widened(), g.gather(scores, [rows, 1], proved=True), exists, rows]


@op
def multiclass_nms3(
    g: Graph, bboxes: Tensor, scores: Tensor, rois_num: Tensor | None = None, *,
    score_threshold: float, nms_top_k: int, keep_top_k: int, nms_threshold: float = 0.3,
    normalized: bool = True, nms_eta: float = 1.0, background_label: int = 0,
) -> list[Tensor]:  # fmt: skip
    """Rows of class, score and box; the index of each; and how many each image has.

    Scores are `[batch, classes, count]` for shared boxes, or with `rois_num` they are
    `[count, classes]`, and each has a box of its own.
    """
    has_own_boxes = scores.rank == 2
    if not has_own_boxes:
        boxes, exists = _shared_boxes(bboxes, scores), g.fill([], True, DType.bool)
        indices = g.iota(scores.shape, 0) * scores.shape[2] + g.iota(scores.shape, 2)
    elif rois_num is None:
        raise UnsupportedError("scores of rank 2 need rois_num")
    else:
        boxes, scores, exists, rows = _by_image(g, bboxes, scores, rois_num)
        indices = rows * scores.shape[1] + g.iota(scores.shape, 1)
    scores = scores.widened()
    eligible = exists & (scores > score_threshold) & g.iota(scores.shape, 1).ne(background_label)
    found = _candidates(g, boxes, scores, eligible, nms_top_k)
    most = keep_top_k if keep_top_k >= 0 else scores.shape[2]
    rules = {"offset": int(not normalized), "touching": True, "eta": nms_eta}
    kept = suppress(g, found.boxes, found.alive, nms_threshold, most, **rules)
    if keep_top_k >= 0:
        places, is_real = _best_of_image(g, found.scores, kept, keep_top_k)
        nothing = g.fill([kept.shape[0], dx.product(kept.shape[1:])], False, DType.bool)
        kept = g.scatter(nothing, [0, places], is_real, proved=True).reshape(kept.shape)
    if has_own_boxes:  # These are listed by index within a class, and not by score.
        ranks = g.where(kept, g.iota(kept.shape, 2), -1)
        ranks = g.scatter(
            g.fill(scores.shape, -1, DType.i64), [0, 1, found.order], ranks, proved=True
        )
        image, kind, box = coordinates(true_positions(g, ranks >= 0), ranks.shape)
        rank = g.gather(ranks, [image, kind, box], proved=True)
    else:
        image, kind, rank = coordinates(true_positions(g, kept), kept.shape)
    index = g.gather(from_rows(g, indices, found.order), [image, kind, rank], proved=True)
    rows = _detections(g, found, found.scores, [image, kind, rank]).cast(bboxes.dtype)
    return [rows, index.cast(DType.i32).unsqueeze(1), _per_image(g, kept)]


def _pairwise_overlap(g: Graph, boxes: Tensor, offset: int) -> Tensor:
    """Of each box with each box before it, and else 0."""
    one, other = ([boxes.pick(-2, n).unsqueeze(axis) for n in range(4)] for axis in (-1, -2))
    x, y = (one[n + 2].minimum(other[n + 2]) - one[n].maximum(other[n]) for n in (0, 1))
    shared = (x + offset) * (y + offset)

    def area(box: list[Tensor]) -> Tensor:
        width, height = box[2] - box[0], box[3] - box[1]
        return g.where((width < 0) | (height < 0), 0, (width + offset) * (height + offset))

    is_earlier = g.iota(x.shape, x.rank - 1) < g.iota(x.shape, x.rank - 2)
    return g.where(is_earlier & (x >= 0) & (y >= 0), shared / (area(one) + area(other) - shared), 0)


@op
def matrix_nms(
    g: Graph, bboxes: Tensor, scores: Tensor, *, score_threshold: float, nms_top_k: int,
    keep_top_k: int, post_threshold: float = 0.0, use_gaussian: bool = False,
    gaussian_sigma: float = 2.0, background_label: int = 0, normalized: bool = True,
) -> list[Tensor]:  # fmt: skip
    """Like `multiclass_nms3`, but overlaps only lower scores, and rows come by falling score."""
    boxes, scores = _shared_boxes(bboxes, scores), scores.widened()
    eligible = (scores > score_threshold) & g.iota(scores.shape, 1).ne(background_label)
    found = _candidates(g, boxes, scores, eligible, nms_top_k)
    overlap = _pairwise_overlap(g, found.boxes, int(not normalized))
    worst = g.where(overlap > 0, overlap, 0).reduce("max", -1).unsqueeze(-2)
    if use_gaussian:
        decay = ((worst * worst - overlap * overlap) * gaussian_sigma).apply("exp")
    else:
        decay = (1 - overlap) / (1 - worst)
    lowered = found.scores * g.where(decay < 1, decay, 1).reduce("min", -1).minimum(1)
    places, is_real = _best_of_image(
        g, lowered, found.alive & (lowered > post_threshold), keep_top_k
    )
    image, position = coordinates(true_positions(g, is_real), is_real.shape)
    at = [image, *coordinates(g.gather(places, [image, position], proved=True), lowered.shape[1:])]
    index = image * scores.shape[2] + g.gather(found.order, at, proved=True)
    rows = _detections(g, found, lowered, at).cast(bboxes.dtype)
    return [rows, index.cast(DType.i32).unsqueeze(1), _per_image(g, is_real)]
