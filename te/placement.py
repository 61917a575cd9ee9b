"""Works out which part of each stage a kernel computes where, and in which loops."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..dialects import scalar
from ..dialects.scalar import LoopKind, Opcode, ReduceKind, Scalar
from ..lowering.schedule.steps import unflatten
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr, Shape
from ..shape_infer.prover import Prover
from ..shape_infer.spans import span
from . import expr
from .expr import Axis, Expr
from .schedule import Stage
from .tensor import Tensor

Reader = Callable[[Tensor, Sequence[Any], Sequence[Dim]], Scalar]
"""Gives an element for a tensor, an index, and the guards without which it must not be read."""


class Level(NamedTuple):
    """One loop. It runs over all of `extent` unless a guard says otherwise."""

    axis: Axis
    symbol: DimExpr
    extent: Dim
    kind: LoopKind


@dataclass(eq=False)
class Placed:
    """A stage that computes the box of `shape` from `start` on, where no guard is negative."""

    stage: Stage
    start: Shape
    shape: Shape
    outer: list[Level]
    """The loops of other stages around this one."""
    levels: list[Level] = field(default_factory=list)
    values: dict[DimExpr, Dim] = field(default_factory=dict)
    """The sizes and the axes of the definition, in terms of the loops."""
    guards: list[Dim] = field(default_factory=list)
    reduces: bool = False
    """Whether `levels` has the loops of the reduction that the body is."""

    @property
    def element(self) -> Expr:
        """What the innermost loop computes."""
        body = self.stage.definition.body
        return body.args[0] if self.reduces else body


def reduction_kind(kind: ReduceKind, body: Scalar) -> ReduceKind:
    return ReduceKind.DOT if kind is ReduceKind.SUM and body.opcode is Opcode.MULTIPLY else kind


class Placement:
    """The stages of one kernel, whose last is its result. `sizes` replace those of the stages."""

    def __init__(self, stages: Sequence[Stage], sizes: Mapping[DimExpr, Dim]) -> None:
        self.sizes, self._numbers = dict(sizes), itertools.count()
        self._inlined: dict[Tensor, Stage] = {x.tensor: x for x in stages if x.inlined}
        self._hosts = {x.place for x in stages if x.place}
        self.extents: dict[DimExpr, Dim] = {}
        self.names: dict[DimExpr, str] = {}
        self.placed: dict[Tensor, Placed] = {}
        self._reads: dict[Tensor, list[tuple[Placed, Sequence[Dim]]]] = {}
        for stage in reversed(stages):
            if not stage.inlined:
                self._place(stage)

    def _symbol(self, prefix: str, name: str, extent: Dim) -> DimExpr:
        symbol = scalar.axis(f"{prefix}{next(self._numbers)}")
        self.extents[symbol], self.names[symbol] = extent, name
        return symbol

    def _size(self, dim: Dim) -> Dim:
        return dx.substitute(dim, self.sizes)

    def _place(self, stage: Stage) -> None:
        whole = tuple(map(self._size, stage.definition.shape))
        outer, box = [], [(0, n, n - 1) for n in whole]
        if stage.place:
            outer = self._around(stage, *stage.place)
            reads = [index for _, index in self._reads[stage.tensor]]
            box = [self._part([x[n] for x in reads], size, outer) for n, size in enumerate(whole)]
        placed = Placed(stage, tuple(x[0] for x in box), tuple(x[1] for x in box), outer)
        self._make_loops(placed)
        for axis, size, (_, _, last) in zip(stage.definition.axes, whole, box):
            placed.guards += [end - placed.values[axis.symbol] for end in (size - 1, last)]
        prover = Prover(self.extents)
        placed.guards = [x for x in dict.fromkeys(placed.guards) if not prover.nonnegative(x)]
        self.placed[stage.tensor] = placed

        def note(tensor: Tensor, index: Sequence[Any], guards: Sequence[Dim]) -> Scalar:
            self._reads.setdefault(tensor, []).append((placed, index))
            return scalar.const(0, tensor.type.working)

        self.element(placed, note)

    def _around(self, stage: Stage, host: Stage, axis: Axis) -> list[Level]:
        """The loops around a stage that is computed at `axis`, inside which all its readers lie."""
        what, outer = f"compute it at {axis} of {host.tensor.name}", []
        if (found := self.placed.get(host.tensor)) and found.stage is host:
            outer = found.outer + found.levels[: host.position(axis, what) + 1]
        for reader, _ in self._reads[stage.tensor]:
            loops = {x.symbol for x in reader.outer + reader.levels}
            if not outer or outer[-1].symbol not in loops:
                stage.refuse(what, f"{reader.stage.tensor.name} reads it outside that loop")
        return outer

    def _part(self, reads: Sequence[Dim], size: Dim, outer: list[Level]) -> tuple[Dim, Dim, Dim]:
        """The start, the greatest length and the last index of what `reads` cover on one axis."""
        fixed = {x.symbol: x.extent for x in outer}
        inner = {symbol: n for symbol, n in self.extents.items() if symbol not in fixed}
        spans = [found for at in reads if (found := span(at, inner))]
        if len(spans) == len(reads):
            prover = Prover(fixed)
            low = prover.simplify(dx.minimum(*(x[0] for x in spans)))
            high = prover.simplify(dx.maximum(*(x[1] for x in spans)))
            most = span(prover.simplify(high - low + 1), fixed)
            if scalar.axes_in([high - low]):
                length = dx.maximum(dx.minimum(most[1], size), 0) if most else size
                return prover.simplify(dx.maximum(low, 0)), length, high
            if most and not prover.at_least(most[1], size):
                return prover.simplify(dx.maximum(low, 0)), dx.maximum(most[1], 0), high
        return 0, size, size - 1

    def _make_loops(self, placed: Placed) -> None:
        stage, definition = placed.stage, placed.stage.definition
        hosts = any((stage, axis) in self._hosts for axis in definition.reduce_axes)
        automatic = not stage.steps and not hosts
        placed.reduces = bool(definition.reduce_axes) and not automatic
        extents = dict(zip(definition.axes, placed.shape))
        extents |= {x: self._size(x.extent) for x in definition.reduce_axes if placed.reduces}
        roots = list(extents)
        for step, old, new, factor in stage.steps:
            if step == "split":
                extents |= zip(new, (dx.ceildiv(extents[old[0]], factor), factor))
            elif step == "fuse":
                extents[new[0]] = dx.product(extents[x] for x in old)
        for axis, kind in stage.kinds.items():
            if axis in extents:
                symbol = self._symbol("i", stage.names[axis], extents[axis])
                placed.levels.append(
                    Level(axis, symbol, extents[axis], LoopKind.FREE if automatic else kind)
                )
        values: dict[Axis, Dim] = {x.axis: x.symbol for x in placed.levels}
        for step, old, new, factor in reversed(stage.steps):
            if step == "split":
                values[old[0]] = values[new[0]] * factor + values[new[1]]
                placed.guards.append(extents[old[0]] - 1 - values[old[0]])
            elif step == "fuse":
                parts = unflatten(tuple((x.symbol, extents[x]) for x in old), values[new[0]])
                values |= zip(old, parts.values())
        starts = dict(zip(definition.axes, placed.start))
        placed.values = self.sizes | {x.symbol: starts.get(x, 0) + values[x] for x in roots}

    def element(self, placed: Placed, read: Reader) -> Scalar:
        """What the innermost loop of `placed` computes, in the kernel IR."""
        return self._convert(placed.stage, placed.element, placed.values, read, {})

    def _convert(
        self, stage: Stage, root: Expr, values: dict[DimExpr, Dim], read: Reader, inlined: Any
    ) -> Scalar:
        axes = expr.axes_of(root)
        done: dict[Expr, Scalar] = {}
        inner = {
            symbol: self._symbol("r", axis.name, self._size(axis.extent))
            for symbol, axis in axes.items()
            if symbol not in root.axes
        }
        values = values | inner
        for x in expr.walk(root):
            args = [done[arg] for arg in x.args]
            match x:
                case expr.Const():
                    done[x] = scalar.number(x.value, x.type)
                case expr.Index():
                    done[x] = scalar.index_value(dx.substitute(x.value, values))
                case expr.Reduce():
                    loops = tuple((inner[k.symbol], self._size(k.extent)) for k in x.loops)
                    done[x] = scalar.reduce(reduction_kind(x.kind, args[0]), loops, args[0])
                case expr.Read():
                    index = tuple(
                        dx.substitute(at.value, values) if isinstance(at, expr.Index) else arg
                        for at, arg in zip(x.args, args)
                    )
                    guards = stage.definition.bounds.guards.get(x, ())
                    guards = tuple(dx.substitute(guard, values) for guard in guards)
                    if (key := (x.tensor, index, guards)) not in inlined:
                        inlined[key] = self._read(*key, read, inlined)
                    done[x] = inlined[key]
                case _ if x.opcode is Opcode.CAST:
                    done[x] = args[0].to(x.type).to(x.type.working)
                case _ if x.opcode is Opcode.SELECT:
                    done[x] = scalar.select(*args)
                case _:
                    done[x] = scalar.apply(str(x.opcode), *args)
        return done[root]

    def _read(self, tensor: Tensor, index: Any, guards: Any, read: Reader, inlined: Any) -> Scalar:
        if (stage := self._inlined.get(tensor)) is None:
            return read(tensor, index, guards)
        values = self.sizes | {x.symbol: at for x, at in zip(stage.definition.axes, index)}

        def guarded(source: Tensor, at: Sequence[Any], own: Sequence[Dim]) -> Scalar:
            return read(source, at, (*guards, *own))

        within = (guarded, {}) if guards else (read, inlined)
        return self._convert(stage, stage.definition.body, values, *within)
