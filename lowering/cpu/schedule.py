"""The pass that decides how each kernel's loops run on a CPU."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import kernel, scalar
from ...dialects.base import blaming
from ...dialects.kernel import Kernel, Schedule, kernel_label
from ...dialects.scalar import Bind, Body, Loop, LoopKind, Scratch, Statement, Store, When
from ..schedule import costs
from ..schedule.contraction import dense_axis
from ..schedule.limits import limits_from_data
from ..schedule.steps import Nest
from .attention.schedule import schedule_attention
from .families import Cpu, cpu_named
from .gemm.encoded import schedule_encoded
from .gemm.schedule import find_product, schedule_product, schedule_transposed_product
from .gemm.swapped import schedule_swapped
from .plan import Plan
from .pointwise import schedule_pointwise
from .reductions import in_own_lanes, vector_width
from .rows import schedule_rows
from .stencils import schedule_stencil
from .tuning import Tuning


def schedule_body(plan: Plan, body: Body) -> Body:
    """Schedules the `free` loops of `body`, and keeps the choices that its author made."""
    if all(isinstance(s, Store) for s in body) and not scalar.written_in(body) & scalar.read_in(
        body[1:]
    ):
        return _nest(plan, Nest((), body)) if body else ()
    return tuple(x for s in body for x in _statement(plan, s))


def _statement(plan: Plan, s: Statement) -> Body:
    match s:
        case Loop(kind=LoopKind.VECTOR):
            if (width := s.width) == 0:
                width = vector_width(plan.cpu, scalar.values_in(s.body), s.axis, s.extent)
            return (replace(s, width=width, body=_in_order(s.body)),)
        case Loop() if (nest := Nest.of((s,))).axes:
            return _nest(plan, nest)
        case Loop():
            inner = plan.serial if s.kind is LoopKind.PARALLEL else plan
            kind = LoopKind.SERIAL if s.kind is LoopKind.FREE else s.kind
            unrolls = kind in (LoopKind.UNROLL, LoopKind.JAM) or scalar.written_in(
                s.body
            ) & scalar.read_in(s.body)
            body = s.body if unrolls and Nest((), s.body).is_flat else schedule_body(inner, s.body)
            return (replace(s, kind=kind, body=body),)
        case When():
            return (
                When(s.condition, schedule_body(plan, s.body), schedule_body(plan, s.otherwise)),
            )
        case Scratch():
            attention = schedule_attention(plan, Nest((), (s,)))
            return attention or (replace(s, body=schedule_body(plan, s.body)),)
        case Bind():
            return (
                Bind(s.axis, in_own_lanes(plan.cpu, s.value), schedule_body(plan.serial, s.body)),
            )
        case Store():
            return _nest(plan, Nest((), (s,)))
        case _:
            return (s,)


def _in_order(body: Body) -> Body:
    def visit(s: Statement) -> Statement:
        if isinstance(s, Loop) and s.kind is LoopKind.FREE:
            s = replace(s, kind=LoopKind.SERIAL)
        s = replace(s, otherwise=_in_order(s.otherwise)) if isinstance(s, When) else s
        return (
            replace(s, body=_in_order(s.body)) if isinstance(s, Loop | Bind | When | Scratch) else s
        )

    return tuple(map(visit, body))


def _with_bound_limits(plan: Plan, nest: Nest) -> Body:
    """Lets reductions stop at a limit from data, where a select would discard the further terms."""
    limits, inner = limits_from_data(nest, dense_axis(nest), lambda: plan.axis("limit"))
    if not limits:
        return ()
    names = frozenset().union(*(x.axes for x in limits.values()))
    outer = tuple(pair for pair in nest.axes if pair[0].symbols <= names)
    rest = tuple(pair for pair in nest.axes if pair not in outer)
    body = schedule_pointwise(plan.serial if outer else plan, Nest(rest, inner))
    for axis, limit in limits.items():
        body = (Bind(axis, limit, body),)
    return plan.tasks(outer, body, costs.nest_work(nest))


def _nest(plan: Plan, nest: Nest) -> Body:
    if 0 in dict(nest.axes).values():
        return ()
    ones = {axis: 0 for axis, extent in nest.axes if extent == 1}
    if ones:
        nest = nest.rebuilt(tuple(pair for pair in nest.axes if pair[0] not in ones), dict(ones))
    if nest.body and len(nest.stores) == len(nest.body):
        if encoded := schedule_encoded(plan, nest):
            return encoded
        if special := schedule_stencil(plan, nest) or _with_bound_limits(plan, nest):
            return special
        if transposed := schedule_transposed_product(plan, nest):
            return transposed
        product = find_product(nest)
        if product is None:
            return schedule_pointwise(plan, nest)
        return schedule_swapped(plan, product) or schedule_product(plan, product)
    if any(
        isinstance(s, Loop) and s.kind is LoopKind.PARALLEL for s in scalar.statements(nest.body)
    ):
        return scalar.nest(nest.axes, *schedule_body(plan, nest.body), kind=LoopKind.SERIAL)

    def one_by_one() -> Body:
        body = schedule_body(plan.serial if nest.axes else plan, nest.body)
        return plan.tasks(nest.axes, body, costs.nest_work(nest))

    return schedule_attention(plan, nest) or schedule_rows(plan, nest, one_by_one) or one_by_one()


def scheduled(found: Kernel, cpu: Cpu, tuning: Tuning, routines: dict[str, Kernel]) -> Kernel:
    """`found` with a schedule, unless it has one. `routines` gains those that it calls."""
    if found.schedule:
        return found
    body = schedule_body(Plan(cpu, tuning, routines), found.body)
    return replace(found, body=body, schedule=Schedule.CPU)


@dataclass(frozen=True)
class ScheduleCpuPass(ModulePass):
    """Chooses threads, vectors and tiles for each kernel, and adds the routines that they call."""

    name = "cpu-schedule"

    cpu: str = "host"
    tuning: Tuning | None = field(default=None, repr=False)
    """By default the CPU's own. It is set from Python only."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        cpu, routines = cpu_named(self.cpu), {}
        tuning = self.tuning or Tuning.default(cpu)
        functions = [x for x in op.ops if isinstance(x, kernel.Func)]
        for function in functions:
            if "schedule" not in function.attrs:
                with blaming(kernel_label(function)):
                    found = scheduled(function.read(), cpu, tuning, routines)
                Rewriter.replace_op(function, kernel.Func.of(found))
        for name in sorted(routines.keys() - {x.attrs["name"] for x in functions}):
            op.body.block.add_op(kernel.Func.of(routines[name]))
