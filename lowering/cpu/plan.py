"""What the CPU's schedules share while they work on one kernel."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from ...dialects import scalar
from ...dialects.kernel import Kernel
from ...dialects.scalar import Axes, Body, Buffer, LoopKind
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ..schedule import costs
from ..schedule.steps import Nest, fuse_loops
from ..schedule.strategy import Choices
from .families import Cpu
from .tuning import Tuning


@dataclass(frozen=True)
class Plan:
    """`threaded` says whether loops here may use the pool. `routines` collects what they call."""

    cpu: Cpu
    tuning: Tuning
    choices: Choices
    schedule: Callable[[Plan, Body], Body]
    """Schedules a body that a strategy leaves to the others."""
    routines: dict[str, Kernel] = field(default_factory=dict)
    threaded: bool = True
    padded: frozenset[Buffer] = frozenset()
    """Buffers whose rows may be written up to the end of their last vector."""
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @property
    def serial(self) -> Plan:
        return replace(self, threaded=False)

    def nr(self, dtype: DType = DType.f32) -> int:
        """The default width of a micro-tile whose sums have `dtype`."""
        return self.cpu.lanes(dtype) * self.tuning.nr_vectors

    def axis(self, name: str) -> DimExpr:
        return scalar.axis(f"{name}{next(self._numbers)}")

    def buffer(self, name: str, dtype: DType) -> Buffer:
        return Buffer(f"{name}{next(self._numbers)}", dtype)

    def routine(self, kernel: Kernel) -> str:
        return self.routines.setdefault(kernel.name, kernel).name

    def worth_parallelising(self, work: Dim) -> bool:
        """Whether `work` may be worth several threads."""
        return self.threaded and dx.bounds(work)[1] >= 2 * self.tuning.grain

    def tasks(self, axes: Axes, body: Body, work: Dim) -> Body:
        """Independent iterations, which do `work` in all."""
        axes_left = tuple(pair for pair in axes if pair[1] != 1)
        body = scalar.nest(
            tuple(pair for pair in axes if pair[1] == 1), *body, kind=LoopKind.SERIAL
        )
        if not self.worth_parallelising(work):
            return scalar.nest(axes_left, *body, kind=LoopKind.SERIAL)
        count = dx.product(extent for _, extent in axes)
        grain = self.tuning.grain * count // (work + 1) + 1
        return fuse_loops(axes_left, body, LoopKind.PARALLEL, grain)

    def point_by_point(self, nest: Nest) -> Body:
        """A task for each point of `nest`, whose body is scheduled on its own."""
        body = self.schedule(self.serial if nest.axes else self, nest.body)
        return self.tasks(nest.axes, body, costs.nest_work(nest))
