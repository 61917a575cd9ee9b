"""Turns placed stages into the kernel IR, and refuses the marks that their loops cannot carry.

A reduction whose loops are innermost, apart from unrolled and vector ones, keeps its totals in
registers. Any other adds to its tensor in memory.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..dialects import scalar
from ..dialects.scalar import (
    Body,
    Buffer,
    Loop,
    LoopKind,
    Opcode,
    ReduceKind,
    Scalar,
    Scratch,
    Store,
    Stored,
    When,
    at_least,
)
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, Shape
from ..shape_infer.prover import Prover
from ..shape_infer.spans import span
from . import expr
from .placement import Level, Placed, Placement, reduction_kind
from .tensor import Tensor

MAX_UNROLLED = 256
"""How many copies of a body unrolling may make."""
MAX_LANES = 128
"""A vector loop up to this long is one vector."""
REDUCTION_LANES = 32


def _uses(guard: Dim, levels: Sequence[Level]) -> bool:
    return any(x.symbol.symbols <= dx.symbols(guard) for x in levels)


def _is_short(level: Level) -> bool:
    return isinstance(level.extent, int) and level.extent <= MAX_LANES


def _shortened(level: Level, guards: Sequence[Dim], prover: Prover) -> tuple[Dim, list[Dim]]:
    """The extent at which `guards` stop the loop, and those that an extent cannot express."""
    extent, left = level.extent, []
    for guard in guards:
        step = dx.stride_along(guard, level.symbol)
        if isinstance(step, int) and step < 0 and level.kind is not LoopKind.UNROLL:
            extent = dx.minimum(extent, (guard - step * level.symbol) // -step + 1)
        else:
            left.append(guard)
    return extent if extent == level.extent else prover.simplify(dx.maximum(extent, 0)), left


def _accumulated(kind: ReduceKind, total: Scalar, term: Scalar) -> Scalar:
    """One step of a reduction. In a sum of products, it is a fused multiply-add."""
    if kind is ReduceKind.SUM and term.opcode is Opcode.MULTIPLY and term.dtype.is_float:
        return scalar.apply(Opcode.FMA, *term.args, total)
    return scalar.apply(scalar.COMBINERS[kind], total, term)


def _guarded(guards: Sequence[Dim], value: Scalar, otherwise: Scalar) -> Scalar:
    return functools.reduce(
        lambda x, guard: scalar.choose(at_least(guard, 0), x, otherwise), guards, value
    )


def _when(guards: Sequence[Dim], body: Body) -> Body:
    return (When(at_least(dx.minimum(*guards), 0), body),) if guards else body


def _check_marks(placed: Placed, hosted: Sequence[Level]) -> None:
    stage, around = placed.stage, list(placed.outer)
    for level in placed.levels:
        what = f"{'vectorize' if level.kind is LoopKind.VECTOR else level.kind} {level.axis}"
        outer = {x.kind: x.axis for x in around}
        around.append(level)
        if level.kind is LoopKind.PARALLEL and (
            kinds := outer.keys() & {LoopKind.PARALLEL, LoopKind.VECTOR}
        ):
            stage.refuse(what, f"it lies inside the {min(kinds)} loop {outer[min(kinds)]}")
        if level.kind is LoopKind.VECTOR and level.axis.reduces and level is not placed.levels[-1]:
            stage.refuse(what, "a reduction's vector loop must be the innermost")
        if level.kind is LoopKind.UNROLL:
            if not isinstance(level.extent, int):
                stage.refuse(what, f"its extent, {level.extent}, is not fixed; split it first")
            copies = math.prod(dx.hint(x.extent) for x in around if x.kind is LoopKind.UNROLL)
            if copies > MAX_UNROLLED:
                stage.refuse(what, f"{copies} copies are above the limit of {MAX_UNROLLED}")
        vector = next((x.axis for x in around if x.kind is LoopKind.VECTOR), None)
        if vector is not None and any(level is x for x in hosted):
            reason = f"another tensor is computed at {level.axis}, and lanes cannot share a buffer"
            stage.refuse(f"vectorize {vector}", reason)


class LoopBuilder:
    """`places` holds the kernel's inputs and its result. `local` makes the place of any other."""

    def __init__(
        self,
        placement: Placement,
        places: Mapping[Tensor, Any],
        local: Callable[[Tensor, Buffer, Shape], Any] = lambda _, buffer, shape: Stored(
            buffer, shape
        ),
    ) -> None:
        self.placement, self.places = placement, dict(places)
        self._prover = Prover(placement.extents)
        self._guests: dict[Dim, list[Placed]] = {}
        self._root, *others = placement.placed.values()
        for placed in others:
            self._guests.setdefault(placed.outer[-1].symbol, []).append(placed)
            self.places[placed.stage.tensor] = local(
                placed.stage.tensor, self._buffer(placed), placed.shape
            )

    def _buffer(self, placed: Placed) -> Buffer:
        return Buffer(f"_{placed.stage.tensor.name}", placed.stage.tensor.type)

    def build(self) -> Body:
        return self._stage(self._root)

    def _local(self, tensor: Tensor, index: Sequence[Any]) -> list[Any]:
        placed = self.placement.placed.get(tensor)
        return [at - start for at, start in zip(index, placed.start)] if placed else list(index)

    def read(self, tensor: Tensor, index: Sequence[Any], guards: Sequence[Dim]) -> Scalar:
        value = self.places[tensor][self._local(tensor, index)]
        return _guarded(guards, value, scalar.const(0, value.dtype))

    def _stage(self, placed: Placed) -> Body:
        stage, levels = placed.stage, placed.levels
        _check_marks(placed, [x for x in levels if x.symbol in self._guests])
        tile = self._run(levels, len(levels), self._fits_tile)
        first = self._run(levels, tile, lambda x: x.axis.reduces)
        inner, levels = levels[first:tile], levels[:first] + levels[tile:]
        guards = [x for x in placed.guards if _uses(x, levels)]
        value = self.placement.element(placed, self.read)
        place = self.places[stage.tensor]
        index = self._local(stage.tensor, [placed.values[x.symbol] for x in stage.definition.axes])
        start = None
        if placed.reduces and isinstance(stage.definition.body, expr.Reduce):
            kind = stage.definition.body.kind
            late = [x for x in placed.guards if _uses(x, inner)]
            guards = [x for x in guards if x not in late]
            value = self._in_registers(kind, inner, late, value)
            if partial := next((x for x in levels if x.axis.reduces), None):
                if stage.tensor.type is not value.dtype:
                    reason = f"partial results would be rounded to {stage.tensor.type}"
                    stage.refuse(f"put loops inside {partial.axis}", f"{reason}; use cache_write")
                start = place.write(index, scalar.identity(kind, value.dtype))
                value = _accumulated(kind, place[index], value)
        body = self._nest(placed, levels, guards, place.write(index, value), start)
        return _when([x for x in placed.guards if not _uses(x, placed.levels)], body)

    def _run(self, levels: Sequence[Level], end: int, fits: Callable[[Level], bool]) -> int:
        """Where the run of fitting loops before `end` starts. None of them has a guest."""
        while end and fits(levels[end - 1]) and levels[end - 1].symbol not in self._guests:
            end -= 1
        return end

    def _fits_tile(self, level: Level) -> bool:
        short = level.kind is LoopKind.UNROLL or (
            level.kind is LoopKind.VECTOR and _is_short(level)
        )
        return short and not level.axis.reduces

    def _in_registers(
        self, kind: ReduceKind, levels: Sequence[Level], guards: Sequence[Dim], value: Scalar
    ) -> Scalar:
        nothing, made = scalar.identity(kind, value.dtype), None
        for level in reversed(levels):
            extent, left = _shortened(level, [x for x in guards if _uses(x, [level])], self._prover)
            guards = [x for x in guards if not _uses(x, [level])]
            value, lanes = _guarded(left, value, nothing), 1
            if level.kind is LoopKind.UNROLL:
                parts = [
                    scalar.substitute(value, {level.symbol: n}) for n in range(dx.hint(extent))
                ]
                combine = functools.partial(_accumulated, kind)
                value = functools.reduce(combine, parts or [nothing])
                continue
            if level.kind is LoopKind.VECTOR:
                lanes = max(dx.hint(level.extent), 1) if _is_short(level) else REDUCTION_LANES
            axes, lanes = ((level.symbol, extent),), 1 << lanes.bit_length() - 1
            if value is made and isinstance(value, scalar.Reduce):
                axes, lanes, value = axes + value.loops, value.lanes, value.body
            made = value = scalar.reduce(reduction_kind(kind, value), axes, value, lanes)
        return value

    def _nest(
        self,
        placed: Placed,
        levels: Sequence[Level],
        guards: Sequence[Dim],
        store: Store,
        start: Store | None = None,
        guests: bool = True,
    ) -> Body:
        """Loops around `store`. `start` comes before the first loop of the reduction."""
        if not levels:
            return (store,)
        level, *rest = levels
        if start and level.axis.reduces:
            spatial = [x for x in rest if not x.axis.reduces]
            own = [x for x in guards if _uses(x, spatial)]
            first = self._nest(placed, spatial, own, start, guests=False)
            return first + self._nest(placed, levels, guards, store)
        if self._run(levels, len(levels), self._fits_tile) == 0 and (
            tile := self._tile(placed, levels, guards, store)
        ):
            return tile
        later = [x for x in guards if _uses(x, rest)]
        extent, left = _shortened(level, [x for x in guards if x not in later], self._prover)
        if level.kind is LoopKind.VECTOR and any(_uses(x, [level]) for x in (*later, *left)):
            reason = "a short last block would end inside its lanes; vectorize a split's inner loop"
            placed.stage.refuse(f"vectorize {level.axis}", reason)
        body = self._nest(placed, rest, later, store, start, guests)
        for guest in self._guests.get(level.symbol, ()) if guests else ():
            size = dx.product(guest.shape)
            body = (Scratch(self._buffer(guest), size, self._stage(guest) + body),)
        width = (level.extent if _is_short(level) else 0) if level.kind is LoopKind.VECTOR else 1
        return (Loop(level.symbol, extent, _when(left, body), level.kind, width),)

    def _tile(
        self, placed: Placed, levels: Sequence[Level], guards: Sequence[Dim], store: Store
    ) -> Body:
        """Unrolled stores side by side in a vector loop, so that their reductions share one."""
        unrolled = [x for x in levels if x.kind is LoopKind.UNROLL]
        if not unrolled:
            return ()
        edges = [x for x in guards if _uses(x, unrolled)]
        corners = [span(x, {x.symbol: x.extent for x in levels}) for x in edges]
        ordered = sorted(levels, key=lambda x: x.kind is LoopKind.UNROLL)
        jammed = [
            x._replace(kind=LoopKind.JAM) if x.kind is LoopKind.UNROLL else x for x in ordered
        ]
        whole = self._nest(placed, jammed, [x for x in guards if x not in edges], store)
        if not edges:
            return whole
        rolled = [
            x._replace(kind=LoopKind.SERIAL) if x.kind is LoopKind.UNROLL else x for x in levels
        ]
        rest = self._nest(placed, rolled, guards, store)
        lows = [x[0] for x in corners if x]
        return (
            (When(at_least(dx.minimum(*lows), 0), whole, rest),)
            if len(lows) == len(edges)
            else rest
        )
