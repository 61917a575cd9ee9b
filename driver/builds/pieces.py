"""Cuts the recipe of a large weight into pieces, so that no step of it holds a whole tensor.

A piece is a slab of the result along one axis. Each op's rule says which slabs of its operands
that needs, back to the stored weights. Pieces with equal steps share one `Formula`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from ...dialects import cinn
from ...dialects.cinn.structure import yielded
from ...dialects.function import make_function
from ...dialects.sym import TensorType, type_of
from ...runtime.dtypes import DType
from ...runtime.signature import TensorSpec
from ...shape_infer import dim_expr as dx

PIECE = 1 << 21
"""About how many elements the largest value of a piece has."""
MAX_STEPS = 200
"""Rules recurse, so a longer recipe is computed whole."""


class Slab(NamedTuple):
    axis: int
    start: int
    stop: int

    @property
    def slices(self) -> tuple[slice, ...]:
        return (*[slice(None)] * self.axis, slice(self.start, self.stop))

    def of(self, shape: Sequence[int]) -> tuple[int, ...]:
        return _replaced(shape, self.axis, self.stop - self.start)


class Step(NamedTuple):
    """A primitive on earlier steps, by their positions. A `Parameter` has the attribute `input`."""

    kind: type[cinn.Primitive]
    operands: tuple[int, ...]
    attrs: dict[str, Any]
    shape: tuple[int, ...]
    dtype: DType


@dataclass(eq=False)
class Formula:
    """Steps that name no weight. The last gives the result."""

    steps: list[Step]

    @property
    def key(self) -> str:
        """As text, in which 0.0 is neither -0.0 nor False."""
        return repr(self.steps)

    @property
    def peak(self) -> int:
        return max(math.prod(x.shape) for x in self.steps)

    def module(self) -> ModuleOp:
        """A function of primitives, whose arguments are the `Parameter`s in order."""
        block, values = Block(), []
        for step in self.steps:
            result = TensorType.of(step.shape, step.dtype)
            if step.kind is cinn.Parameter:
                values.append(block.insert_arg(result, len(block.args)))
            else:
                operands = [values[n] for n in step.operands]
                block.add_op(op := step.kind.make(operands, [result], step.attrs))
                values.append(op.results[0])
        names = [f"in_{x.index}" for x in block.args]
        return ModuleOp([make_function("main", block, values[-1:], names, ["out"])])


class Piece(NamedTuple):
    """`formula` gives the slab `result` from slabs of the recipe's inputs. None is all of one."""

    formula: Formula
    inputs: list[tuple[int, Slab | None]]
    result: Slab | None


class _Unsuited(Exception):
    """The recipe has an op that is no plain primitive, too many ops, or a weight of two types."""


def flattened(
    name: str, recipes: Mapping[str, cinn.Derive]
) -> tuple[Formula, list[TensorSpec]] | None:
    """The recipe `name` together with those that it reads, and the stored weights that are left."""
    steps: list[Step] = []
    inputs: list[TensorSpec] = []
    named: dict[str, int] = {}

    def add_recipe(name: str) -> int:
        last = add_block((recipe := recipes[name]).body.block, {})
        if recipe.like is None:
            return last
        block, source = recipe.template()
        return add_block(block, {source.results[0]: last})

    def add_block(block: Block, places: dict[SSAValue, int]) -> int:
        for op in (x for x in list(block.ops)[:-1] if x.results[0] not in places):
            if not isinstance(op, cinn.Primitive) or len(steps) > MAX_STEPS:
                raise _Unsuited
            found = type_of(op.results[0])
            shape, attrs = tuple(map(dx.fixed, found.shape)), dict(op.attrs)
            if isinstance(op, cinn.Parameter):
                if (source := attrs["name"]) in recipes and source not in named:
                    named[source] = add_recipe(source)
                if source in named:
                    if (steps[named[source]].shape, steps[named[source]].dtype) != (
                        shape,
                        found.dtype,
                    ):
                        raise _Unsuited
                    places[op.results[0]] = named[source]
                    continue
                named[source], attrs = len(steps), {"input": len(inputs)}
                inputs.append(TensorSpec(source, found.dtype.numpy, shape))
            places[op.results[0]] = len(steps)
            operands = tuple(places[x] for x in op.operands)
            steps.append(Step(type(op), operands, attrs, shape, found.dtype))
        return places[yielded(block)[0]]

    try:
        last = add_recipe(name)
    except _Unsuited:
        return None
    return Formula(steps[: last + 1]), inputs


