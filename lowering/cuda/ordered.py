"""Scans and scatters, whose loops are written in order but need not run so."""

from __future__ import annotations

from dataclasses import replace

from ...dialects import scalar
from ...dialects.scalar import (
    ATOMICS,
    Apply,
    Axes,
    Body,
    Loop,
    LoopKind,
    Opcode,
    ReduceKind,
    Scratch,
    Store,
    above,
    at_most,
    below,
)
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.rules import linearize
from ..schedule.steps import Nest, define
from .plan import FULL_GRID, Plan, either, size_of
from .pointwise import each_point

SCAN_CHUNK = 32
MAX_SCAN_PARTS = 1024
FEW_UPDATES = 64
"""Up to this many updates that may meet, one thread makes them in turn."""
_KINDS: dict[Opcode | None, ReduceKind] = {
    Opcode.ADD: ReduceKind.SUM,
    Opcode.MULTIPLY: ReduceKind.PROD,
    Opcode.MAXIMUM: ReduceKind.MAX,
    Opcode.MINIMUM: ReduceKind.MIN,
}
_ATOMIC_BY_COMBINER: dict[Opcode | None, Opcode] = {y: x for x, y in ATOMICS.items()}


def _perfect(body: Body) -> tuple[Axes, Axes, Store] | None:
    """The free and the serial axes of loops around one store."""
    loops: list[Loop] = []
    while len(body) == 1 and isinstance(loop := body[0], Loop) and loop.start == 0:
        loops.append(loop)
        body = loop.body
    if len(body) != 1 or not isinstance(body[0], Store) or scalar.axes_in(x.extent for x in loops):
        return None
    free = tuple((x.axis, x.extent) for x in loops if x.kind is LoopKind.FREE)
    return free, tuple((x.axis, x.extent) for x in loops if x.kind is not LoopKind.FREE), body[0]


def schedule_scan(plan: Plan, body: Body) -> Body:
    """Each thread scans a chunk, from the total of the chunks before it."""
    if (found := _perfect(body)) is None or len(found[1]) != 1:
        return ()
    free, ((axis, extent),), store = found
    step = scalar.without_cast(store.value)
    before = scalar.load(store.buffer, dx.substitute(store.offset, {axis: axis - 1}))
    if (kind := _KINDS.get(step.opcode)) is None or store.buffer in (x := step.args[1]).buffers:
        return ()
    nothing = scalar.identity(kind, x.dtype)
    if step.args[0] is not scalar.choose(above(axis, 0), before.to(x.dtype), nothing):
        return ()
    parts, length, part, at = map(plan.axis, ("parts", "length", "part", "at"))
    totals, running = plan.buffer("totals", x.dtype), plan.buffer("running", x.dtype)
    axes = (*free, (part, parts))
    if free and dx.stride_along(store.offset, axis) != 1:
        axes = ((part, parts), *free)
    offset = linearize(list(dict(axes)), list(dict(axes).values()))
    position = part * length + at
    term = scalar.choose(below(position, extent), scalar.substitute(x, {axis: position}), nothing)
    total = Nest(axes, (Store(totals, offset, scalar.reduce(kind, ((at, length),), term)),))
    earlier = scalar.load(totals, dx.substitute(offset, {part: at}))
    so_far = scalar.load(running, 0)
    advance = (
        Store(running, 0, scalar.apply(scalar.COMBINERS[kind], so_far, x)),
        replace(store, value=so_far.to(store.buffer.dtype)),
    )
    chunk = (
        Store(running, 0, scalar.reduce(kind, ((at, part),), earlier)),
        Loop(
            axis,
            dx.minimum(length, extent - part * length),
            advance,
            LoopKind.SERIAL,
            1,
            part * length,
        ),
    )
    wanted = dx.ceildiv(64 * FULL_GRID, dx.maximum(size_of(free), 1))
    count = dx.maximum(dx.minimum(extent // SCAN_CHUNK, wanted, MAX_SCAN_PARTS), 1)
    launches = either(above(count, 1), lambda: plan.nest(total))
    launches += each_point(plan, Nest(axes, (Scratch(running, 1, chunk),)))
    sizes = {parts: count, length: dx.ceildiv(extent, parts)}
    return define(sizes, (Scratch(totals, size_of(axes), launches),))


def schedule_scatter(plan: Plan, body: Body) -> Body:
    """`body` fills a tensor, and then updates places in it that data picks."""
    if len(body) != 2 or (found := _perfect(body[1:])) is None or found[2].dynamic is None:
        return ()
    (free, serial, store), copy = found, Nest.of(body[:1])
    if not serial or [s.buffer for s in copy.stores] != [store.buffer]:
        return ()

    def in_turn() -> Body:
        return each_point(plan, Nest(free, scalar.nest(serial, store, kind=LoopKind.SERIAL)))

    def each(s: Store) -> Body:
        return each_point(plan, Nest(serial + free, (s,)))

    def last_wins() -> Body:
        winners = plan.buffer("winners", DType.i64)
        turn = scalar.index_value(linearize(list(dict(serial)), list(dict(serial).values())))
        wins = scalar.load(winners, store.offset, store.dynamic).eq(turn)
        values = scalar.const(-1, DType.i64), Apply(Opcode.ATOMIC_MAXIMUM, DType.i64, [turn])
        steps = [replace(store, buffer=winners, value=x) for x in values]
        steps.append(replace(store, value=Apply(Opcode.ONLY_IF, dtype, [wins, store.value])))
        return (Scratch(winners, size_of(copy.axes), tuple(s for x in steps for s in each(x))),)

    def atomically() -> Body:
        return each(
            replace(store, value=Apply(_ATOMIC_BY_COMBINER[opcode], dtype, store.value.args[1:]))
        )

    opcode, dtype = store.value.opcode, store.buffer.dtype
    if store.buffer not in store.value.buffers:
        at_once = last_wins
    elif (
        dtype.size >= 4
        and opcode in _ATOMIC_BY_COMBINER
        and (opcode is Opcode.ADD or dtype.is_integer)
    ):
        at_once = atomically
    else:
        return plan.nest(copy) + in_turn()
    return plan.nest(copy) + either(at_most(size_of(serial), FEW_UPDATES), in_turn, at_once)
