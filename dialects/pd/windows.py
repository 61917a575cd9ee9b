"""What convolution, its transpose and pooling share: layouts, padding, and the product itself."""

from collections.abc import Sequence

from ...errors import ShapeError, UnsupportedError
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..graph import Graph, Tensor

WIDE_GROUP = 16
_FORMATS = ("NCL", "NLC", "NCW", "NWC", "NCHW", "NHWC", "NCDHW", "NDHWC", "AnyLayout")


def is_channels_first(data_format: str) -> bool:
    if data_format not in _FORMATS:
        raise UnsupportedError(f"the data format {data_format!r} is not supported")
    return not data_format.endswith("C")


def window_padding(
    sizes: Sequence[Dim],
    spans: Sequence[Dim],
    strides: Sequence[int],
    paddings: Sequence[int],
    algorithm: str,
) -> tuple[list[Dim], list[Dim]]:
    """The padding before and after each spatial axis. `paddings` has one entry for each, or two."""
    if algorithm == "EXPLICIT":
        if len(paddings) not in (len(sizes), 2 * len(sizes)):
            raise ShapeError(f"paddings {list(paddings)} do not fit {len(sizes)} spatial axes")
        step = len(paddings) // len(sizes)
        return list(paddings[::step]), list(paddings[step - 1 :: step])
    if algorithm not in ("VALID", "SAME", "SAME_LOWER"):
        raise UnsupportedError(f"the padding algorithm {algorithm!r} is not supported")
    totals = [
        0 if algorithm == "VALID" else dx.maximum(span - 1 - (size - 1) % stride, 0)
        for size, span, stride in zip(sizes, spans, strides, strict=True)
    ]
    less, more = [n // 2 for n in totals], [n - n // 2 for n in totals]
    return (more, less) if algorithm == "SAME_LOWER" else (less, more)


def one_window_at_least(
    sizes: Sequence[Dim],
    spans: Sequence[Dim],
    strides: Sequence[int],
    low: Sequence[Dim],
    high: Sequence[Dim],
) -> list[Dim]:
    """`high`, raised so that an input just short of a strided window still gives one."""
    return [
        after
        if stride == 1 or dx.bounds(before + after + 1 - span)[0] >= 0
        else dx.maximum(size + before + after, span) - size - before
        for size, span, stride, before, after in zip(sizes, spans, strides, low, high, strict=True)
    ]


def convolve(
    g: Graph,
    x: Tensor,
    weight: Tensor,
    low: Sequence[Dim],
    high: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
) -> Tensor:
    """`x` is [batch, *spatial, channels], and `weight` [filters, channels / groups, *window]."""
    filters, depth, *window = weight.shape
    count = len(window)
    if not 1 <= count <= 3 or x.rank != weight.rank:
        raise ShapeError(f"{x} and the filters {weight} must both have rank 3, 4 or 5")
    if groups < 1:
        raise ShapeError(f"groups must be positive, not {groups}")
    g.require(filters % groups, "==", 0, f"the filters must divide into {groups} groups")
    x = x.conform([*x.shape[:-1], depth * groups], f"the channels must fit the filters {weight}")
    if groups > 1 and dx.hint(depth) >= WIDE_GROUP:
        # Padding that a window reads directly is copied in the window's layout.
        x = x.reshape([*x.shape[:-1], groups, depth]).pad([0, *low, 0, 0], [0, *high, 0, 0])
    else:
        x = x.pad([0, *low, 0], [0, *high, 0])
        x = x.reshape([*x.shape[:-1], groups, depth] if groups > 1 else x.shape)
    x = x.window(range(1, count + 1), window, strides, dilations)
    # Summed labels are looped over in the weight's order, which ends with the channels.
    places, offsets, group = "dhw"[-count:], "xyz"[-count:], "g" * (groups > 1)
    weight = weight.reshape([groups, filters // groups, depth, *window] if group else weight.shape)
    lead = len(group)
    weight = weight.transpose([*range(lead + 2, weight.rank), lead + 1, *range(lead + 1)])
    y = g.contract(f"n{places}{group}c{offsets},{offsets}c{group}f->n{places}{group}f", x, weight)
    return y.reshape([*y.shape[: count + 1], filters])
