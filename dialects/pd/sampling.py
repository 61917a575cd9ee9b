"""Reads images between their pixels, at places that the data gives."""

import functools
import itertools
import operator
from collections.abc import Sequence

from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ...shape_infer.rules import window_count
from ..graph import Graph, Tensor
from .kinks import bounded
from .operands import Ints, sizes_of
from .registry import op
from .resizing import MIN_CHANNELS, cubic_weight

Taps = list[tuple[Tensor, Tensor]]
"""Whole coordinates along one axis, each with its weight."""


def _taps(g: Graph, at: Tensor, method: str) -> Taps:
    if method == "nearest":
        return [(at.apply("round"), g.fill([], 1, at.dtype))]
    below = at.apply("floor")
    if method == "linear":
        return [(below, 1 - (at - below)), (below + 1, at - below)]
    return [(below + n, cubic_weight(g, abs(at - below - n), -0.75)) for n in range(-1, 3)]


def _terms(
    g: Graph, x: Tensor, shape: Sequence[Dim], lead: list[Tensor | int], taps: list[Taps],
    trail: Sequence[int] = (),
) -> list[Tensor]:  # fmt: skip
    """Each weighted pixel, in `shape`. `lead` and `trail` pick the other axes. Outside is 0."""
    axes = [
        [
            [
                y.broadcast(shape)
                for y in (at.cast(DType.i64), weight.cast(x.dtype), (at >= 0) & (at < size))
            ]
            for at, weight in along
        ]
        for along, size in zip(taps, x.shape[len(lead) :])
    ]
    terms = []
    for corner in itertools.product(*axes):
        places, weights, inside = zip(*corner)
        weighted = g.gather(x, [*lead, *places, *trail]) * functools.reduce(operator.mul, weights)
        terms.append(g.where(functools.reduce(operator.and_, inside), weighted, 0))
    return terms


def _clipped(at: Tensor, size: Dim) -> Tensor:
    return bounded(bounded(at, "maximum", 0), "minimum", size - 1)


def _reflected(at: Tensor, size: Dim, corners: bool) -> Tensor:
    """Mirrored in the centres of the outer pixels if `corners`, and else in their outer edges."""
    span, shift = (dx.maximum(size - 1, 1), 0) if corners else (size, 0.5)
    g, moved = at.graph, at + shift
    turned = g.where(moved < 0, -moved, moved) % (2 * span)
    return _clipped(g.where(turned <= span, turned, 2 * span - turned) - shift, size)


