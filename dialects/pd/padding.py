"""Padding. A negative amount crops."""

from collections.abc import Sequence
from typing import Any

from ...errors import ShapeError, UnsupportedError
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..base import flatten
from ..graph import Graph, Tensor
from .operands import Ints, dims_of, entries, number_in, size_of
from .registry import op
from .windows import is_channels_first


def _border(g: Graph, x: Tensor, axis: int, before: Dim, after: Dim, mode: str) -> Tensor:
    size, widest = x.shape[axis], dx.maximum(before, after)
    if mode == "reflect":
        g.require(size - 1, ">=", widest, f"a reflection must be narrower than axis {axis} of {x}")
        sides = (before, before, -1), (size - 2, after, -1)
    elif mode == "circular":
        g.require(size, ">=", widest, f"circular padding must not exceed axis {axis} of {x}")
        sides = (size - before, before, 1), (0, after, 1)
    elif mode == "replicate":
        g.require(size, ">=", dx.minimum(widest, 1), f"the empty axis {axis} has no edge")
        sides = (0, before, 0), (size - 1, after, 0)
    else:
        raise UnsupportedError(f"the padding mode {mode!r} is not supported")
    low, high = (x.narrow(axis, *side, proved=True) for side in sides)
    return g.concat([low, x, high], axis)


def padded(
    g: Graph, x: Tensor, low: Sequence[Dim], high: Sequence[Dim], mode: str, value: float = 0
) -> Tensor:
    """`mode` is `constant`, `reflect`, `replicate` or `circular`."""
    if len(low) != x.rank or len(high) != x.rank:
        raise ShapeError(f"expected two paddings for each axis of {x}")
    grown = [[g.env.simplify(dx.maximum(n, 0)) for n in side] for side in (low, high)]
    y = x.pad(grown[0], grown[1], value) if mode == "constant" else x
    for axis, (before, after) in enumerate(zip(*grown)):
        if mode != "constant" and (before, after) != (0, 0):
            y = _border(g, y, axis, before, after, mode)
        if (size := x.shape[axis] + low[axis] + high[axis]) != y.shape[axis]:
            y = y.narrow(axis, before - low[axis], *g.sizes([size]), proved=True)
    return y


@op
def pad(
    g: Graph,
    x: Tensor,
    value: Tensor | None = None,
    *,
    paddings: tuple[Dim, ...],
    mode: str = "constant",
) -> Tensor:
    """`paddings` has a (before, after) pair for each axis, from the first."""
    sides = paddings[::2], paddings[1::2]
    if value is None or (number := number_in(value)) is not None:
        return padded(g, x, *sides, mode, 0 if value is None else number)  # pyright: ignore
    inside = padded(g, g.fill(x.shape, 1, x.dtype), *sides, mode).ne(0)
    return g.where(inside, padded(g, x, *sides, mode), value.reshape([]).cast(x.dtype))


@op
def pad3d(
    g: Graph,
    x: Tensor,
    paddings: Ints,
    *,
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCDHW",
) -> Tensor:
    """`paddings` has a (before, after) pair for each spatial axis, from the last."""
    amounts, first = dims_of(paddings), is_channels_first(data_format)
    sides = amounts[-2::-2], amounts[::-2]
    low, high = ([0, 0, *side] if first else [0, *side, 0] for side in sides)
    return padded(g, x, low, high, mode, pad_value)


def _sources(g: Graph, size: Dim, low: Tensor, high: Tensor, mode: str) -> Tensor:
    """Where each element of a padded axis comes from."""
    at = g.iota([size_of(low + high + size)])
    if mode == "constant":
        return at - low
    at, first = at - low.maximum(0), (-low).maximum(0)
    kept = size - first + high.minimum(0)
    g.check((kept > 0) | (low + high + size).eq(0), "an empty axis has nothing to pad with")
    if mode == "reflect":
        return first + kept - 1 - abs(at % (2 * kept - 2) - (kept - 1))
    return first + (at % kept if mode == "circular" else at.clip(0, kept - 1))


@op
def pad_by(
    g: Graph, x: Tensor, low: Ints, high: Ints, value: Tensor, *, mode: str = "constant"
) -> Tensor:
    """`pad`, by amounts that the data may decide. It crops before it pads."""
    sides = list(zip(entries(low), entries(high), strict=True))
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise UnsupportedError(f"the padding mode {mode!r} is not supported")
    amounts: list[Any] = [None if n.data is None else n.data.item() for n in flatten(sides)]
    if None not in amounts and mode == "constant":
        return pad(g, x, value, paddings=tuple(amounts))
    if None not in amounts and mode != "circular" and all(dx.bounds(n)[0] >= 0 for n in amounts):
        return pad(g, x, paddings=tuple(amounts), mode=mode)
    sources = {
        axis: _sources(g, size, *pair, mode)
        for axis, (size, pair) in enumerate(zip(x.shape, sides, strict=True))
        if amounts[2 * axis : 2 * axis + 2] != [0, 0]
    }
    shape = [sources[axis].size if axis in sources else n for axis, n in enumerate(x.shape)]
    places = {axis: at.broadcast(shape, [axis]) for axis, at in sources.items()}
    spare = [int(n in places and dx.bounds(size)[0] < 1) for n, size in enumerate(x.shape)]
    picks = [places.get(axis, axis) for axis in range(x.rank)]
    y = g.gather(x.pad([0] * x.rank, spare), picks, proved=True) if places else x
    for axis, at in places.items() if mode == "constant" else ():
        y = g.where((at >= 0) & (at < x.shape[axis]), y, value.reshape([]).cast(x.dtype))
    return y