def _replaced(items: Sequence[int], position: int, item: int) -> tuple[int, ...]:
    return (*items[:position], item, *items[position + 1 :])


class _Cutter:
    """Makes the steps of one piece of `whole`."""

    def __init__(self, whole: Formula) -> None:
        self._whole, self._made = whole.steps, {}
        self.steps: list[Step] = []
        self.inputs: list[tuple[int, Slab | None]] = []

    def _add(
        self, step: Step, operands: Sequence[int], shape: Sequence[int], /, **attrs: Any
    ) -> int:
        attrs = step.attrs | attrs | ({"shape": tuple(shape)} if "shape" in step.attrs else {})
        self.steps.append(Step(step.kind, tuple(operands), attrs, tuple(shape), step.dtype))
        return len(self.steps) - 1

    def _view(self, kind: type[cinn.Primitive], x: int, shape: Sequence[int], **attrs: Any) -> int:
        return self._add(
            Step(kind, (), {"shape": ()}, (), self.steps[x].dtype), [x], shape, **attrs
        )

    def _narrowed(self, x: int, slab: Slab) -> int:
        rank = len(shape := self.steps[x].shape)
        start = _replaced([0] * rank, slab.axis, slab.start)
        return self._view(cinn.Slice, x, slab.of(shape), start=start, step=(1,) * rank)

    def part(self, position: int, slab: Slab | None) -> int:
        """The step that gives `slab` of a step of the whole formula."""
        step = self._whole[position]
        slab = None if slab is None or slab.of(step.shape) == step.shape else slab
        if (position, slab) not in self._made:
            if step.kind is cinn.Parameter:
                self.inputs.append((step.attrs["input"], slab))
                made = self._add(step, [], slab.of(step.shape) if slab else step.shape)
            elif slab is None:
                made = self._add(step, [self.part(x, None) for x in step.operands], step.shape)
            elif (made := self._by_rule(step, slab)) is None:
                made = self._narrowed(self.part(position, None), slab)
            self._made[position, slab] = made
        return self._made[position, slab]

    def _by_rule(self, step: Step, slab: Slab) -> int | None:
        """None if the op has no rule, and so must be computed whole."""
        if step.kind is cinn.Reshape:
            return self._reshape(step, slab)
        if step.kind is cinn.Slice and step.attrs["step"][slab.axis] > 0:
            return self._slice(step, slab)
        if step.kind is cinn.Pad:
            return self._pad(step, slab)
        if step.kind is cinn.Concat and step.attrs["axis"] == slab.axis:
            return self._concat(step, slab)
        if (axes := self._operand_axes(step, slab.axis)) is None:
            return None
        slabs = [None if axis is None else slab._replace(axis=axis) for axis in axes]
        return self._add(step, list(map(self.part, step.operands, slabs)), slab.of(step.shape))

    def _operand_axes(self, step: Step, axis: int) -> Sequence[int | None] | None:
        """For an op that maps `axis` one to one: that axis in each operand, if it has it."""
        kind, attrs, shapes = step.kind, step.attrs, [self._whole[x].shape for x in step.operands]
        if issubclass(kind, cinn.Elementwise | cinn.Concat | cinn.Fill):
            return [axis] * len(shapes)
        if kind is cinn.Transpose:
            return [attrs["perm"][axis]]
        if kind is cinn.Broadcast:
            own = attrs["axes"].index(axis) if axis in attrs["axes"] else None
            return [own if own is not None and shapes[0][own] == step.shape[axis] else None]
        if issubclass(kind, cinn.Reduce):
            return [[n for n in range(len(shapes[0])) if n not in attrs["axes"]][axis]]
        if kind is cinn.Contract:
            *operands, result = attrs["spec"].replace("->", ",").split(",")
            if all(x.count(result[axis]) <= 1 for x in operands):
                return [x.index(result[axis]) if result[axis] in x else None for x in operands]
        return None

    def _reshape(self, step: Step, slab: Slab) -> int | None:
        """The operand needs an axis that has as many elements outside it."""
        source, outer = self._whole[step.operands[0]].shape, math.prod(step.shape[: slab.axis])
        axes = [n for n, size in enumerate(source) if size > 1 and math.prod(source[:n]) == outer]
        if not axes:
            return None
        inner, unit = math.prod(step.shape[slab.axis + 1 :]), math.prod(source[axes[0] + 1 :])
        first, last = slab.start * inner, slab.stop * inner
        cover = Slab(axes[0], first // unit, -(-last // unit))
        x = self.part(step.operands[0], cover)
        if first % unit or last % unit:
            x = self._view(cinn.Reshape, x, [outer, (cover.stop - cover.start) * unit])
            x = self._narrowed(x, Slab(1, first % unit, first % unit + last - first))
        return self._add(step, [x], slab.of(step.shape))

    def _slice(self, step: Step, slab: Slab) -> int:
        first, stride = step.attrs["start"][slab.axis], step.attrs["step"][slab.axis]
        read = Slab(slab.axis, first + slab.start * stride, first + (slab.stop - 1) * stride + 1)
        start = _replaced(step.attrs["start"], slab.axis, 0)
        return self._add(
            step, [self.part(step.operands[0], read)], slab.of(step.shape), start=start
        )

    def _pad(self, step: Step, slab: Slab) -> int:
        axis, shape, low = slab.axis, slab.of(step.shape), step.attrs["low"][slab.axis]
        size = self._whole[step.operands[0]].shape[axis]
        read = Slab(axis, max(slab.start - low, 0), min(slab.stop - low, size))
        if read.start >= read.stop:
            attrs = {"value": step.attrs["value"], "shape": shape, "dtype": step.dtype}
            return self._add(Step(cinn.Fill, (), attrs, shape, step.dtype), [], shape)
        return self._add(
            step,
            [self.part(step.operands[0], read)],
            shape,
            low=_replaced(step.attrs["low"], axis, low + read.start - slab.start),
            high=_replaced(step.attrs["high"], axis, slab.stop - low - read.stop),
        )

    def _concat(self, step: Step, slab: Slab) -> int:
        parts, offset = [], 0
        for operand in step.operands:
            size = self._whole[operand].shape[slab.axis]
            read = Slab(slab.axis, max(slab.start - offset, 0), min(slab.stop - offset, size))
            parts += [self.part(operand, read)] if read.start < read.stop else []
            offset += size
        return parts[0] if len(parts) == 1 else self._add(step, parts, slab.of(step.shape))


def _piece(whole: Formula, slab: Slab | None) -> Piece:
    last = (cutter := _Cutter(whole)).part(len(whole.steps) - 1, slab)
    assert last == len(cutter.steps) - 1
    # Which input a step reads is the piece's to say, so that more pieces share a formula.
    steps = [x._replace(attrs={}) if x.kind is cinn.Parameter else x for x in cutter.steps]
    return Piece(Formula(steps), cutter.inputs, slab)


def cut(whole: Formula) -> list[Piece]:
    """Along the outermost axis that makes the pieces small, or else along the best one."""
    shape, peak = whole.steps[-1].shape, whole.peak
    best, least = None, peak
    for axis, size in enumerate(shape if all(shape) else ()):
        first = Slab(axis, 0, max(size * PIECE // peak, 1))
        if least > 2 * PIECE and (found := _piece(whole, first).formula.peak) < least:
            best, least = first, found
    # What all pieces need whole is computed for each, so that must be little.
    if best is None or least > 4 * max(PIECE, peak * best.stop // shape[best.axis]):
        return [_piece(whole, None)]
    size, count = shape[best.axis], best.stop
    slabs = (Slab(best.axis, n, min(n + count, size)) for n in range(0, size, count))
    return [_piece(whole, slab) for slab in slabs]
