"""Ops that make and move elements. A dynamic form takes as operands what the static one states."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation

from ...dialects.graph import Tensor
from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..mlir.reader import option, result_dtype
from ..mlir.tensors import pad_with
from .reader import StableHloReader, reads, static_shape


def _shape(op: Operation, given: Tensor | None) -> list[Dim]:
    return static_shape(op) if given is None else given.graph.sizes(given.dims())


@reads("get_dimension_size")
def dimension_size(r: StableHloReader, op: Operation, x: Tensor) -> Tensor:
    return r.graph.fill([], x.shape[option(op, "dimension")], DType.i32)


@reads("iota", "dynamic_iota")
def iota(r: StableHloReader, op: Operation, shape: Tensor | None = None) -> Tensor:
    return r.graph.iota(_shape(op, shape), option(op, "iota_dimension"), result_dtype(op))


@reads("reshape", "dynamic_reshape")
def reshape(r: StableHloReader, op: Operation, x: Tensor, shape: Tensor | None = None) -> Tensor:
    return x.reshape(_shape(op, shape))


@reads("broadcast_in_dim", "dynamic_broadcast_in_dim")
def broadcast(r: StableHloReader, op: Operation, x: Tensor, shape: Tensor | None = None) -> Tensor:
    axes = option(op, "broadcast_dimensions")
    ordered = x.transpose([axes.index(axis) for axis in sorted(axes)])
    return ordered.broadcast(_shape(op, shape), sorted(axes))


@reads("transpose")
def transpose(r: StableHloReader, op: Operation, x: Tensor) -> Tensor:
    return x.transpose(option(op, "permutation"))


@reads("reverse")
def reverse(r: StableHloReader, op: Operation, x: Tensor) -> Tensor:
    for axis in option(op, "dimensions"):
        x = x.flip(axis)
    return x


@reads("concatenate")
def concatenate(r: StableHloReader, op: Operation, *xs: Tensor) -> Tensor:
    return r.graph.concat(xs, option(op, "dimension"))


def _sliced(x: Tensor, starts: Sequence[Dim], stops: Sequence[Dim], steps: Sequence[Dim]) -> Tensor:
    for axis, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        x = x.narrow(axis, start, x.graph.env.simplify(dx.ceildiv(stop - start, step)), step)
    return x


@reads("slice")
def static_slice(r: StableHloReader, op: Operation, x: Tensor) -> Tensor:
    return _sliced(x, *(option(op, name) for name in ("start_indices", "limit_indices", "strides")))


def as_index(x: Tensor) -> Tensor:
    """In i64, in which a large u64 must not wrap."""
    return (x.minimum(DType.i64.highest) if x.dtype is DType.u64 else x).cast(DType.i64)


def _clamped(x: Tensor, starts: Sequence[Tensor], sizes: Sequence[Dim]) -> list[Tensor | None]:
    """Where a box starts that is moved to lie inside `x`, or `None` if it spans the axis."""
    found = []
    for start, size, whole in zip(starts, sizes, x.shape, strict=True):
        x.graph.require(whole, ">=", size, f"a slice must fit in {x}")
        found.append(None if size == whole else as_index(start).clip(0, whole - size))
    return found


def _picks(starts: Sequence[Tensor | None], sizes: Sequence[Dim]) -> list[Tensor | int]:
    return [
        axis if start is None else start.graph.iota(sizes, axis) + start
        for axis, start in enumerate(starts)
    ]


def _box(x: Tensor, given: Sequence[Tensor], sizes: Sequence[Dim]) -> Tensor:
    starts = _clamped(x, given, sizes)
    for axis, start in enumerate(starts):
        if start is not None:
            x = x.narrow(axis, start.as_size(), sizes[axis])
    return x


@reads("dynamic_slice")
def dynamic_slice(r: StableHloReader, op: Operation, x: Tensor, *starts: Tensor) -> Tensor:
    return _box(x, starts, option(op, "slice_sizes"))


@reads("real_dynamic_slice")
def real_dynamic_slice(
    r: StableHloReader, op: Operation, x: Tensor, start: Tensor, limit: Tensor, steps: Tensor
) -> Tensor:
    """If the data decides where it starts, JAX adds the sizes to that."""
    found = {"start": start}
    is_box = start.data is None and r.match(limit, ("add", "start", "sizes"), found)
    if not is_box or set(steps.dims()) != {1}:
        return _sliced(x, start.dims(), limit.dims(), steps.dims())
    return _box(x, [start.pick(0, axis) for axis in range(x.rank)], found["sizes"].dims())


@reads("dynamic_update_slice")
def update_slice(
    r: StableHloReader, op: Operation, x: Tensor, part: Tensor, *given: Tensor
) -> Tensor:
    if part.shape == x.shape:
        return part
    return r.graph.scatter(x, _picks(_clamped(x, given, part.shape), part.shape), part)


def padded(
    x: Tensor, value: Tensor, low: Sequence[Dim], high: Sequence[Dim], gaps: Sequence[Dim] = ()
) -> Tensor:
    """`gaps` go between elements. Negative padding cuts elements off."""
    at_least = x.graph.env.prover.at_least
    for axis, gap in enumerate(gaps):
        if gap != 0:
            shape, after = list(x.shape), [gap if n == axis + 1 else 0 for n in range(x.rank + 1)]
            shape[axis] *= gap + 1
            spaced = pad_with(x.unsqueeze(axis + 1), [0] * len(after), after, value).viewed_as(
                shape
            )
            x = spaced.narrow(axis, 0, x.graph.env.simplify(dx.maximum(shape[axis] - gap, 0)))
    if len(low) != x.rank:
        raise UnsupportedError(f"expected padding for each axis of {x}")
    before, after = (
        [n if at_least(n, 0) else dx.maximum(n, 0) for n in side] for side in (low, high)
    )
    sizes = [dx.total(parts) for parts in zip(low, x.shape, high, strict=True)]
    x = pad_with(x, before, after, value)
    for axis, size in enumerate(sizes):
        x = x.narrow(axis, before[axis] - low[axis], size)
    return x


@reads("pad", "dynamic_pad")
def pad(r: StableHloReader, op: Operation, x: Tensor, value: Tensor, *given: Tensor) -> Tensor:
    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    return padded(x, value, *([y.dims() for y in given] or [option(op, name) for name in names]))
