"""The pass that decides how each kernel's loops run on a GPU."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...dialects import scalar
from ...dialects.kernel import Kernel, Schedule
from ...dialects.scalar import (
    Bind,
    Body,
    Buffer,
    Call,
    Choose,
    Let,
    Load,
    Loop,
    LoopKind,
    Reduce,
    Scalar,
    Scratch,
    Statement,
    Store,
    StoreThrough,
    When,
)
from ...errors import UnsupportedError
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ...shape_infer.prover import Prover
from ...shape_infer.rules import linearize
from ..kernel_pass import KernelPass
from ..schedule import costs
from ..schedule.attention import attention_in, in_stages
from ..schedule.contraction import dense_axis
from ..schedule.steps import Nest, merge_loops, split_divisions
from ..schedule.strategy import Choices, Strategy
from .columns import schedule_columns
from .ordered import schedule_scan, schedule_scatter
from .plan import Plan, size_of
from .pointwise import each_point, schedule_points
from .products import Cublas
from .rows import schedule_rows
from .tensor_cores import TensorCores

SHORT_ROW, SHORT_WINDOW = 16, 64
"""The most terms that one thread combines for each result: if they are neighbours, and if not."""


def _with_kinds(body: Body, kinds: dict[LoopKind, LoopKind]) -> Body:
    def visit(s: Statement) -> Statement:
        if isinstance(s, Call):
            raise UnsupportedError(f"the routine {s.routine} cannot be called on a GPU")
        if isinstance(s, Loop) and s.kind in kinds:
            s = replace(s, kind=kinds[s.kind], width=1)
        if isinstance(s, When):
            s = replace(s, otherwise=_with_kinds(s.otherwise, kinds))
        if isinstance(s, Loop | Bind | When | Scratch):
            s = replace(s, body=_with_kinds(s.body, kinds))
        return s

    return tuple(map(visit, body))


def schedule_body(plan: Plan, body: Body) -> Body:
    """What the host does to run `body`."""
    if any(isinstance(s, Let) for s in body):
        return _in_threads(plan, Nest((), body))
    if all(isinstance(s, Store) for s in body):
        return plan.nest(Nest((), body)) if body else ()
    return schedule_scatter(plan, body) or tuple(x for s in body for x in _statement(plan, s))


def _statement(plan: Plan, s: Statement) -> Body:
    if scan := schedule_scan(plan, (s,)):
        return scan
    if isinstance(s, When):
        return (When(s.condition, schedule_body(plan, s.body), schedule_body(plan, s.otherwise)),)
    if isinstance(s, Scratch):
        return (replace(s, body=schedule_body(plan, s.body)),)
    nest = Nest.of((s,))
    holds_work = any(
        isinstance(x, Loop) and x.kind is LoopKind.FREE for x in scalar.statements(nest.body)
    )
    if isinstance(s, Loop) and not nest.axes and holds_work and s.kind is not LoopKind.FREE:
        return (replace(s, kind=LoopKind.SERIAL, body=schedule_body(plan, s.body)),)
    return plan.nest(nest)


def _nest(plan: Plan, nest: Nest) -> Body:
    if 0 in dict(nest.axes).values() or not nest.body:
        return ()
    if ones := {axis: 0 for axis, extent in nest.axes if extent == 1}:
        nest = nest.rebuilt(tuple(pair for pair in nest.axes if pair[0] not in ones), dict(ones))
    if (mean := attention_in(nest)) is not None:
        found = plan.choices.schedule(plan, nest)
        return _nest(plan, in_stages(nest, mean)) if found is None else found
    if nest.is_plain:
        return plan.choices.schedule(plan, nest) or ()
    first, *others = nest.body
    if others and not any(isinstance(s, Let) for s in nest.body):
        return tuple(x for s in nest.body for x in schedule_body(plan, scalar.nest(nest.axes, s)))
    if isinstance(first, Scratch) and not others:
        return _with_shared_scratch(plan, nest, first)
    return _in_threads(plan, nest)


def _in_threads(plan: Plan, nest: Nest) -> Body:
    """A thread for each point of `nest`, which runs the body as it is written."""
    if found := next((s for s in scalar.statements(nest.body) if isinstance(s, Scratch)), None):
        return _with_shared_scratch(plan, nest, found)
    return each_point(
        plan, Nest(nest.axes, _with_kinds(nest.body, {LoopKind.FREE: LoopKind.SERIAL}))
    )


def _with_shared_scratch(plan: Plan, nest: Nest, scratch: Scratch) -> Body:
    """Moves `scratch` out of `nest`, with a share of it for each point."""
    size = scratch.size
    if scalar.axes_in([size]):
        if (most := Prover(dict(nest.axes)).bounds(size)[1]) == float("inf"):
            raise UnsupportedError(f"the size of {scratch.buffer.name} must not depend on a loop")
        size = int(most)
    start = linearize(list(dict(nest.axes)), list(dict(nest.axes).values())) * size
    body = scalar.nest(nest.axes, *_moved(nest.body, scratch.buffer, start))
    return (Scratch(scratch.buffer, size_of(nest.axes) * size, schedule_body(plan, body)),)


def _moved(body: Body, buffer: Buffer, start: Dim) -> Body:
    """`body` without the `Scratch` of `buffer`, whose elements lie from `start` on instead."""

    def load(x: Scalar) -> Scalar:
        is_moved = isinstance(x, Load | StoreThrough) and x.buffer == buffer
        return x.with_dims(lambda offset: offset + start) if is_moved else x

    def visit(inner: Body) -> Body:
        result: Body = ()
        for s in inner:
            if isinstance(s, Store) and s.buffer == buffer:
                s = replace(s, offset=s.offset + start)
            s = replace(s, otherwise=visit(s.otherwise)) if isinstance(s, When) else s
            s = replace(s, body=visit(s.body)) if isinstance(s, Loop | Bind | When | Scratch) else s
            result += s.body if isinstance(s, Scratch) and s.buffer == buffer else (s,)
        return result

    return visit(scalar.map_values(body, lambda x: scalar.rewrite(x, load)))


def _column_axis(nest: Nest, x: Reduce) -> DimExpr | None:
    """The axis of `nest` along which the reduction `x` reads its largest operand densely."""
    loads = [y for y in costs.surface(x.args) if isinstance(y, Load)]
    most = max((len(y.axes) for y in loads), default=0)

    def is_dense(axis: DimExpr) -> bool:
        return any(costs.is_dense(y, axis) for y in loads if len(y.axes) == most)

    if any(is_dense(axis) and dx.hint(extent) >= SHORT_ROW for axis, extent in x.loops):
        return None
    return next((axis for axis, _ in reversed(nest.axes) if is_dense(axis)), None)


def _long_reductions(nest: Nest) -> list[Reduce]:
    """The reductions that threads should share, those that others use first."""
    names, found = scalar.axes_in(dict(nest.axes)), [x for x in nest.nodes if isinstance(x, Reduce)]
    bound = frozenset().union(*(x.bound for x in found))
    unguarded = set(costs.surface(scalar.values_in(nest.body), (Choose,)))

    def is_short(x: Reduce) -> bool:
        is_window = len(x.dims) > 1 or _column_axis(nest, x) is not None
        most = SHORT_WINDOW if is_window else SHORT_ROW
        return x.axes >= names and dx.bounds(dx.product(x.dims))[1] <= most

    return [
        x
        for x in found
        if x in unguarded
        and not x.axes & bound
        and not scalar.axes_in(x.dims) & names
        and not is_short(x)
    ]


def _last(nest: Nest, axis: DimExpr | None) -> Nest:
    return Nest(tuple(sorted(nest.axes, key=lambda pair: pair[0] is axis)), nest.body)


def _stores(plan: Plan, nest: Nest) -> Body:
    nest = split_divisions(nest)
    nest = merge_loops(_last(nest, dense_axis(nest)))
    if not (found := _long_reductions(nest)):
        return schedule_points(plan, nest)
    x = found[0]
    axes = tuple(pair for pair in nest.axes if pair[0].symbols <= x.axes)
    if (column := _column_axis(nest, x)) is None:
        if body := schedule_rows(plan, nest, found):
            return body
    elif set(found) == {x} and axes == nest.axes:
        return schedule_columns(plan, _last(nest, column), x)
    # The first reduction gets a launch of its own.
    buffer = plan.buffer("totals", x.dtype)
    offset = linearize(list(dict(axes)), list(dict(axes).values()))
    rest = nest.with_values(
        lambda root: scalar.replace_nodes(root, {x: scalar.load(buffer, offset)})
    )
    body = _stores(plan, Nest(axes, (Store(buffer, offset, x),))) + _stores(plan, rest)
    return (Scratch(buffer, size_of(axes), body),)


@dataclass(frozen=True)
class Threads(Strategy[Nest]):
    """For any nest of stores. Threads share the terms of long reductions."""

    name = "threads"

    @classmethod
    def match(cls, plan: Plan, nest: Nest) -> Nest | None:
        return nest if nest.is_plain else None

    def build(self, plan: Plan, problem: Nest) -> Body:
        return _stores(plan, problem)


@dataclass(frozen=True)
class ScheduleCudaPass(KernelPass):
    """Turns each kernel into launches of blocks of threads, in buckets by size.

    With `tf32`, products of f32 matrices may round their operands to 10 bits of fraction.
    """

    name = "cuda-schedule"

    tf32: bool = False

    def takes(self, kernel: Kernel) -> bool:
        return not kernel.schedule

    def rewrite(self, kernel: Kernel) -> list[Kernel]:
        choices = Choices((TensorCores, Cublas, Threads), Choices.parse(kernel.config))
        kinds = {x: LoopKind.FREE for x in LoopKind if x in (LoopKind.PARALLEL, LoopKind.VECTOR)}
        body = schedule_body(Plan(_nest, choices, self.tf32), _with_kinds(kernel.body, kinds))
        return [replace(kernel, body=body, schedule=Schedule.CUDA, **choices.record())]
