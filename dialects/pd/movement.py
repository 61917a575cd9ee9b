"""Ops that rearrange, join and cut tensors."""

import functools
import operator
from collections.abc import Sequence

from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ...shape_infer.rules import normalize_axis
from ..graph import Graph, Tensor
from .operands import Ints, axis_of, constants_of, dims_of, entries, number_in, size_of, sizes_of
from .registry import op, register
from .windows import is_channels_first


def _run_time_shape(g: Graph, x: Tensor, wanted: list[Tensor], zeros: str) -> list[Dim]:
    """The meaning of `reshape`'s 0 and -1, for entries that the data decides."""
    copies = g.fill([], 1 if zeros.startswith("copy") else x.size, DType.i64).ne(0)
    sizes = [
        g.where(n.eq(0) & (copies if n.data is None else n.eq(0)), x.shape[axis], n)
        if zeros != "keep" and axis < x.rank and (n.data is None or number_in(n) == 0)
        else n
        for axis, n in enumerate(wanted)
    ]
    if any(number_in(n) == -1 for n in sizes):
        return [-1 if number_in(n) == -1 else size_of(n) for n in sizes]
    others = functools.reduce(operator.mul, (g.where(n.eq(-1), 1, n) for n in sizes))
    rest = g.fill([], x.size, DType.i64) // others
    return [size_of(n if n.data is not None else g.where(n.eq(-1), rest, n)) for n in sizes]


def _is_never_copied(g: Graph, dim: dx.DimExpr, old: Dim) -> bool:
    """Whether `dim` is 0 only where `old` is 0 too."""
    if len(dim.terms) == 1 and () not in dim.terms:
        return all(
            dx.substitute(old, {atom: 0}) == 0 or g.env.prover.at_least(atom, 1)
            for atom in dim.atoms
        )
    return dim == old or g.env.prover.at_least(dim, 1)


def _copied(g: Graph, x: Tensor, dims: list[Dim], axis: int, exactly: bool) -> Dim:
    """The dynamic `dims[axis]`, which copies the size of `x` on that axis where it is 0."""
    dim, old = dims[axis], x.shape[axis]
    if exactly:
        return g.env.simplify(dim + old * (1 - dx.minimum(dim, 1)))
    assert isinstance(dim, dx.DimExpr)
    # If `x` is empty then, and no -1 adapts, the copy does not fit and the 0 itself does.
    if -1 in dims or not _is_never_copied(g, dim, x.size):
        g.require(dim, ">=", dx.minimum(old, 1), f"a size of 0 would copy axis {axis} of {x}")
    return dim


@op
def reshape(g: Graph, x: Tensor, shape: Ints, *, zeros: str = "either") -> Tensor:
    """-1 is what is left over. A constant 0 copies the size at that position, if that can fit.

    `zeros` may say that a 0 is always to `copy`, or always to `keep` its meaning as a size. With
    `copy constants`, a dynamic size is required not to be 0 where copying would matter.
    """
    if any(piece.data is None for piece in (shape if isinstance(shape, list) else [shape])):
        return x.reshape(_run_time_shape(g, x, entries(shape), zeros))
    dims = dims_of(shape)
    copied = [x.shape[n] if dim == 0 and n < x.rank else dim for n, dim in enumerate(dims)]
    if zeros.startswith("copy"):
        for n, (dim, old) in enumerate(zip(dims, x.shape)):
            if isinstance(dim, dx.DimExpr) and not _is_never_copied(g, dim, old):
                copied[n] = _copied(g, x, dims, n, exactly=zeros == "copy")
        return x.reshape(copied)
    literal = x.size == 0 and -1 not in dims and dx.product(copied) != 0
    return x.reshape(dims if zeros == "keep" or literal else copied)


@op
def flatten(g: Graph, x: Tensor, *, start_axis: int = 0, stop_axis: int = -1) -> Tensor:
    x = x if x.rank else x.reshape([1])
    first, end = x.axis(start_axis), x.axis(stop_axis) + 1
    if first >= end:
        raise ShapeError(f"start_axis {start_axis} comes after stop_axis {stop_axis}")
    return x.reshape([*x.shape[:first], dx.product(x.shape[first:end]), *x.shape[end:]])


@op
def squeeze(g: Graph, x: Tensor, axis: Ints | None = None) -> Tensor:
    """A listed axis of fixed size other than 1 stays, and a dynamic one must have size 1.

    With no list, the axes that cannot be longer than 1 go, and no other may have size 1.
    """
    if not x.rank:
        return x
    listed = {x.axis(n) for n in constants_of(axis, "the axes")}
    if not listed:
        dims = list(map(g.env.resolve, x.shape))
        short = [n for n, dim in enumerate(dims) if dim != 0 and g.env.prover.at_least(1, dim)]
        for dim in (dim for n, dim in enumerate(x.shape) if n not in short):
            reason = f"the rank must be fixed, so list the axes; {dim} must not be 1"
            g.require(dx.maximum(dim - 1, 1 - dim), ">=", 1, reason)
        return x.squeeze(short)
    return x.squeeze([n for n in listed if x.shape[n] == 1 or not isinstance(x.shape[n], int)])


