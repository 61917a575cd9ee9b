"""The `tensor` dialect, and `affine.apply`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSymExpr,
)

from ...dialects.graph import Tensor
from ...dialects.sym import tensor_type
from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from .nests import Nest
from .reader import attribute, filled_with, option, result_dtype
from .values import UpstreamReader

reads = UpstreamReader.reads
_AFFINE = {
    AffineBinaryOpKind.Add: operator.add,
    AffineBinaryOpKind.Mul: operator.mul,
    AffineBinaryOpKind.Mod: operator.mod,
    AffineBinaryOpKind.FloorDiv: operator.floordiv,
    AffineBinaryOpKind.CeilDiv: lambda a, b: (a + b - 1) // b,
}


def apply_map(mapping: AffineMap, operands: Sequence[Any]) -> list[Any]:
    """Its results for sizes or for tensors: first the map's dims, and then its symbols."""

    def value(x: AffineExpr) -> Any:
        if isinstance(x, AffineBinaryOpExpr):
            return _AFFINE[x.kind](value(x.lhs), value(x.rhs))
        if isinstance(x, AffineDimExpr | AffineSymExpr):
            return operands[x.position + (mapping.num_dims if isinstance(x, AffineSymExpr) else 0)]
        assert isinstance(x, AffineConstantExpr)
        return x.value

    return list(map(value, mapping.results))


def _places(r: UpstreamReader, values: Sequence[SSAValue]) -> list[Any]:
    return [r.tensor(x) if (found := r.known(x)) is None else found for x in values]


@reads("affine.apply")
def affine_apply(r: UpstreamReader, op: Operation) -> Any:
    return apply_map(attribute(op, "map").data, _places(r, op.operands))


def _lists(r: UpstreamReader, op: Operation, skipped: int, *names: str) -> list[list[Dim]]:
    """Lists of sizes, whose dynamic entries are the operands after the first `skipped`."""
    dynamic = iter(op.operands[skipped:])
    return [
        [r.size(next(dynamic)) if n == DYNAMIC_INDEX else n for n in option(op, f"static_{name}")]
        for name in names
    ]


def _result_shape(r: UpstreamReader, op: Operation, sizes: Sequence[SSAValue]) -> list[Dim]:
    dynamic, shape = iter(sizes), tensor_type(op.result_types[0]).shape
    return r.graph.sizes([r.size(next(dynamic)) if dim is None else dim for dim in shape])


@reads("tensor.empty")
def empty(r: UpstreamReader, op: Operation) -> Tensor:
    return r.graph.fill(_result_shape(r, op, op.operands), 0, result_dtype(op))


@reads("tensor.splat")
def splat(r: UpstreamReader, op: Operation) -> Tensor:
    return r.tensor(op.operands[0]).broadcast(_result_shape(r, op, op.operands[1:]))


@reads("tensor.cast")
def cast(r: UpstreamReader, op: Operation) -> Tensor:
    return r.tensor(op.operands[0])


@reads("tensor.dim")
def dim(r: UpstreamReader, op: Operation) -> Dim:
    x = r.tensor(op.operands[0])
    return x.shape[x.axis(r.size(op.operands[1]))]


@reads("tensor.from_elements")
def from_elements(r: UpstreamReader, op: Operation) -> Tensor:
    shape = _result_shape(r, op, ())
    if not op.operands:
        return r.graph.fill(shape, 0, result_dtype(op))
    return r.graph.stack(r.tensors(op.operands), 0).reshape(shape)


@reads("tensor.reshape")
def reshape(r: UpstreamReader, op: Operation) -> Tensor:
    x, shape = r.tensors(op.operands)
    return x.reshape(r.graph.sizes(shape.dims()))


@reads("tensor.collapse_shape")
def collapse_shape(r: UpstreamReader, op: Operation) -> Tensor:
    x = r.tensor(op.operands[0])
    return x.reshape([dx.product(x.shape[n] for n in run) for run in option(op, "reassociation")])


@reads("tensor.expand_shape")
def expand_shape(r: UpstreamReader, op: Operation) -> Tensor:
    return r.tensor(op.operands[0]).reshape(r.graph.sizes(*_lists(r, op, 1, "output_shape")))


