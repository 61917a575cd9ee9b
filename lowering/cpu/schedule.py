"""The pass that decides how each kernel's loops run on a CPU."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from ...dialects import scalar
from ...dialects.kernel import Kernel, Schedule
from ...dialects.scalar import Bind, Body, Loop, LoopKind, Scratch, Statement, Store, When
from ...shape_infer.dim_expr import DimExpr
from ..kernel_pass import KernelPass
from ..schedule import costs
from ..schedule.attention import attention_in, in_stages
from ..schedule.contraction import dense_axis
from ..schedule.limits import limits_from_data
from ..schedule.steps import Nest
from ..schedule.strategy import Choices, Strategy, kernel_digest
from .attention.schedule import FlashAttention
from .families import cpu_named
from .gemm.encoded import BlockGemm, DecodingGemm
from .gemm.inline import InlineGemm
from .gemm.planar import PlanarGemm
from .gemm.strategies import Gemm, SwappedGemm, TransposedGemm
from .plan import Plan
from .pointwise import Pointwise, schedule_pointwise
from .reductions import vector_width, vectorize_reductions
from .rows import FusedGemms
from .stencils import Stencil
from .tuning import Tuning

_Limited = tuple[Nest, dict[DimExpr, scalar.Scalar], Body]


@dataclass(frozen=True)
class LimitedReductions(Strategy[_Limited]):
    """Lets reductions stop at a limit from data, where a select would discard the further terms."""

    name = "limited-reductions"

    @classmethod
    def match(cls, plan: Plan, nest: Nest) -> _Limited | None:
        if not nest.is_plain:
            return None
        limits, inner = limits_from_data(nest, dense_axis(nest), lambda: plan.axis("limit"))
        return (nest, limits, inner) if limits else None

    def build(self, plan: Plan, problem: _Limited) -> Body:
        nest, limits, inner = problem
        names = frozenset().union(*(x.axes for x in limits.values()))
        outer = tuple(pair for pair in nest.axes if pair[0].symbols <= names)
        rest = tuple(pair for pair in nest.axes if pair not in outer)
        body = schedule_pointwise(plan.serial if outer else plan, Nest(rest, inner))
        for axis, limit in limits.items():
            body = (Bind(axis, limit, body),)
        return plan.tasks(outer, body, costs.nest_work(nest))


@dataclass(frozen=True)
class StagedAttention(Strategy[Nest]):
    """Any attention, with a whole row of scores at a time. It skips no key."""

    name = "staged-attention"

    @classmethod
    def match(cls, plan: Plan, nest: Nest) -> Nest | None:
        return None if (mean := attention_in(nest)) is None else in_stages(nest, mean)

    def build(self, plan: Plan, problem: Nest) -> Body:
        return _nest(plan, problem)


STRATEGIES: tuple[type[Strategy[Any]], ...] = (
    *(FlashAttention, StagedAttention, FusedGemms, BlockGemm, DecodingGemm, Stencil),
    *(LimitedReductions, PlanarGemm, TransposedGemm, SwappedGemm, InlineGemm, Gemm, Pointwise),
)
"""The first that applies to a nest is its default."""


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
            return (replace(s, body=schedule_body(plan, s.body)),)
        case Bind():
            value = vectorize_reductions(plan.cpu, s.value)
            return (Bind(s.axis, value, schedule_body(plan.serial, s.body)),)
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


def _nest(plan: Plan, nest: Nest) -> Body:
    if 0 in dict(nest.axes).values():
        return ()
    ones = {axis: 0 for axis, extent in nest.axes if extent == 1}
    if ones:
        nest = nest.rebuilt(tuple(pair for pair in nest.axes if pair[0] not in ones), dict(ones))
    inner = scalar.statements(nest.body)
    if any(isinstance(s, Loop) and s.kind is LoopKind.PARALLEL for s in inner):
        return scalar.nest(nest.axes, *schedule_body(plan, nest.body), kind=LoopKind.SERIAL)
    found = plan.choices.schedule(plan, nest)
    return plan.point_by_point(nest) if found is None else found


@dataclass(frozen=True)
class ScheduleCpuPass(KernelPass):
    """Chooses a strategy for each loop nest, unless the kernel's `config` has, and builds it."""

    name = "cpu-schedule"

    cpu: str = "host"
    tuning: Tuning | None = field(default=None, repr=False, kw_only=True)
    """By default the CPU's own."""
    strategies: tuple[type[Strategy[Any]], ...] = field(default=(), repr=False, kw_only=True)
    """These are tried before anyshape's own."""
    configs: tuple[tuple[str, str], ...] = field(default=(), repr=False, kw_only=True)
    """For kernels that have no `config`, by `kernel_digest`."""

    def _plan(self, kernel: Kernel) -> Plan:
        cpu, config = cpu_named(self.cpu), kernel.config
        if self.configs and not config:
            config = dict(self.configs).get(kernel_digest(kernel), "")
        choices = Choices((*self.strategies, *STRATEGIES), Choices.parse(config))
        return Plan(cpu, self.tuning or Tuning.default(cpu), choices, schedule_body)

    def candidates(self, kernel: Kernel) -> list[list[Strategy[Any]]]:
        """For each nest of a kernel that has no schedule, the configs that it can have."""
        plan = self._plan(kernel)
        found = plan.choices.candidates = []
        schedule_body(plan, kernel.body)
        return found

    def takes(self, kernel: Kernel) -> bool:
        return not kernel.schedule

    def rewrite(self, kernel: Kernel) -> list[Kernel]:
        body = schedule_body(plan := self._plan(kernel), kernel.body)
        scheduled = replace(kernel, body=body, schedule=Schedule.CPU, **plan.choices.record())
        return [scheduled, *plan.routines.values()]
