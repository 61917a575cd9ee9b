"""The boxes of Paddle's detectors: anchors, their decoding, proposals and regions."""

import math

from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..graph import Graph, Tensor
from .activation import sigmoid
from .advanced_indexing import owners_of
from .indexing import coordinates, true_positions
from .registry import op
from .sampling import sample_boxes
from .sorting import from_rows, order_of
from .suppression import suppress

Floats = tuple[float, ...]
MAX_LOG_SCALE = math.log(1000 / 16)
"""A proposal's side grows by at most this."""


def _parts(x: Tensor) -> tuple[Tensor, Tensor]:
    """The first two and the last two of the four numbers along the last axis."""
    x = x.conform([*x.shape[:-1], 4], "a box has four coordinates")
    return x.narrow(-1, 0, 2), x.narrow(-1, 2, 2)


def _centre_and_size(boxes: Tensor, offset: int) -> tuple[Tensor, Tensor]:
    low, high = _parts(boxes)
    size = high - low + offset
    return low + size * 0.5, size


def _decoded(
    g: Graph, deltas: Tensor, priors: Tensor, offset: int, limit: float = math.inf
) -> Tensor:
    (shift, growth), (centre, size) = _parts(deltas), _centre_and_size(priors, offset)
    centre, half = shift * size + centre, growth.minimum(limit).apply("exp") * size * 0.5
    return g.concat([centre - half, centre + half - offset], -1)


@op
def box_coder(
    g: Graph, prior_box: Tensor, prior_box_var: Tensor | None, target_box: Tensor, *,
    code_type: str = "encode_center_size", box_normalized: bool = True, axis: int = 0,
    variance: Floats = (),
) -> Tensor:  # fmt: skip
    """Boxes as shifts and growths of priors, or with `decode_center_size` the reverse."""
    offset, factors = int(not box_normalized), prior_box_var
    if factors is None:
        factors = g.constant(variance or [1] * 4, prior_box.dtype, [1, 4])
    if code_type == "decode_center_size":
        priors, factors = (x.unsqueeze(axis) for x in (prior_box, factors))
        return _decoded(g, target_box * factors, priors, offset)
    if code_type != "encode_center_size":
        raise UnsupportedError(f"the code type {code_type!r} is not supported")
    (centre, size), (low, high) = (
        _centre_and_size(prior_box, offset),
        _parts(target_box.unsqueeze(1)),
    )
    shift, growth = (
        ((low + high) * 0.5 - centre) / size,
        abs((high - low + offset) / size).apply("log"),
    )
    return g.concat([shift, growth], -1) / factors


def _prior_sizes(
    least: Floats, most: Floats, ratios: Floats, flip: bool, square_first: bool
) -> list[Floats]:
    """The width and the height of each prior of one cell."""
    distinct = [1.0]
    for ratio in ratios:
        if all(abs(ratio - other) >= 1e-6 for other in distinct):
            distinct += [ratio, 1 / ratio] if flip else [ratio]
    if most and len(most) != len(least):
        raise ShapeError("expected a maximum size for each minimum size, or none")
    sizes: list[Floats] = []
    for n, side in enumerate(least):
        square, *others = [(side * math.sqrt(x), side / math.sqrt(x)) for x in distinct]
        larger = [(math.sqrt(side * most[n]),) * 2] if most else []
        sizes += [square, *larger, *others] if square_first else [square, *others, *larger]
    return sizes