@op
def unsqueeze(g: Graph, x: Tensor, axis: Ints) -> Tensor:
    """The axes are added one after another."""
    dims = list(x.shape)
    for n in constants_of(axis, "the axes"):
        dims.insert(normalize_axis(n, len(dims) + 1), 1)
    return x.reshape(dims)


@op
def transpose(g: Graph, x: Tensor, *, perm: tuple[int, ...]) -> Tensor:
    return x.transpose(perm)


@op
def expand(g: Graph, x: Tensor, shape: Ints) -> Tensor:
    """Broadcasts to `shape`, where -1 keeps a size."""
    wanted = entries(shape)
    for axis in range(-min(x.rank, len(wanted)), 0):
        wanted[axis] = g.where(wanted[axis].eq(-1), x.shape[axis], wanted[axis])
    return x.broadcast(sizes_of(wanted))


@op
def expand_as(
    g: Graph, x: Tensor, y: Tensor | None = None, *, target_shape: tuple[int, ...] = ()
) -> Tensor:
    return x.broadcast(g.sizes(target_shape) if y is None else y.shape)


@op
def broadcast_tensors(g: Graph, inputs: list[Tensor]) -> list[Tensor]:
    return g.align(*inputs)


def repeat(x: Tensor, counts: Sequence[Dim], each: bool) -> Tensor:
    """Repeats every axis as a whole, or `each` of its elements."""
    shape: list[Dim] = []
    axes = []
    for dim, count in zip(x.shape, counts, strict=True):
        axes.append(len(shape) + (count != 1 and not each))
        shape += [dim] if count == 1 else [dim, count] if each else [count, dim]
    return x.broadcast(shape, axes).reshape([dim * n for dim, n in zip(x.shape, counts)])


@op
def tile(g: Graph, x: Tensor, repeats: Ints) -> Tensor:
    counts = sizes_of(repeats)
    x = x.unsqueeze(range(len(counts) - x.rank))
    return repeat(x, [1] * (x.rank - len(counts)) + counts, each=False)


@op
def repeat_interleave(
    g: Graph, x: Tensor, *, repeats: Dim, axis: int = 0, output_size: int = -1
) -> Tensor:
    counts = g.sizes([repeats if n == x.axis(axis) else 1 for n in range(x.rank)])
    if output_size >= 0:
        g.require(x.shape[axis] * repeats, "==", output_size, "output_size must fit the result")
    return repeat(x, counts, each=True)


@op
def concat(g: Graph, x: list[Tensor], axis: Tensor | None = None) -> Tensor:
    return g.concat(x, axis_of(axis))


@op
def stack(g: Graph, x: list[Tensor], *, axis: int = 0) -> Tensor:
    return g.stack(x, axis)


def _cut(g: Graph, x: Tensor, axis: int, sizes: list[Dim]) -> list[Tensor]:
    g.require(dx.total(sizes), "==", x.shape[axis], f"the parts must fill axis {axis} of {x}")
    return [x.narrow(axis, dx.total(sizes[:n]), size, proved=True) for n, size in enumerate(sizes)]


@op
def split(g: Graph, x: Tensor, sections: Ints, axis: Tensor | None = None) -> list[Tensor]:
    """Parts of the sizes `sections`, of which one may be -1."""
    along, parts = x.axis(axis_of(axis)), entries(sections)
    sizes = [-1 if number_in(n) == -1 else size_of(n) for n in parts]
    if sizes.count(-1) > 1:
        raise ShapeError(f"only one size in {sizes} may be -1")
    rest = x.shape[along] - dx.total(n for n in sizes if n != -1)
    return _cut(g, x, along, g.sizes([rest if n == -1 else n for n in sizes]))


