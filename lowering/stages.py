"""Turns a group into loops around scalar expressions, by composing its primitives' meanings."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from ..dialects import cinn, scalar
from ..dialects.cinn import Role
from ..dialects.cinn.structure import GroupKind, checked_values, yielded
from ..dialects.interfaces import PrimitiveInterface
from ..dialects.scalar import Axes, Bind, Body, Buffer, Scalar, Scratch, Stored, When, above
from ..dialects.sym import type_of
from ..runtime.dtypes import DType
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr, Shape
from ..shape_infer.prover import Prover
from ..shape_infer.rules import reshape_index
from ..transforms.fusion.groups import body_of
from .schedule.steps import block, simplify

CHECKED_RUN = 1024
"""How many elements are checked at a time, and then used."""


class _Inlined:
    """A value that is computed wherever it is read."""

    def __init__(self, stages: _Stages, op: PrimitiveInterface) -> None:
        self.shape, self.dtype = op.type.data
        self.elements: dict[Shape, Scalar] = {}
        self._stages, self._op, self._attrs = stages, op, op.attrs

    def __getitem__(self, index: Sequence[Dim]) -> Scalar:
        if (key := tuple(map(self._stages.prover.simplify, index))) not in self.elements:
            operands = [self._stages.operands[x] for x in self._op.operands]
            value = self._op.compute(key, *operands, **self._attrs)
            self.elements[key] = value
        return self.elements[key]


class _Row:
    """The part of a tensor that belongs to one iteration of the leading loops."""

    def __init__(self, buffer: Buffer, shape: Shape, lead: int) -> None:
        self.shape, self.dtype = shape, buffer.dtype
        self.stored, self._lead = Stored(buffer, shape[lead:]), lead

    def __getitem__(self, index: Sequence[Dim]) -> Scalar:
        return self.stored[index[self._lead :]]

    def write(self, index: Sequence[Dim], value: Scalar) -> scalar.Store:
        return self.stored.write(index[self._lead :], value)


def inverse_index(index: Shape, shape: Shape, loops: Axes) -> dict[DimExpr, Dim] | None:
    """Each of `loops` in terms of the axes of `shape`, which `index` visits in another order.

    One loop may also stand for the last two axes, as the channels of a grouped convolution do.
    """
    _, own = scalar.spatial_axes(shape)
    pairs = [(old, new) for old, new in zip(index, own) if old != 0]
    match shape:
        case (*_, _, int(size)) if size > 1:
            for axis, _ in loops:
                if index[-2:] == (axis // size, axis % size):
                    pairs[-2:] = [(axis, own[-2] * size + own[-1])]
        case _:
            pass
    found = {old: new for old, new in pairs if isinstance(old, DimExpr)}
    return found if len(pairs) == len(loops) and found.keys() == dict(loops).keys() else None


class _Stages:
    def __init__(self, ops: Sequence[Operation], inputs: dict[SSAValue, Stored]) -> None:
        self.prover = Prover()
        self.ops = [op for op in ops if isinstance(op, PrimitiveInterface)]
        self.operands: dict[SSAValue, scalar.Operand] = dict(inputs)
        self.operands |= {op.results[0]: _Inlined(self, op) for op in self.ops}

    def _visit(self, shape: Shape) -> tuple[Axes, Shape]:
        axes, index = scalar.spatial_axes(shape)
        self.prover = Prover(dict(axes))
        for operand in self.operands.values():
            if isinstance(operand, _Inlined):
                operand.elements.clear()
        return axes, index

    def space(self, root: SSAValue) -> tuple[Axes, Shape]:
        """The loops, and the root's index. The last contraction's axes win over its epilogue's."""
        shape = type_of(root).shape
        axes, index = self._visit(shape)
        self.operands[root][index]
        for op in reversed(self.ops):
            if op.role is Role.CONTRACTION and len(found := self._indices(op)) == 1:
                renamed = inverse_index(found[0], op.type.shape, axes)
                axes, own = self._visit(op.type.shape)
                if renamed is None:
                    return axes, reshape_index(own, op.type.shape, shape)
                return axes, tuple(dx.substitute(i, renamed) for i in index)
        return axes, index

    def _indices(self, op: PrimitiveInterface) -> list[Shape]:
        operand = self.operands[op.results[0]]
        return list(operand.elements) if isinstance(operand, _Inlined) else []

    def stage(self, targets: dict[SSAValue, Stored | _Row]) -> tuple[Axes, Body]:
        """The loops and stores that fill `targets`, which are read from memory afterwards."""
        axes, index = self.space(next(iter(targets)))
        stores = tuple(out.write(index, self.operands[x][index]) for x, out in targets.items())
        self.operands |= targets
        return axes, stores


