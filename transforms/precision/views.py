"""Looks through the views between a product and its operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects import cinn
from ...dialects.cinn import Role
from ...dialects.graph import Graph, Tensor
from ...dialects.sym import type_of
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, Shape
from ...shape_infer.rules import reshape_runs


class Views(NamedTuple):
    """`ops` lead from `source` to a value. Each is a view, or pads with zeros."""

    source: SSAValue
    ops: tuple[cinn.Primitive, ...]

    @staticmethod
    def behind(value: SSAValue) -> Views:
        ops: list[cinn.Primitive] = []
        while isinstance(op := value.owner, cinn.Primitive) and (
            op.role is Role.VIEW or (isinstance(op, cinn.Pad) and op.props.value == 0)
        ):
            ops.insert(0, op)
            value = op.operands[0]
        return Views(value, tuple(ops))

    @property
    def pads(self) -> bool:
        return any(isinstance(op, cinn.Pad) for op in self.ops)

    def of(self, x: Tensor, padding: Tensor | int = 0) -> Tensor:
        """The same views of `x`. A `padding` that is a tensor is a scalar integer."""
        for op in self.ops:
            if not isinstance(op, cinn.Pad):
                x = x.graph.emit(type(op), x, proved=True, **op.attrs)
            elif isinstance(padding, Tensor):
                x = (x - padding).pad(op.props.low, op.props.high, proved=True) + padding
            else:
                x = x.pad(op.props.low, op.props.high, padding, proved=True)
        return x


def pad_axis(x: Tensor, axis: int, count: Dim) -> Tensor:
    """`x` with `count` more zeros along `axis`. If it is windows, their source is padded."""
    window = x.value and x.value.owner
    if isinstance(window, cinn.Window) and count != 0:
        source = x.graph.wrap(window.operands[0])
        if axis < source.rank and axis not in window.props.axes:
            return x.graph.emit(cinn.Window, source.pad_axis(axis, 0, count), **window.attrs)
    return x.pad_axis(axis, 0, count)


class Compact(NamedTuple):
    """A tensor of repeated values, each of which `values` holds once.

    Element `i` along an axis is element `i // block` of `values`, or 0 if that has one alone.
    """

    values: Tensor
    blocks: Shape

    @staticmethod
    def of(graph: Graph, value: SSAValue) -> Compact:
        op, found = value.owner, type_of(value)
        ones = (1,) * found.rank
        if isinstance(op, cinn.Fill):
            return Compact(graph.fill(ones, op.props.value, found.dtype), ones)
        if isinstance(op, cinn.Primitive) and op.role is Role.VIEW:
            viewed = Compact.of(graph, op.operands[0]).through(op)
            if viewed is not None:
                return viewed
        return Compact(graph.wrap(value), ones)

    @property
    def is_uniform(self) -> bool:
        return self.values.size == 1

    @property
    def number(self) -> float | int | None:
        """The one value, if it is known."""
        data = self.values.data
        if not self.is_uniform or data is None or isinstance(data.item(), dx.DimExpr):
            return None
        return data.item()

    def after(self, views: Views) -> Compact | None:
        found: Compact | None = self
        for op in views.ops:
            found = found and found.through(op)
        return found

    def through(self, op: cinn.Primitive) -> Compact | None:
        """The same for a view of the tensor, unless that mixes what repeats with what does not."""
        values, shape, attrs = self.values, op.type.shape, op.attrs
        ones = (1,) * len(shape)
        if self.is_uniform:
            return Compact(_reshaped(values, ones), ones)
        match op:
            case cinn.Transpose():
                blocks = tuple(self.blocks[axis] for axis in attrs["perm"])
                return Compact(values.transpose(attrs["perm"]), blocks)
            case cinn.Broadcast():
                sizes, blocks = (dict(zip(attrs["axes"], x)) for x in (values.shape, self.blocks))
                if any(
                    n not in (1, shape[axis]) and blocks[axis] == 1 for axis, n in sizes.items()
                ):
                    return None
                axes = range(len(shape))
                values = _reshaped(values, [sizes.get(axis, 1) for axis in axes])
                return Compact(values, tuple(blocks.get(axis, 1) for axis in axes))
            case cinn.Slice() if set(attrs["start"]) == {0} and set(attrs["step"]) == {1}:
                for axis, (count, block) in enumerate(zip(shape, self.blocks)):
                    if values.shape[axis] != 1:
                        values = values.narrow(axis, 0, dx.ceildiv(count, block), proved=True)
                return Compact(values, self.blocks)
            case cinn.Reshape():
                return self._reshaped(type_of(op.operands[0]).shape, shape)
            case _:
                return None

    def _reshaped(self, before: Shape, after: Shape) -> Compact | None:
        sizes: list[Dim] = [1] * len(after)
        blocks = list(sizes)
        for old, new in reshape_runs(before, after):
            varying = [axis for axis in old if self.values.shape[axis] != 1]
            if not varying:
                continue
            leads = varying == list(old[: len(varying)])
            if not leads or any(self.blocks[axis] != 1 for axis in varying[:-1]):
                return None
            block = self.blocks[varying[-1]] * dx.product(before[n] for n in old[len(varying) :])
            if block == 1:
                for axis in new:
                    sizes[axis] = after[axis]
            elif len(new) == 1 and (len(varying) == 1 or self.blocks[varying[-1]] == 1):
                sizes[new[0]] = dx.product(self.values.shape[axis] for axis in varying)
                blocks[new[0]] = block
            else:
                return None
        return Compact(_reshaped(self.values, sizes), tuple(blocks))


def _reshaped(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    return x if tuple(shape) == x.shape else x.graph.emit(cinn.Reshape, x, shape=shape, proved=True)


def arranged(x: Tensor, labels: str, wanted: str) -> Tensor:
    """`x`, whose axes have `labels`, with those of `wanted`. Any that it gains or loses are 1."""
    sizes = dict(zip(labels, x.shape))
    kept = [label for label in labels if label in wanted]
    x = _reshaped(x, [sizes[label] for label in kept])
    x = x.transpose([kept.index(label) for label in wanted if label in kept])
    return _reshaped(x, [sizes.get(label, 1) for label in wanted])