@reads("tensor.concat")
def concat(r: UpstreamReader, op: Operation) -> Tensor:
    return r.graph.concat(r.tensors(op.operands), option(op, "dim"))


@reads("tensor.extract")
def extract(r: UpstreamReader, op: Operation) -> Any:
    x, places = r.tensor(op.operands[0]), _places(r, op.operands[1:])
    from_data = any(isinstance(at, Tensor) for at in places)
    if from_data or r.guard is not None:
        r.current.check_inside(x, places, r.guard)
    part = (
        r.current.gather(x, places) if from_data else r.current.read(x, places, r.guard is not None)
    )
    return part if r.nest else part.tensor


@reads("tensor.insert")
def insert(r: UpstreamReader, op: Operation) -> Tensor:
    value, x, *places = r.tensors(op.operands)
    picks = [
        r.graph.position(at, size, wrap=False) for at, size in zip(places, x.shape, strict=True)
    ]
    return r.graph.scatter(x, picks, value) if picks else value


@reads("tensor.extract_slice")
def extract_slice(r: UpstreamReader, op: Operation) -> Tensor:
    """Axes of size 1 that the result's type lacks are dropped."""
    x, wanted = r.tensor(op.operands[0]), list(tensor_type(op.result_types[0]).shape)
    lists = _lists(r, op, 1, "offsets", "sizes", "strides")
    for axis, (start, count, step) in enumerate(zip(*lists, strict=True)):
        x = x.narrow(axis, start, count, step)
    dropped = []
    for axis, size in enumerate(option(op, "static_sizes")):
        if wanted[:1] == [None if size == DYNAMIC_INDEX else size]:
            wanted.pop(0)
        else:
            dropped.append(axis)
    return x.squeeze(dropped)


@reads("tensor.insert_slice")
def insert_slice(r: UpstreamReader, op: Operation) -> Tensor:
    graph, (part, x) = r.graph, r.tensors(op.operands[:2])
    starts, sizes, steps = _lists(r, op, 2, "offsets", "sizes", "strides")
    part, picks = part.reshape(sizes), []
    if set(steps) <= {1} and isinstance(value := filled_with(x), int | float):
        high = [whole - start - size for whole, start, size in zip(x.shape, starts, sizes)]
        return part.pad(starts, high, value)
    for axis, (start, count, step) in enumerate(zip(starts, sizes, steps, strict=True)):
        x.narrow(axis, start, count, step)  # It requires the slice to exist.
        is_whole = (start, count, step) == (0, x.shape[axis], 1)
        picks.append(axis if is_whole else graph.iota(sizes, axis) * step + start)
    return graph.scatter(x, picks, part) if any(isinstance(p, Tensor) for p in picks) else part


def _generated(r: UpstreamReader, body: Block, shape: Sequence[Dim]) -> Tensor:
    if r.nest:
        raise UnsupportedError("a tensor cannot be made inside a linalg op")
    with r.inside(nest := Nest(r.graph, tuple(shape))):
        (value,) = r.block(body, nest.axes)
        return r.tensor(value).broadcast(shape)


@reads("tensor.generate")
def generate(r: UpstreamReader, op: Operation) -> Tensor:
    return _generated(r, op.regions[0].block, _result_shape(r, op, op.operands))


@reads("tensor.pad")
def pad(r: UpstreamReader, op: Operation) -> Tensor:
    x, (low, high) = r.tensor(op.operands[0]), _lists(r, op, 1, "low", "high")
    shape = [dx.total(sizes) for sizes in zip(low, x.shape, high, strict=True)]
    return pad_with(x, low, high, _generated(r, op.regions[0].block, shape))


def pad_with(x: Tensor, low: Sequence[Dim], high: Sequence[Dim], outside: Tensor) -> Tensor:
    """The padding comes from a tensor that broadcasts to the result."""
    if isinstance(value := filled_with(outside), int | float):
        return x.pad(low, high, value)
    inside = x.graph.fill(x.shape, True, DType.bool).pad(low, high)
    return x.graph.where(inside, x.pad(low, high), outside)