@op
def prior_box(
    g: Graph, x: Tensor, image: Tensor, *, min_sizes: Floats, max_sizes: Floats = (),
    aspect_ratios: Floats = (), variances: Floats = (), flip: bool = True, clip: bool = True,
    step_w: float = 0.0, step_h: float = 0.0, offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> list[Tensor]:  # fmt: skip
    """SSD's anchors for each cell of `x`, as shares of the `image`, and their variances."""
    sizes = _prior_sizes(min_sizes, max_sizes, aspect_ratios, flip, min_max_aspect_ratios_order)
    real, shape = x.dtype.working, [*x.shape[2:], len(sizes), 1]
    lows, highs = [], []
    for n, (axis, step) in enumerate(((3, step_w), (2, step_h))):
        extent = g.fill([], image.shape[axis], real)
        centre = (g.iota(shape, axis - 2, real) + offset) * (
            step if step_w and step_h else extent / x.shape[axis]
        )
        half = g.constant([size[n] / 2 for size in sizes], real, [len(sizes), 1])
        lows.append((centre - half) / extent)
        highs.append((centre + half) / extent)
    boxes = g.concat(lows + highs, -1)
    boxes = (boxes.clip(0, 1) if clip else boxes).cast(x.dtype)
    return [boxes, g.constant(variances, x.dtype).broadcast(boxes.shape)]


@op
def yolo_box(
    g: Graph, x: Tensor, img_size: Tensor, *, anchors: tuple[int, ...], class_num: int = 1,
    conf_thresh: float = 0.01, downsample_ratio: int = 32, clip_bbox: bool = True,
    scale_x_y: float = 1.0, iou_aware: bool = False, iou_aware_factor: float = 0.5,
) -> list[Tensor]:  # fmt: skip
    """The boxes and class scores of a YOLO head. Those under `conf_thresh` are zeros."""
    (batch, _, height, width), count, wide = x.shape, len(anchors) // 2, x.widened()
    first = count if iou_aware else 0
    wide = wide.conform(
        [batch, first + count * (5 + class_num), height, width], "the channels must fit the anchors"
    )
    head = wide.narrow(1, first, count * (5 + class_num)).reshape(
        [batch, count, 5 + class_num, height, width]
    )
    head = head.move_axis(2, -1)
    confidence = sigmoid(g, head.narrow(-1, 4, 1))
    if iou_aware:
        overlap = sigmoid(g, wide.narrow(1, 0, count).unsqueeze(-1))
        confidence = confidence.apply("pow", 1 - iou_aware_factor) * overlap.apply(
            "pow", iou_aware_factor
        )
    image = (
        img_size.conform([batch, 2], "each image needs a size")
        .flip(1)
        .cast(wide.dtype)
        .reshape([batch, 1, 1, 1, 2])
    )
    grid = g.constant([width, height], DType.i64).cast(wide.dtype)
    cell = g.stack([g.iota([height, width], axis, wide.dtype) for axis in (1, 0)], -1)
    centre = (
        (cell + sigmoid(g, head.narrow(-1, 0, 2)) * scale_x_y - 0.5 * (scale_x_y - 1))
        * image
        / grid
    )
    anchor = g.constant(anchors, wide.dtype, [count, 1, 1, 2])
    half = head.narrow(-1, 2, 2).apply("exp") * anchor * image / (grid * downsample_ratio) * 0.5
    low, high = centre - half, centre + half
    boxes = g.concat([low.maximum(0), high.minimum(image - 1)] if clip_bbox else [low, high], -1)
    scores = confidence * sigmoid(g, head.narrow(-1, 5, class_num))
    return [
        g.where(confidence < conf_thresh, 0, y)
        .reshape([batch, count * height * width, y.shape[-1]])
        .cast(x.dtype)
        for y in (boxes, scores)
    ]


@op
def generate_proposals(
    g: Graph, scores: Tensor, bbox_deltas: Tensor, im_shape: Tensor, anchors: Tensor,
    variances: Tensor, *, pre_nms_top_n: int, post_nms_top_n: int, nms_thresh: float,
    min_size: float, eta: float = 1.0, pixel_offset: bool = True,
) -> list[Tensor]:  # fmt: skip
    """The regions of all images, their scores, and how many each has, which is at least one."""
    batch, total, offset = scores.shape[0], dx.product(scores.shape[1:]), int(pixel_offset)
    scores = scores.move_axis(1, -1).reshape([batch, total])
    count = dx.minimum(total, pre_nms_top_n) if pre_nms_top_n > 0 else total
    g.require(total, ">=", 1, "there must be an anchor")
    order = order_of(g, scores, count, descending=True)
    rows = order.broadcast([batch, count, 4], [0, 1])
    deltas = g.gather(
        bbox_deltas.move_axis(1, -1).reshape([batch, total, 4]), [0, rows, 2], proved=True
    )
    priors, factors = (
        g.gather(x.reshape([total, 4]), [rows, 2], proved=True) for x in (anchors, variances)
    )
    image = (
        im_shape.narrow(1, 0, 2).flip(1).conform([batch, 2], "each image needs a size").unsqueeze(1)
    )
    boxes = _decoded(g, deltas * factors, priors, offset, MAX_LOG_SCALE)
    boxes = boxes.minimum(g.concat([image, image], -1) - offset).maximum(0)
    centre, size = _centre_and_size(boxes, offset)
    fits = size >= max(min_size, 1)
    kept = (fits & (centre <= image) if pixel_offset else fits).reduce("min", -1)
    if nms_thresh > 0:
        most = post_nms_top_n if post_nms_top_n > 0 else count
        kept = suppress(
            g, boxes.move_axis(1, 2), kept, nms_thresh, most, offset=offset, touching=True, eta=eta
        )
    listed = kept | (~kept.reduce("max", 1, keepdim=True) & g.iota(kept.shape, 1).eq(0))
    at = coordinates(true_positions(g, listed), listed.shape)
    results = g.where(
        kept.unsqueeze(-1), g.concat([boxes, from_rows(g, scores, order).unsqueeze(-1)], -1), 0
    )
    results = g.gather(results, [*(x.broadcast([x.size, 5], [0]) for x in at), 1], proved=True)
    return [
        results.narrow(1, 0, 4),
        results.narrow(1, 4, 1),
        listed.cast(DType.i32).reduce("sum", 1),
    ]


def _images_of(g: Graph, boxes: Tensor, counts: Tensor | None) -> Tensor:
    """The image of each box, from how many boxes each image has."""
    if counts is None:
        return g.fill(boxes.shape[:1], 0, DType.i64)
    counts = counts.reshape([counts.size]).cast(DType.i64)
    fits = (counts >= 0) & counts.reduce("sum").eq(boxes.shape[0])
    g.check(fits, "the counts must add up to the boxes")
    return owners_of(g, counts.scan("sum", 0) - counts, boxes.shape[0])


@op
def distribute_fpn_proposals(
    g: Graph, fpn_rois: Tensor, rois_num: Tensor | None = None, *, min_level: int, max_level: int,
    refer_level: int, refer_scale: int, pixel_offset: bool = False,
) -> list[Tensor]:  # fmt: skip
    """The regions of each level, then each level's count for each image, then where each went."""
    low, high = _parts(fpn_rois)
    area = g.where(
        (high < low).reduce("max", 1), 0, (high - low + int(pixel_offset)).reduce("prod", 1)
    )
    level = (
        (area.apply("sqrt") / refer_scale + 1e-6).cast(DType.f64).apply("log") / math.log(2)
    ).cast(area.dtype) + refer_level
    level = level.apply("floor").cast(DType.i64).clip(min_level, max_level)
    images, batch = _images_of(g, fpn_rois, rois_num), 1 if rois_num is None else rois_num.size
    members = [level.eq(n) for n in range(min_level, max_level + 1)]
    places, zeros = [true_positions(g, x) for x in members], g.fill([batch], 0, DType.i32)
    regions = [g.gather(fpn_rois, [x.broadcast([x.size, 4], [0]), 1], proved=True) for x in places]
    counts = [g.scatter(zeros, [images], x.cast(DType.i32), "sum", proved=True) for x in members]
    order = order_of(g, level.cast(DType.i32))
    restore = g.scatter(order, [order], g.iota(order.shape), proved=True)
    return [*regions, *counts, restore.cast(DType.i32).unsqueeze(1)]


@op
def roi_align(
    g: Graph, x: Tensor, boxes: Tensor, boxes_num: Tensor | None = None, *, pooled_height: int = 1,
    pooled_width: int = 1, spatial_scale: float = 1.0, sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:  # fmt: skip
    """`sample_boxes`, for boxes that are listed image by image."""
    return sample_boxes(
        g, x, boxes, _images_of(g, boxes, boxes_num), size=(pooled_height, pooled_width),
        samples=max(sampling_ratio, 0), scale=spatial_scale, aligned=aligned,
    )  # fmt: skip
