"""Scans and scatters, whose loops are written in order but need not run so."""

from __future__ import annotations

from dataclasses import replace

from ...dialects import scalar
from ...dialects.scalar import Axes, Body, Loop, Scalar, Scratch, Store
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.rules import linearize
from ..schedule.steps import Nest, define
from .plan import ATOMIC, FULL_GRID, ONLY_IF, Plan, either, size_of
from .pointwise import each_point

SCAN_CHUNK = 32
MAX_SCAN_PARTS = 1024
FEW_UPDATES = 64
"""Up to this many updates that may meet, one thread makes them in turn."""
_KINDS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


def _perfect(body: Body) -> tuple[Axes, Axes, Store] | None:
    """The free and the serial axes of loops around one store."""
    loops: list[Loop] = []
    while len(body) == 1 and isinstance(loop := body[0], Loop) and loop.start == 0:
        loops.append(loop)
        body = loop.body
    if len(body) != 1 or not isinstance(body[0], Store) or scalar.axes_in(x.extent for x in loops):
        return None
    free = tuple((x.axis, x.extent) for x in loops if x.kind == "free")
    return free, tuple((x.axis, x.extent) for x in loops if x.kind != "free"), body[0]


def _uncast(x: Scalar) -> Scalar:
    return x.args[0] if x.kind == "cast" else x


def schedule_scan(plan: Plan, body: Body) -> Body:
    """Each thread scans a chunk, from the total of the chunks before it."""
    if (found := _perfect(body)) is None or len(found[1]) != 1:
        return ()
    free, ((axis, extent),), store = found
    step = _uncast(store.value)
    before = scalar.load(store.buffer, dx.substitute(store.offset, {axis: axis - 1}))
    if (kind := _KINDS.get(step.kind)) is None or store.buffer in (x := step.args[1]).buffers:
        return ()
    nothing = scalar.identity(kind, x.dtype)
    if step.args[0] is not scalar.choose(axis - 1, before.to(x.dtype), nothing):
        return ()
    parts, length, part, at = map(plan.axis, ("parts", "length", "part", "at"))
    totals, running = plan.buffer("totals", x.dtype), plan.buffer("running", x.dtype)
    axes = (*free, (part, parts))
    if free and dx.stride_along(store.offset, axis) != 1:
        axes = ((part, parts), *free)
    offset = linearize(list(dict(axes)), list(dict(axes).values()))
    position = part * length + at
    term = scalar.choose(extent - 1 - position, scalar.substitute(x, {axis: position}), nothing)
    total = Nest(axes, (Store(totals, offset, scalar.reduce(kind, ((at, length),), term)),))
    earlier = scalar.load(totals, dx.substitute(offset, {part: at}))
    so_far = scalar.load(running, 0)
    advance = (
        Store(running, 0, scalar.apply(step.kind, so_far, x)),
        replace(store, value=so_far.to(store.buffer.dtype)),
    )
    chunk = (
        Store(running, 0, scalar.reduce(kind, ((at, part),), earlier)),
        Loop(axis, dx.minimum(length, extent - part * length), advance, "serial", 1, part * length),
    )
    wanted = dx.ceildiv(64 * FULL_GRID, dx.maximum(size_of(free), 1))
    count = dx.maximum(dx.minimum(extent // SCAN_CHUNK, wanted, MAX_SCAN_PARTS), 1)
    launches = either(count - 2, lambda: plan.nest(total))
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
        return each_point(plan, Nest(free, scalar.nest(serial, store, kind="serial")))

    def each(s: Store) -> Body:
        return each_point(plan, Nest(serial + free, (s,)))

    def last_wins() -> Body:
        winners = plan.buffer("winners", DType.i64)
        turn = scalar.index_value(linearize(list(dict(serial)), list(dict(serial).values())))
        wins = scalar.load(winners, store.offset, store.dynamic).eq(turn)
        values = scalar.const(-1, DType.i64), Scalar.make(ATOMIC + "maximum", DType.i64, [turn])
        steps = [replace(store, buffer=winners, value=x) for x in values]
        steps.append(replace(store, value=Scalar.make(ONLY_IF, dtype, [wins, store.value])))
        return (Scratch(winners, size_of(copy.axes), tuple(s for x in steps for s in each(x))),)

    def atomically() -> Body:
        return each(replace(store, value=Scalar.make(ATOMIC + kind, dtype, store.value.args[1:])))

    kind, dtype = store.value.kind, store.buffer.dtype
    if store.buffer not in store.value.buffers:
        at_once = last_wins
    elif dtype.size >= 4 and (kind == "add" or (dtype.is_integer and kind != "multiply")):
        at_once = atomically
    else:
        return plan.nest(copy) + in_turn()
    return plan.nest(copy) + either(FEW_UPDATES - size_of(serial), in_turn, at_once)
