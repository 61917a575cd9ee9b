"""Pooling, channels-last between transposes as convolution is."""

from collections.abc import Sequence

import numpy as np

from ...errors import ShapeError, UnsupportedError
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..graph import Graph
from ..graph.tensor import AxisList, Tensor
from .kinks import extreme
from .operands import Ints, constants_of, entries, number_in, size_of
from .registry import op, register
from .windows import is_channels_first, one_window_at_least, window_padding

MAX_WHOLE_WINDOW = 49


def _on_axis(x: Tensor, axis: int, rank: int) -> Tensor:
    """`x`, whose first axis is to broadcast against `axis` of a tensor of `rank`."""
    return x.reshape([*x.shape, *[1] * (rank - axis - x.rank)])


def _reduced(x: Tensor, kind: str, axes: AxisList, ties: str) -> Tensor:
    return x.reduce(kind, axes) if kind == "sum" else extreme(x, kind, axes, ties)


def _adaptive_axis(g: Graph, x: Tensor, axis: int, count: Dim, kind: str, ties: str) -> Tensor:
    """Result `i` pools from `floor(i*size/count)` up to `ceil((i + 1)*size/count)`."""
    size, outer, inner = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    g.require(count, ">=", 1, "the pooled size must be positive")
    if g.env.prover.divisible(size, count):
        parts = x.reshape([*outer, count, size // count, *inner])
        return parts.mean(axis + 1) if kind == "sum" else extreme(parts, kind, axis + 1, ties)
    at = g.iota([count]).unsqueeze(1)
    first, end = at * size // count, ((at + 1) * size + (count - 1)) // count
    places = first + g.iota([dx.ceildiv(size, count) + 1])
    shape = [*outer, *places.shape, *inner]
    picked = places.minimum(end - 1).broadcast(shape, [axis, axis + 1])
    parts = g.gather(x, [*range(axis), picked, *range(axis + 2, len(shape))])
    if kind == "max":
        return extreme(parts, kind, axis + 1, ties)
    total = g.where(_on_axis(places < end, axis, parts.rank), parts, 0).reduce(kind, axis + 1)
    return total / _on_axis((end - first).squeeze(1), axis, x.rank).cast(x.dtype)


def _adaptive(g: Graph, x: Tensor, counts: Sequence[Dim], kind: str, ties: str) -> Tensor:
    """Maxima start with the last axis, so that the first of equal ones is the first in memory."""
    axes = list(enumerate(counts, 1))
    whole = [axis for axis, count in axes if count == 1]
    if kind == "sum":
        x = x.mean(whole, keepdim=True) if whole else x
    elif len(whole) == len(counts):
        x = extreme(x, kind, whole, ties, keepdim=True)
    for axis, count in axes if kind == "sum" else reversed(axes):
        x = x if x.shape[axis] == count else _adaptive_axis(g, x, axis, count, kind, ties)
    return x


def _covered(g: Graph, count: Dim, size: Dim, stride: int, gap: int, low: Dim, end: Dim) -> Tensor:
    """For each of `count` windows, how many of its elements lie from `low` up to `end`."""
    start = g.iota([count]) * stride
    first, last = ((bound - start + (gap - 1)) for bound in (low, end))
    first, last = (first, last) if gap == 1 else (first // gap, last // gap)
    return (last.minimum(size) - first.maximum(0)).maximum(0)


def _unreached(size: Dim, window: Dim, gap: int, low: Dim, high: Dim) -> Dim:
    """How many last elements of a window that is far larger than the input meet only padding."""
    if dx.hint(high) < 32:
        return 0
    return dx.maximum(dx.minimum(window - 1 - dx.ceildiv(low + size, gap), high // gap), 0)


def _pooled(
    x: Tensor, kind: str, taps: Sequence[Dim], steps: Sequence[int], gaps: Sequence[int], ties: str
) -> Tensor:
    """Large windows that overlap are pooled one axis after the other, which is less work."""
    axes, inner = range(1, len(taps) + 1), range(x.rank, x.rank + len(taps))
    overlaps = all(dx.hint(n) > step for n, step in zip(taps, steps))
    if dx.hint(dx.product(taps)) <= MAX_WHOLE_WINDOW or not overlaps:
        return _reduced(x.window(axes, taps, steps, gaps), kind, inner, ties)
    for axis in reversed(axes) if ties == "first" else axes:
        size = [taps[n - 1] if n == axis else 1 for n in axes]
        stride, dilation = ([xs[n - 1] if n == axis else 1 for n in axes] for xs in (steps, gaps))
        x = _reduced(x.window(axes, size, stride, dilation), kind, inner, ties)
    return x


@op
def pool2d(
    g: Graph,
    x: Tensor,
    kernel_size: Ints,
    *,
    pooling_type: str = "max",
    strides: tuple[int, ...] | None = None,
    paddings: tuple[int, ...] | None = None,
    padding_algorithm: str = "EXPLICIT",
    dilations: tuple[int, ...] | None = None,
    ceil_mode: bool = False,
    trim_last: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    data_format: str = "NCHW",
    paddle_rules: bool = False,
    ties: str = "share",
) -> Tensor:
    """`max`, `avg` or `sum` over one to three spatial axes. Strides default to the window.

    If `adaptive`, `kernel_size` is the result's size, and -1 keeps one.
    `exclusive` leaves padding out of an average.
    `trim_last` drops a last `ceil_mode` window that starts past the input, as PyTorch and ONNX do.
    By `paddle_rules`, an input that is smaller than a strided window is padded to fill one, an
    average counts as much padding after as there is before, and an empty maximum is finite.
    `ties` says whether equal maxima `share` the gradient, or the `first` or `each` gets it.
    """
    if pooling_type not in ("max", "avg", "sum"):
        raise UnsupportedError(f"the pooling type {pooling_type!r} is not supported")
    first, kind = is_channels_first(data_format), "max" if pooling_type == "max" else "sum"
    y = (x.move_axis(1, -1) if first else x).cast(x.dtype if kind == "max" else x.dtype.working)
    sizes, axes = y.shape[1:-1], range(1, x.rank - 1)
    window = [
        sizes[n] if adaptive and number_in(size) == -1 else size_of(size)
        for n, size in enumerate(entries(kernel_size))
    ]
    if len(window) != len(sizes) and not global_pooling:
        raise ShapeError(f"the window {window} does not fit the spatial axes of {x}")
    if global_pooling or adaptive:
        if pooling_type == "sum":
            raise UnsupportedError("a sum needs a window of a fixed size")
        y = _adaptive(g, y, [1] * len(sizes) if global_pooling else window, kind, ties).cast(
            x.dtype
        )
        return y.move_axis(-1, 1) if first else y
    steps, gaps = (
        strides or constants_of(kernel_size, "a window without strides"),
        dilations or (1,) * len(sizes),
    )
    spans = [gap * (n - 1) + 1 for gap, n in zip(gaps, window, strict=True)]
    low, high = window_padding(sizes, spans, steps, paddings or [0] * len(sizes), padding_algorithm)
    extra = [step - 1 if ceil_mode else 0 for step in steps]
    if trim_last:
        extra = [dx.minimum(n, dx.maximum(s - 1 - h, 0)) for n, s, h in zip(extra, spans, high)]
    after = [h + n for h, n in zip(high, extra, strict=True)]
    if paddle_rules and padding_algorithm != "SAME":
        after = one_window_at_least(sizes, spans, steps, low, after)
    cuts = list(map(_unreached, sizes, window, gaps, low, after))
    taps = [n - cut for n, cut in zip(window, cuts)]
    needed = [n - cut * gap for n, cut, gap in zip(after, cuts, gaps)]
    y = y.pad([0, *low, 0], [0, *needed, 0], y.dtype.lowest if kind == "max" else 0)
    y = _pooled(y, kind, taps, steps, gaps, ties)
    if pooling_type == "sum":
        y = y.cast(x.dtype)
    elif kind == "sum":
        area = g.fill([], 1, y.dtype)
        for axis, size, n, step, gap, before, behind, last in zip(
            axes, sizes, window, steps, gaps, low, high, after
        ):
            end = before + size + (0 if exclusive else before if paddle_rules else behind)
            bounds = (before if exclusive else 0, end)
            if bounds != (0, before + size + last):
                counts = _covered(g, y.shape[axis], n, step, gap, *bounds)
                area = area * _on_axis(counts, axis, x.rank).cast(y.dtype)
            else:
                area = area * n
        y = (y / area).cast(x.dtype)
    elif paddle_rules and y.dtype.is_float:
        for axis, size, span, step, before, behind, more in zip(
            axes, sizes, spans, steps, low, high, extra
        ):
            if more and dx.bounds(behind + more - span)[1] >= 0:
                inside = _on_axis(g.iota([y.shape[axis]]) * step < before + size, axis, x.rank)
                least = np.nextafter(*np.array([-np.inf, 0], y.dtype.numpy))
                y = g.where(inside, y, float(least))
    return y.move_axis(-1, 1) if first else y


register("pool3d", pool2d)