def lower_group(group: cinn.Group, inputs: Sequence[SSAValue]) -> tuple[tuple[Buffer, ...], Body]:
    """The buffers of the group's kernel, those of `inputs` first, and its unscheduled body."""

    def stored(name: str, x: SSAValue) -> Stored:
        return Stored(Buffer(name, type_of(x).dtype), type_of(x).shape)

    sources = {x: stored(f"in{n}", x) for n, x in enumerate(inputs)}
    results = yielded(group.regions[0])
    outputs = {x: stored(f"out{n}", x) for n, x in enumerate(results)}
    stages = _Stages(body_of(group), sources)
    root = results[0].owner
    if isinstance(root, PrimitiveInterface) and root.role is Role.OPAQUE:
        operands = [stages.operands[x] for x in root.operands]
        body = root.compute(outputs[results[0]], *operands, **root.attrs)
    elif group.group_kind is GroupKind.ROWS:
        body = _row_stages(stages, group, outputs)
    elif group.group_kind is GroupKind.BORDERED and isinstance(root, cinn.Pad):
        body = _bordered(stages, root, outputs[results[0]])
    elif group.group_kind is GroupKind.CHECKED and (holds := checked_values(group)):
        body = _checked(stages, holds, outputs)
    else:
        axes, stores = stages.stage(dict(outputs))
        body = scalar.nest(axes, *stores)
    return tuple(x.buffer for x in (*sources.values(), *outputs.values())), simplify(body)


def _bordered(stages: _Stages, pad: cinn.Pad, out: Stored) -> Body:
    """Loops over both borders of each padded axis, and then over the inside."""
    (x,), low, value = pad.operands, pad.props.low, scalar.number(pad.props.value, out.dtype)
    body: Body = ()
    for axis, (size, whole) in enumerate(zip(type_of(x).shape, out.shape)):
        if size != whole:
            axes, index = scalar.spatial_axes(
                (*out.shape[:axis], whole - size, *out.shape[axis + 1 :])
            )
            place = list(index)
            place[axis] += size * dx.minimum(dx.maximum(index[axis] - low[axis] + 1, 0), 1)
            body += scalar.nest(axes, out.write(place, value))
    axes, index = stages.space(x)
    place = [i + before for i, before in zip(index, low)]
    return body + scalar.nest(axes, out.write(place, stages.operands[x][index]))


def _checked(stages: _Stages, holds: SSAValue, outputs: dict[SSAValue, Stored]) -> Body:
    """The verdict starts as true. Threads only ever clear it, so their order does not matter."""
    *targets, (_, verdict) = outputs.items()
    axes, index = stages.space(holds)
    fails = ~stages.operands[holds][index]
    stores = tuple(out.write(index, stages.operands[x][index]) for x, out in targets)
    *outer, (column, length) = axes or ((scalar.axis("column"), 1),)
    run, other, failed = block(column, length, CHECKED_RUN), scalar.axis("r"), scalar.axis("failed")
    fails = scalar.substitute(fails, {column: run.start + other})
    clear = When(above(failed, 0), (verdict.write([], scalar.const(False, DType.bool)),))
    check = Bind(
        failed, scalar.reduce("max", ((other, run.length),), fails).to(DType.i64), (clear,)
    )
    stores = scalar.substitute_body(stores, {column: run.start + column})
    runs = scalar.nest((*outer, *run.axes), check, *scalar.nest(((column, run.length),), *stores))
    return (verdict.write([], scalar.const(True, DType.bool)), *runs)


def _row_stages(stages: _Stages, group: cinn.Group, outputs: dict[SSAValue, Stored]) -> Body:
    """Stages that share their leading loops, and hand each other one row at a time."""
    lead = group.props.row_axes
    values = [op.value for op in group.body.block.ops if isinstance(op, cinn.Stage)]
    rows = {
        x: _Row(Buffer(f"row{n}", type_of(x).dtype), type_of(x).shape, lead)
        for n, x in enumerate(values)
    }
    shared, _ = scalar.spatial_axes(type_of(values[0]).shape[:lead])
    body: Body = ()
    for targets in [*({x: row} for x, row in rows.items()), outputs]:
        axes, stores = stages.stage(dict(targets))
        body += scalar.nest(axes[len(shared) :], *stores)
    for row in reversed(rows.values()):
        body = (Scratch(row.stored.buffer, dx.product(row.stored.shape), body),)
    return scalar.nest(shared, *body)
