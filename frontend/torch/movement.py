"""Ops that make, view, join and cut tensors."""

import sys
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..builder import Value
from .call import Call, rule
from .internals import OpOverload
from .sizes import expression
from .tensors import inverse, memory_order


@rule("full.default")
def full(c: Call, shape: list[Any], value: Any) -> Value:
    return c.full(shape, value)


@rule("empty.memory_format", "empty_strided", "empty_permuted")
def empty(c: Call, shape: list[Any], *strides: Any) -> Value:
    return c.full(shape, 0)


@rule("full_like", "fill")
def full_like(c: Call, x: Value, value: Any) -> Value:
    return c.full(x.shape, value)


def _triangle(kind: str) -> None:
    rule(kind)(lambda c, x, diagonal: c.op(kind, x, diagonal=c.size(diagonal)))


_triangle("tril")
_triangle("triu")


@rule("scalar_tensor")
def scalar_tensor(c: Call, value: Any) -> Value:
    return c.tensor(value)


@rule("arange.start_step")
def arange(c: Call, *bounds: Any) -> Value:
    whole = all(isinstance(x, int | torch.SymInt) for x in map(c.traced, range(len(c.node.args))))
    exact = DType.i64 if whole or not c.dtype.is_float else DType.f64
    return c.op("arange", *(c.tensor(x, exact) for x in bounds), dtype=c.dtype)


@rule("linspace")
def linspace(c: Call, start: Any, end: Any, count: Any) -> Value:
    return c.op("linspace", c.tensor(start), c.tensor(end), c.integer(count), dtype=c.dtype)


@rule("copy")
def copy(c: Call, x: Value, source: Any, non_blocking: bool) -> Value:
    return c.expand(c.tensor(source), x.shape)


@rule("view.default", "_unsafe_view")
def view(c: Call, x: Value, shape: list[Any]) -> Value:
    return c.reshape(x, c.shape(shape))


@rule("view.dtype")
def view_bits(c: Call, x: Value, dtype: Any) -> Value:
    return c.op("view_dtype", x, dtype=c.dtype)


@rule("squeeze")
def squeeze(c: Call, x: Value, axes: Any = None) -> Value:
    """Tracing takes a dynamic size not to be 1, and records no guard for that."""
    listed = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    listed = {axis % x.rank for axis in listed} if x.rank else set()
    dropped = {axis for axis in listed if statically_known_true(c.traced(0).shape[axis] == 1)}
    for axis in listed - dropped:
        message = f"the model was traced for sizes where axis {axis} of {x} is not 1"
        distance = dx.maximum(x.shape[axis] - 1, 1 - x.shape[axis])
        c.op("ensure_at_least", size=distance, least=1, message=message)
    return c.reshape(x, c.shape([dim for n, dim in enumerate(x.shape) if n not in dropped]))


@rule("unsqueeze")
def unsqueeze(c: Call, x: Value, axis: int) -> Value:
    axis %= x.rank + 1
    return c.reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]])


@rule("permute")
def permute(c: Call, x: Value, order: list[int]) -> Value:
    return c.transpose(x, [axis % x.rank for axis in order])


