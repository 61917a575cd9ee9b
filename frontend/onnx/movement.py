"""Ops that make, reshape, join and cut tensors."""

from typing import Any

import numpy as np

from ...errors import ModelError, ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.rules import normalize_axis
from ..builder import Value
from .call import Call, Ints, choice, is_given, known, rule, type_of
from .files import Array, dtype_of

_LAST = 2**63 - 1


@rule("Constant")
def constant(
    c: Call, *, value: Any = None, sparse_value: Any = None, value_int: Any = None,
    value_ints: Any = None, value_float: Any = None, value_floats: Any = None,
) -> Value:  # fmt: skip
    forms = {
        None: (value, sparse_value),
        np.int64: (value_int, value_ints),
        np.float32: (value_float, value_floats),
    }
    arrays = [np.asarray(x, dtype) for dtype, xs in forms.items() for x in xs if x is not None]
    if len(arrays) != 1:
        raise ModelError("a constant must have exactly one value")
    return c.importer.constant(arrays[0])


@rule("ConstantOfShape")
def constant_of_shape(c: Call, shape: Value, *, value: Array | None = None) -> Value:
    filler = c.importer.constant(np.zeros(1, np.float32) if value is None else value)
    return c.full(c.pieces(shape), filler, type_of(filler))


@rule("Range")
def range_(c: Call, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    """The length of a range of floats is computed in f64."""
    if not type_of(start).is_float:
        return c.op("arange", start, limit, delta)
    wide = (c.cast(x, DType.f64) for x in (start, limit, delta))
    return c.op("arange", *wide, dtype=type_of(start))


@rule("EyeLike")
def eye_like(c: Call, x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    ones = c.full(x.shape, 1, dtype_of(dtype) if dtype else type_of(x))
    return c.op("tril", c.op("triu", ones, diagonal=k), diagonal=k)


@rule("Trilu")
def trilu(c: Call, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = map(c.iota, x.shape[-2:])
    rows = c.along(rows if k is None else c.op("add", rows, c.reshape(k, [])), 0, 2)
    kept = c.op("greater_equal" if upper else "less_equal", columns, rows)
    return c.op("where", kept, x, c.cast(0, type_of(x)))


@rule("Shape")
def shape(c: Call, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return c.integers(x.shape[start:end])


@rule("Size")
def size(c: Call, x: Value) -> Value:
    return c.op("numel", x)


@rule("Reshape")
def reshape(c: Call, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    """A size that copies where it is 0 has no plain form, which products need to be fast."""
    zeros = "keep" if allowzero else "copy constants" if c.feeds_product else "copy"
    return c.op("reshape", x, c.pieces(shape), zeros=zeros)


@rule("Flatten")
def flatten(c: Call, x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.rank else normalize_axis(axis, x.rank)
    return c.reshape(x, [dx.product(x.shape[:axis]), dx.product(x.shape[axis:])])


@rule("Squeeze")
def squeeze(c: Call, x: Value, listed: Value | None = None, *, axes: Ints = ()) -> Value:
    short = [n for n, dim in enumerate(x.shape) if dim == 1 or not isinstance(dim, int)]

    def without(axes: Ints) -> Value:
        for axis in set(axes) - set(short):
            raise ShapeError(f"axis {axis} of {x} must have size 1")
        if not axes:
            c.importer.squeezed.update(dim for dim in x.shape if dx.is_symbol(dim))
        return c.op("squeeze", x, c.integers(axes))

    return c.with_axes(listed or axes, x.rank, without, short)


@rule("Unsqueeze")
def unsqueeze(c: Call, x: Value, listed: Value | None = None, *, axes: Ints = ()) -> Value:
    rank = x.rank + (len(c.entries(listed)) if listed else len(axes))
    return c.with_axes(listed or axes, rank, lambda axes: c.op("unsqueeze", x, c.integers(axes)))


@rule("Transpose")
def transpose(c: Call, x: Value, *, perm: Ints | None = None) -> Value:
    """Exporters merge the leading axes of keys to swap the last two; that merge is undone."""
    perm, source = perm or tuple(reversed(range(x.rank))), c.unshaped(x)
    if perm == (0, 2, 1) and source.rank > x.rank == 3 and source.shape[-2:] == x.shape[-2:]:
        return c.reshape(c.move(source, -1, -2), [x.shape[axis] for axis in perm])
    return c.op("transpose", x, perm=perm)


@rule("Expand")
def expand(c: Call, x: Value, shape: Value) -> Value:
    """Either side may have the size 1."""
    return c.op("broadcast_tensors", [x, c.full(c.pieces(shape), 0, type_of(x))])[0]


@rule("Tile")
def tile(c: Call, x: Value, repeats: Value) -> Value:
    return c.op("tile", x, c.integers(c.sizes(repeats)))


@rule("Concat")
def concat(c: Call, *xs: Value, axis: int) -> Value:
    return c.op("concat", list(xs), c.integer(axis))


@rule("Split")
def split(
    c: Call, x: Value, sizes: Any = None, *, axis: int = 0, split: Ints = (), num_outputs: int = 0
) -> tuple[Value, ...]:
    """With `num_outputs`, the last part may be smaller."""
    count, along = len(c.outputs), c.integer(axis)
    if is_given(sizes) or split:
        return tuple(c.op("split", x, c.pieces(split or sizes), along))
    if not num_outputs:
        return tuple(c.op("split_with_num", x, along, num=count))
    each = dx.ceildiv(x.shape[normalize_axis(axis, x.rank)], num_outputs)
    return tuple(c.op("split", x, c.integers([each] * (num_outputs - 1) + [-1]), along))


def _first_inside(c: Call, x: Value, starts: Value, steps: Value, axes: Value) -> Value:
    """Stepping backwards, a start before the first element is the first. In Python, it is none."""
    sizes = c.op("index_select", c.integers(x.shape), axes)
    inside = c.op("maximum", c.integer(starts), c.op("negative", sizes))
    return c.op("where", c.apply("less_than", steps, 0), inside, c.integer(starts))


@rule("Slice")
def slice_(
    c: Call, x: Value, first: Any = None, last: Any = None, listed: Any = None, steps: Any = None,
    *, starts: Ints = (), ends: Ints = (), axes: Ints = (),
) -> Value:  # fmt: skip
    """Before opset 10, the bounds are attributes."""
    if first is None:
        first, last, listed = c.integers(starts), c.integers(ends), axes and c.integers(axes)
    count = len(c.entries(first))
    bounds = [first, last, steps or c.integers([1] * count)]
    chosen = known(listed) if listed else range(count)
    if steps is not None and min(known(steps) or [-1]) < 0 and min(known(first) or [-2]) < -1:
        bounds[0] = _first_inside(c, x, first, steps, listed or c.integers(range(count)))
    if chosen is not None:
        return c.op("strided_slice", x, *map(c.pieces, bounds), axes=tuple(chosen))
    bounds = [
        c.integers([default] * x.rank)
        if known(values) == [default] * count
        else c.per_axis(c.entries(values), listed, x.rank, default)
        for values, default in zip(bounds, (0, _LAST, 1))
    ]
    return c.op("strided_slice", x, *bounds, axes=tuple(range(x.rank)))


@rule("Pad")
def pad(
    c: Call, x: Value, amounts: Any = None, filler: Any = None, axes: Value | None = None,
    *, mode: str = "constant", pads: Ints = (), value: float = 0.0,
) -> Value:  # fmt: skip
    """Before opset 11, the amounts and the value are attributes."""
    modes = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
    amounts = c.entries(amounts or pads)
    if axes is None and len(amounts) != 2 * x.rank:
        raise ShapeError(f"expected two paddings for each axis of {x}")
    half = len(amounts) // 2
    low, high = (c.per_axis(side, axes, x.rank, 0) for side in (amounts[:half], amounts[half:]))
    filler = c.cast(filler if is_given(filler) else value, type_of(x))
    return c.op("pad_by", x, low, high, filler, mode=choice("mode", mode, modes))


def _blocks(x: Value, size: int, mode: str) -> tuple[Any, ...]:
    if x.rank != 4 or size < 1:
        raise UnsupportedError(f"expected rank 4 and a positive block size, not {x} and {size}")
    return *x.shape, choice("mode", mode, {"DCR": False, "CRD": True})


@rule("DepthToSpace")
def depth_to_space(c: Call, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    *_, channels_outermost = _blocks(x, blocksize, mode)
    x = x if channels_outermost else c.op("channel_shuffle", x, groups=blocksize**2)
    return c.op("pixel_shuffle", x, upscale_factor=blocksize)


@rule("SpaceToDepth")
def space_to_depth(c: Call, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    n, depth, h, w, channels_outermost = _blocks(x, blocksize, mode)
    h, w = h // blocksize, w // blocksize
    y = c.reshape(x, [n, depth, h, blocksize, w, blocksize])
    y = c.op("transpose", y, perm=(0, 1, 3, 5, 2, 4) if channels_outermost else (0, 3, 5, 1, 2, 4))
    return c.reshape(y, [n, depth * blocksize**2, h, w])