@op
def sample_grid(
    g: Graph,
    x: Tensor,
    grid: Tensor,
    *,
    method: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """`x` of `[batch, channels, *sizes]` at `grid`, whose last axis has coordinates from -1 to 1.

    They start with that of the last axis. `method` is `nearest`, `linear` or `cubic`, and
    `padding_mode` is `zeros`, `border` or `reflection`.
    """
    if method not in ("nearest", "linear", "cubic"):
        raise UnsupportedError(f"the method {method!r} is not supported")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise UnsupportedError(f"the padding mode {padding_mode!r} is not supported")
    if grid.rank != x.rank:
        raise ShapeError(f"{x} and the grid {grid} must have one rank")
    batch, channels, *sizes = x.shape
    grid = grid.conform([batch, *grid.shape[1:-1], len(sizes)], f"the grid must fit {x}").widened()

    def kept_inside(at: Tensor, size: Dim) -> Tensor:
        if padding_mode == "reflection":
            return _reflected(at, size, align_corners)
        return _clipped(at, size) if padding_mode == "border" else at

    taps, is_deep = [], dx.hint(channels) >= MIN_CHANNELS
    for n, size in enumerate(sizes):
        at = grid.pick(-1, len(sizes) - 1 - n).unsqueeze(-1 if is_deep else 1) + 1
        at = at * 0.5 * (size - 1) if align_corners else (at * size - 1) * 0.5
        if method == "cubic":
            taps.append([(kept_inside(p, size), weight) for p, weight in _taps(g, at, method)])
        else:
            taps.append(_taps(g, kept_inside(at, size), method))
    y = x.widened() if x.dtype.is_float else x if method == "nearest" else x.cast(grid.dtype)
    if not is_deep:
        terms = _terms(g, y, [batch, channels, *grid.shape[1:-1]], [0, 1], taps)
        return functools.reduce(operator.add, terms).cast(x.dtype)
    terms = _terms(g, y.move_axis(1, -1), [*grid.shape[:-1], channels], [0], taps, [x.rank - 1])
    return functools.reduce(operator.add, terms).cast(x.dtype).move_axis(-1, 1)


@op
def sample_boxes(
    g: Graph,
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    size: tuple[int, ...],
    samples: int = 0,
    scale: float = 1.0,
    aligned: bool = True,
    maximum: bool = False,
) -> Tensor:
    """RoIAlign: each box of `x1, y1, x2, y2`, in its one of the `images`, as a grid of `size`.

    A cell is the mean of `samples` by `samples` places, or of about one for each pixel. With
    `maximum`, it is the largest of the weighted pixels.
    """
    (count,) = images.shape
    boxes = boxes.conform([count, 4], "each box must have an image").widened() * scale
    boxes = (boxes - 0.5 if aligned else boxes).reshape([count, 4, 1, 1, 1, 1])
    taps, counts, lengths = [], [], []
    for n, (cells, extent) in enumerate(zip(size, x.shape[2:], strict=True)):
        start, end = (boxes.narrow(1, side - n, 1) for side in (1, 3))
        cell = (end - start if aligned else (end - start).maximum(1)) / cells
        each = g.fill([], samples, cell.dtype) if samples > 0 else cell.apply("ceil").maximum(0)
        counts.append(each.cast(DType.i64))
        lengths.append(samples if samples > 0 else each.reduce("max").as_size())
        sample = g.iota([lengths[-1], *[1] * (2 - n)], dtype=cell.dtype)
        at = start + g.iota([cells, *[1] * (4 - n)], dtype=cell.dtype) * cell
        at = at + (sample + 0.5) * cell / each
        near = (at >= -1) & (at <= extent)
        taps.append(_taps(g, g.where(near, at.clip(0, extent - 1), -2), "linear"))
    shape = [count, *size, *lengths, x.shape[1]]
    image = g.position(images, x.shape[0], wrap=False).broadcast(shape, [0])
    terms = _terms(g, x.widened().move_axis(1, -1), shape, [image], taps, [5])
    y = functools.reduce(Tensor.maximum if maximum else operator.add, terms)
    if samples <= 0:  # In this form, each box's loops stop at its own number of samples.
        used = (g.iota(shape, 3) < counts[0]) & (g.iota(shape, 4) < counts[1])
        y = g.where(used, y, y.dtype.lowest if maximum else 0)
    y, area = y.reduce("max" if maximum else "sum", [3, 4], keepdim=True), counts[0] * counts[1]
    y = g.where(area > 0, y, 0) if maximum else y / area.maximum(1).cast(y.dtype)
    return y.squeeze([3, 4]).cast(x.dtype).move_axis(-1, 1)


def _window_places(
    g: Graph,
    sizes: Sequence[Dim],
    window: Sequence[Dim],
    strides: Sequence[int],
    sides: Sequence[tuple[int, int]],
    dilations: Sequence[int],
) -> list[Tensor]:
    """For each axis, the pixel under each element of each window, as `[*window, *windows]`."""
    rows = list(zip(sizes, window, strides, sides, dilations, strict=True))
    counts = [window_count(size + sum(pads), n, step, gap) for size, n, step, pads, gap in rows]
    shape = [*window, *g.sizes(counts)]
    return [
        g.iota(shape, axis) * gap + g.iota(shape, len(rows) + axis) * step - pads[0]
        for axis, (_, _, step, pads, gap) in enumerate(rows)
    ]


@op
def deformed_conv(
    g: Graph,
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    mask: Tensor | None = None,
    *,
    strides: tuple[int, ...],
    paddings: tuple[int, ...],
    dilations: tuple[int, ...],
    groups: int = 1,
    offset_groups: int = 1,
) -> Tensor:
    """A convolution whose taps are each moved by `offsets`, and scaled by `mask`."""
    (batch, channels, *sizes), (filters, depth, *window) = x.shape, weight.shape
    paddings = paddings * (2 * len(sizes) // len(paddings))
    sides = list(zip(paddings[::2], paddings[1::2]))
    places = _window_places(g, sizes, window, strides, sides, dilations)
    counts, lead = places[0].shape[len(sizes) :], [batch, offset_groups]
    offsets = offsets.widened().reshape([*lead, 1, *window, len(sizes), *counts])
    taps = [
        _taps(g, offsets.pick(3 + len(sizes), n) + at.cast(offsets.dtype), "linear")
        for n, at in enumerate(places)
    ]
    split = x.widened().reshape([*lead, channels // offset_groups, *sizes])
    terms = _terms(g, split, [*split.shape[:3], *window, *counts], [0, 1, 2], taps)
    columns = functools.reduce(operator.add, terms)
    if mask is not None:
        columns = columns * mask.widened().reshape([*lead, 1, *window, *counts])
    inner = depth * dx.product(window)
    columns = columns.reshape([batch, groups, inner, dx.product(counts)])
    weight = weight.widened().reshape([groups, filters // groups, inner])
    y = g.contract("ngkp,gfk->ngfp", columns, weight)
    return y.reshape([batch, filters, *counts]).cast(x.dtype)


@op
def fold_windows(
    g: Graph,
    x: Tensor,
    image: Ints,
    window: Ints,
    *,
    strides: tuple[int, ...] = (),
    paddings: tuple[int, ...] = (),
    dilations: tuple[int, ...] = (),
) -> Tensor:
    """Adds up `[batch, channels * window, windows]` as images. `paddings` start with all before."""
    sizes, block = sizes_of(image), sizes_of(window)
    ones, paddings = [1] * len(sizes), paddings or (0,) * 2 * len(sizes)
    sides = list(zip(paddings[: len(sizes)], paddings[len(sizes) :], strict=True))
    places = _window_places(g, sizes, block, strides or ones, sides, dilations or ones)
    lead = [x.shape[0], x.shape[1] // dx.maximum(dx.product(block), 1)]
    inside = functools.reduce(operator.and_, [(p >= 0) & (p < n) for p, n in zip(places, sizes)])
    parts = g.where(inside, x.widened().reshape([*lead, *places[0].shape]), 0)
    return g.scatter(g.fill([*lead, *sizes], 0, parts.dtype), [0, 1, *places], parts, "sum").cast(
        x.dtype
    )