@rule("t", "transpose.int")
def transpose(c: Call, x: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return c.transpose(x, order)


@rule("expand")
def expand(c: Call, x: Value, shape: list[Any]) -> Value:
    return c.expand(x, c.shape(shape))


@rule("repeat")
def repeat(c: Call, x: Value, counts: list[Any]) -> Value:
    return c.op("tile", x, c.integers(counts))


@rule("cat")
def cat(c: Call, xs: list[Value], axis: int) -> Value:
    """An empty vector may be joined to anything."""
    parts = [c.tensor(x) for x in xs if x.rank == c.result.ndim]
    return c.op("concat", parts, c.integer(axis))


@rule("split_with_sizes")
def split(c: Call, x: Value, sizes: list[Any], axis: int) -> list[Value]:
    return c.op("split", x, c.integers(sizes), c.integer(axis))


@rule("flip")
def flip(c: Call, x: Value, axes: list[int]) -> Value:
    return c.op("flip", x, axis=axes)


@rule("roll")
def roll(c: Call, x: Value, shifts: list[Any], axes: list[int]) -> Value:
    return c.op("roll", x, c.integers(shifts), axis=axes)


def _bounds(c: Call, start: Any, end: Any, step: Any) -> list[Any]:
    bounds = 0 if start is None else start, sys.maxsize if end is None else end, step
    return [c.integers([bound]) for bound in bounds]


def sliced(c: Call, x: Value, axis: int, start: Any, end: Any, step: Any = 1) -> Value:
    return c.op("strided_slice", x, *_bounds(c, start, end, step), axes=[axis])


rule("slice.Tensor")(sliced)


@rule("select.int")
def select(c: Call, x: Value, axis: int, position: Any) -> Value:
    at = c.integers([position])
    return c.op("slice", x, at, at, axes=[axis], decrease_axis=[axis])


@rule("slice_scatter")
def slice_scatter(c: Call, x: Value, part: Value, axis: int, *bounds: Any) -> Value:
    return c.op("set_value_with_tensor", x, part, *_bounds(c, *bounds), axes=[axis])


@rule("select_scatter")
def select_scatter(c: Call, x: Value, part: Value, axis: int, position: Any) -> Value:
    at, axes = c.integers([position]), [axis % x.rank]
    return c.op("set_value_with_tensor", x, part, at, at, axes=axes, decrease_axes=axes)


@rule("diagonal.default")
def diagonal(c: Call, x: Value, offset: int, first: int, second: int) -> Value:
    return c.op("diagonal", x, offset=offset, axis1=first, axis2=second)


@rule("diagonal_scatter")
def diagonal_scatter(c: Call, x: Value, part: Value, *where: int) -> Value:
    flat = c.op("flatten", x)
    places = diagonal(c, c.reshape(c.iota(flat.shape[0]), x.shape), *where)
    flat = c.op("scatter", flat, c.op("flatten", places), c.op("flatten", c.tensor(part)))
    return c.reshape(flat, x.shape)


@rule("unfold")
def unfold(c: Call, x: Value, axis: int, size: Any, step: int) -> Value:
    return c.op("tensor_unfold", x, axis=axis, size=c.size(size), step=c.fixed(step))


def is_view(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target.is_view


def _storage(c: Call) -> tuple[Value, list[int], Any]:
    """What the first operand is a view of: in the order of memory, that order, and its offset."""
    node = c.node.all_input_nodes[0]
    while is_view(node) and node.args[0] in c.importer.values:
        node = node.all_input_nodes[0]
    base = node.meta["val"]
    if (order := memory_order(base)) is None or expression(base.storage_offset()) != 0:
        raise UnsupportedError("the operand is a part of a tensor from outside")
    return c.transpose(c.importer.values[node], order), order, base


def _places(c: Call, shape: list[Any], strides: list[Any], offset: Any) -> Value:
    if offset is None and (offset := c.importer.sizes.find(c.traced(0).storage_offset())) is None:
        raise UnsupportedError("the operand's offset is not known")
    places = c.full(shape, offset, DType.i64)
    for axis, (size, stride) in enumerate(zip(shape, strides)):
        steps = c.apply("multiply", c.iota(size), stride)
        places = c.op("add", places, c.reshape(steps, [size, *[1] * (len(shape) - axis - 1)]))
    return places


@rule("as_strided")
def as_strided(c: Call, x: Value, *layout: Any) -> Value:
    return c.op("index_select", c.op("flatten", _storage(c)[0]), _places(c, *layout))


@rule("as_strided_scatter")
def as_strided_scatter(c: Call, x: Value, part: Value, *layout: Any) -> Value:
    stored, order, base = _storage(c)
    if base is not c.traced(0):
        raise UnsupportedError("the operand is a view")
    flat = (c.op("flatten", y) for y in (stored, _places(c, *layout), part))
    return c.transpose(c.reshape(c.op("scatter", *flat), stored.shape), inverse(order))


def _padding(name: str, mode: str) -> None:
    @rule(*name.split())
    def translate(c: Call, x: Value, amounts: list[Any], value: Any = None) -> Value:
        pairs = [amounts[n : n + 2] for n in range(0, len(amounts), 2)]
        paddings = [
            c.size(n) for pair in [[0, 0]] * (x.rank - len(pairs)) + pairs[::-1] for n in pair
        ]
        return c.op(
            "pad", x, None if value is None else c.tensor(value), paddings=paddings, mode=mode
        )


_padding("constant_pad_nd", "constant")
_padding("reflection_pad1d reflection_pad2d reflection_pad3d", "reflect")
_padding("replication_pad1d replication_pad2d replication_pad3d", "replicate")