@op
def split_with_num(g: Graph, x: Tensor, axis: Tensor | None = None, *, num: int) -> list[Tensor]:
    along = x.axis(axis_of(axis))
    return _cut(g, x, along, [x.shape[along] // num] * num)


@op
def unstack(g: Graph, x: Tensor, *, axis: int = 0, num: int = 0) -> list[Tensor]:
    """`num` is needed if the axis is dynamic."""
    count = num if num > 0 else x.shape[x.axis(axis)]
    if not isinstance(count, int):
        raise UnsupportedError(f"axis {axis} of {x} must have a fixed size to be taken apart")
    return [part.squeeze(axis) for part in _cut(g, x, x.axis(axis), [1] * count)]


register("unbind", unstack)


@op
def flip(g: Graph, x: Tensor, *, axis: tuple[int, ...]) -> Tensor:
    return functools.reduce(Tensor.flip, x.axes(axis), x) if x.rank else x


@op
def roll(g: Graph, x: Tensor, shifts: Ints, *, axis: tuple[int, ...] = ()) -> Tensor:
    """With no axes, rolls the flattened tensor."""
    axes = [axis] if isinstance(axis, int) else axis
    y = x if axes else x.reshape([x.size])
    for along, shift in zip(axes or [0], dims_of(shifts), strict=True):
        size = y.shape[y.axis(along)]
        moved = g.env.simplify(shift % dx.maximum(size, 1))
        parts = (size - moved, moved), (0, size - moved)
        y = g.concat([y.narrow(along, *part, proved=True) for part in parts], along)
    return y.reshape(x.shape)


@op
def pixel_shuffle(
    g: Graph, x: Tensor, *, upscale_factor: int = 1, data_format: str = "NCHW"
) -> Tensor:
    first, r = is_channels_first(data_format), upscale_factor
    n, h, w, c = (x := x.move_axis(1, -1) if first else x).shape
    g.require(c % (r * r), "==", 0, f"the channels must be a multiple of {r * r}")
    y = x.reshape([n, h, w, c // (r * r), r, r]).transpose([0, 1, 4, 2, 5, 3])
    y = y.reshape([n, h * r, w * r, c // (r * r)])
    return y.move_axis(-1, 1) if first else y


@op
def channel_shuffle(g: Graph, x: Tensor, *, groups: int, data_format: str = "NCHW") -> Tensor:
    first = is_channels_first(data_format)
    *outer, c = (x := x.move_axis(1, -1) if first else x).shape
    g.require(c % groups, "==", 0, f"the channels must divide into {groups} groups")
    y = x.reshape([*outer, groups, c // groups]).move_axis(-1, -2).reshape(x.shape)
    return y.move_axis(-1, 1) if first else y


@op
def reverse(g: Graph, x: Tensor, axis: Ints) -> Tensor:
    return flip(g, x, axis=tuple(constants_of(axis, "the axes")))


@op
def shuffle_channel(g: Graph, x: Tensor, *, group: int = 1) -> Tensor:
    return channel_shuffle(g, x, groups=group)


@op
def crop(g: Graph, x: Tensor, shape: Ints, offsets: Ints) -> Tensor:
    """A size of -1 reaches to the end."""
    for axis, (size, start) in enumerate(zip(entries(shape), sizes_of(offsets), strict=True)):
        x = x.narrow(axis, start, x.shape[axis] - start if number_in(size) == -1 else size_of(size))
    return x


@op
def frame(g: Graph, x: Tensor, *, frame_length: int, hop_length: int, axis: int = -1) -> Tensor:
    """Windows of the last axis as `[..., length, frames]`. Those of the first come frames first."""
    windows = x.window([x.axis(axis)], [frame_length], [hop_length], [1])
    return windows.move_axis(-1, 1 if axis == 0 else -2)


@op
def overlap_add(g: Graph, x: Tensor, *, hop_length: int, axis: int = -1) -> Tensor:
    """Adds up the windows that `frame` gives, where they came from."""
    y = x.move_axis(0, -1).move_axis(0, -2) if axis == 0 else x
    *lead, length, frames = y.shape
    places = g.iota(y.shape, y.rank - 1) * hop_length + g.iota(y.shape, y.rank - 2)
    zeros = g.fill([*lead, *g.sizes([(frames - 1) * hop_length + length])], 0, x.dtype)
    y = g.scatter(zeros, [*range(len(lead)), places], y, "sum")
    return y.move_axis(-1, 0) if axis == 0 else y


@op
def temporal_shift(
    g: Graph, x: Tensor, *, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW"
) -> Tensor:
    """A share of the channels comes from the frame before, and as many from the frame after."""
    axis = 1 if is_channels_first(data_format) else x.rank - 1
    if not isinstance(channels := x.shape[axis], int):
        raise UnsupportedError(f"the channels of {x} must have a fixed number")
    clips = x.reshape([x.shape[0] // seg_num, seg_num, *x.shape[1:]]).pad_axis(1, 1, 1)
    ends = 0, int(channels * shift_ratio), int(channels * 2 * shift_ratio), channels
    parts = [
        clips.narrow(1, first, seg_num).narrow(axis + 1, low, high - low)
        for first, low, high in zip((0, 2, 1), ends, ends[1:])
    ]
    return g.concat(parts, axis + 1).reshape(x.shape)
