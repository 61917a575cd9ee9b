"""Schedules as users write them. Each step is checked and noted; `loops.py` carries them out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from ..dialects.scalar import LoopKind
from ..errors import Error
from ..shape_infer import dim_expr as dx
from . import expr
from .expr import Axis
from .tensor import Computed, Tensor

MAX_FACTOR = 1 << 31


class ScheduleError(Error):
    """A schedule asks for something that would change the result, or cannot be done."""


class Stage:
    """The loops of one tensor. Methods that make no new loop return the stage."""

    def __init__(self, schedule: Schedule, tensor: Computed) -> None:
        self._schedule, self.tensor = schedule, tensor
        self.place: tuple[Stage, Axis] | None = None
        self.inlined = False
        self._define(tensor)

    def _define(self, definition: Computed) -> None:
        self.definition = definition
        """What the tensor is computed from, once caches stand between."""
        loops = (*definition.axes, *definition.reduce_axes)
        self.kinds: dict[Axis, LoopKind] = dict.fromkeys(loops, LoopKind.SERIAL)
        """Each loop, outermost first."""
        names = expr.unique_names(loops)
        self.names: dict[Axis, str] = {axis: names[axis.symbol] for axis in loops}
        self.steps: list[tuple[str, tuple[Axis, ...], tuple[Axis, ...], int]] = []
        """What was done, to which loops, giving which, with what factor."""

    @property
    def loops(self) -> tuple[Axis, ...]:
        """The loops as they stand, outermost first."""
        return tuple(self.kinds)

    def refuse(self, what: str, reason: str) -> NoReturn:
        raise ScheduleError(f"{self.tensor.name}: cannot {what}: {reason}")

    def position(self, axis: Axis, what: str) -> int:
        """Where `axis` stands among the loops. If it does not, `what` is refused."""
        positions = {x: n for n, x in enumerate(self.kinds)}
        if self.inlined:
            self.refuse(what, f"{self.tensor.name} is inlined, so it has no loops")
        if not isinstance(axis, Axis) or axis not in positions:
            reason = f"{axis!r} is not a loop of {self.tensor.name}"
            if isinstance(axis, Axis) and axis in self.names:
                reason = f"{axis} has been split or fused"
            elif isinstance(axis, Axis) and axis.symbol in expr.axes_of(self.definition.body):
                reason = f"the reduction over {axis} is only a part of the element"
                reason += "; make it a tensor of its own"
            self.refuse(what, f"{reason}; the loops are {list(self.kinds)}")
        return positions[axis]

    def _replace(
        self, step: str, old: tuple[Axis, ...], new: tuple[Axis, ...], factor: int
    ) -> None:
        what = f"{step} {', '.join(map(str, old))}"
        for axis in old:
            if self.kinds[axis] != LoopKind.SERIAL:
                self.refuse(what, f"{axis} is marked {self.kinds[axis]} already")
            for other in self._schedule.stages.values():
                if other.place and other.place[0] is self and other.place[1] is axis:
                    self.refuse(what, f"{other.tensor.name} is computed at {axis}")
        first, loops = self.position(old[0], what), list(self.kinds)
        loops[first : first + len(old)] = new
        self.kinds = {axis: self.kinds.get(axis, LoopKind.SERIAL) for axis in loops}
        self.names |= {axis: axis.name for axis in new}
        self.steps.append((step, old, new, factor))

    def _new_loop(self, name: str, extent: Any, like: Axis) -> Axis:
        return Axis(expr.unused(name, list(self.names.values())), extent, like.reduces)

    def split(self, axis: Axis, factor: int) -> tuple[Axis, Axis]:
        """An outer loop over blocks of `factor`, and an inner one. The last block may be short."""
        self.position(axis, f"split {axis!r}")
        if not isinstance(factor, int | np.integer) or not 1 <= factor <= MAX_FACTOR:
            self.refuse(f"split {axis}", f"the factor must be from 1 to 2**31, not {factor!r}")
        name, factor = self.names[axis], int(factor)
        outer = self._new_loop(f"{name}_outer", dx.ceildiv(axis.extent, factor), axis)
        inner = self._new_loop(f"{name}_inner", factor, axis)
        self._replace("split", (axis,), (outer, inner), factor)
        return outer, inner

    def fuse(self, *axes: Axis) -> Axis:
        """One loop in place of neighbouring ones."""
        what = f"fuse {', '.join(map(repr, axes))}"
        positions = [self.position(axis, what) for axis in axes]
        if len(axes) < 2 or positions != list(range(positions[0], positions[0] + len(axes))):
            self.refuse(what, f"it takes neighbours, outermost first, among {list(self.kinds)}")
        if len({axis.reduces for axis in axes}) > 1:
            self.refuse(what, "a reduction's loop cannot be joined to one over the result")
        name = "_".join([*(self.names[axis] for axis in axes), "fused"])
        fused = self._new_loop(name, dx.product(axis.extent for axis in axes), axes[0])
        self._replace("fuse", axes, (fused,), 0)
        return fused

    def reorder(self, *axes: Axis) -> Stage:
        """Puts `axes` in this order, in the places that they hold now."""
        what, loops = f"reorder {', '.join(map(repr, axes))}", list(self.kinds)
        positions = sorted(self.position(axis, what) for axis in axes)
        if len(set(positions)) < len(axes):
            self.refuse(what, "a loop is named twice")
        for position, axis in zip(positions, axes):
            loops[position] = axis
        self.kinds = {axis: self.kinds[axis] for axis in loops}
        self.steps.append(("reorder", axes, (), 0))
        return self

    def _mark(self, step: str, axis: Axis, kind: LoopKind) -> Stage:
        self.position(axis, what := f"{step} {axis!r}")
        if self.kinds[axis] != LoopKind.SERIAL:
            self.refuse(what, f"it is marked {self.kinds[axis]} already")
        if kind is LoopKind.PARALLEL and axis.reduces:
            self.refuse(what, "it belongs to a reduction, so threads would write the same element")
        for other in self.kinds if kind is not LoopKind.UNROLL else ():
            if self.kinds[other] == kind:
                self.refuse(what, f"{other} is marked {kind} already; fuse the two instead")
        self.kinds[axis] = kind
        self.steps.append((step, (axis,), (), 0))
        return self

    def unroll(self, axis: Axis) -> Stage:
        """Repeats the body in place of a loop of fixed extent."""
        return self._mark("unroll", axis, LoopKind.UNROLL)

    def vectorize(self, axis: Axis) -> Stage:
        """Runs a short loop as one vector, and a long one in vectors of the target's choice."""
        return self._mark("vectorize", axis, LoopKind.VECTOR)

    def parallel(self, axis: Axis) -> Stage:
        """Shares the loop among the executable's threads."""
        return self._mark("parallel", axis, LoopKind.PARALLEL)

    def inline(self) -> Stage:
        """Computes each element where it is read, with no buffer."""
        hosts = any(x.place and x.place[0] is self for x in self._schedule.stages.values())
        if self.steps or self.place or hosts:
            self.refuse("inline it", "its loops are scheduled, and inlining would remove them")
        self.inlined = True
        return self

    def compute_at(self, host: Tensor | Stage, axis: Axis) -> Stage:
        """Computes, in each iteration of a loop of `host`, only the part that is read there."""
        stage = host if isinstance(host, Stage) else self._schedule[host]
        what = f"compute it at {axis!r} of {stage.tensor.name}"
        stage.position(axis, f"compute {self.tensor.name} at {axis!r}")
        if self.inlined:
            self.refuse(what, "it is inlined")
        if self.tensor not in self._schedule.ordered([stage.tensor])[:-1]:
            self.refuse(what, f"{stage.tensor.name} does not read it")
        self.place = stage, axis
        return self

    def cache_read(self, source: Tensor) -> Tensor:
        """A copy of `source` that this stage reads instead. Use `compute_at` to make it a tile."""
        old = self.definition
        if not isinstance(source, Tensor) or source not in old.sources:
            self.refuse(f"cache {source}", f"it reads only {[x.name for x in old.sources]}")
        axes = [Axis(f"c{n}", extent) for n, extent in enumerate(source.shape)]
        copy = Computed(f"{source.name}_cache", axes, source[axes])
        body = expr.with_tensor(old.body, source, copy)
        self.definition = Computed(old.name, old.axes, body, old.type)
        return copy

    def cache_write(self) -> Tensor:
        """A tensor that takes over the work, with the same axes. This stage only copies it."""
        old = self.definition
        hosts = any(x.place and x.place[0] is self for x in self._schedule.stages.values())
        if self.steps or self.inlined or hosts:
            self.refuse("cache its writes", "that must come before its other steps")
        local = Computed(f"{old.name}_local", old.axes, old.body, old.type.working)
        self._define(Computed(old.name, old.axes, local[old.axes].astype(old.type)))
        return local


class Schedule:
    """`schedule[tensor]` is the stage that holds its loops. Untouched ones are left automatic."""

    def __init__(self) -> None:
        self.stages: dict[Tensor, Stage] = {}

    def __getitem__(self, tensor: Tensor) -> Stage:
        if not isinstance(tensor, Computed):
            raise ScheduleError(f"only a tensor from te.compute has loops, unlike {tensor!r}")
        if tensor not in self.stages:
            self.stages[tensor] = Stage(self, tensor)
        return self.stages[tensor]

    def sources(self, tensor: Tensor) -> tuple[Tensor, ...]:
        return (self.stages[tensor].definition if tensor in self.stages else tensor).sources

    def is_merged(self, tensor: Tensor) -> bool:
        """Whether `tensor` is computed inside the kernels that read it."""
        stage = self.stages.get(tensor)
        return stage is not None and (stage.inlined or stage.place is not None)

    def ordered(self, roots: Iterable[Tensor], one_kernel: bool = False) -> list[Tensor]:
        """`roots` and what they are made from, each after its sources."""
        done: dict[Tensor, None] = {}
        stack = [(x, False) for x in list(roots)[::-1]]
        first = {x for x, _ in stack}
        while stack:
            tensor, ready = stack.pop()
            if ready or (one_kernel and tensor not in first and not self.is_merged(tensor)):
                done[tensor] = None
            elif tensor not in done:
                stack += [(tensor, True), *((x, False) for x in self.sources(tensor)[::-1])]
        return list(done)

    def kernel(self, root: Tensor) -> tuple[list[Tensor], list[Stage]]:
        """The inputs and the stages of the kernel that stores `root`."""
        tensors = self.ordered([root], one_kernel=True)
        stages = [self[x] for x in tensors if x is root or self.is_merged(x)]
        for stage in stages if len(stages) > 1 or stages[0].steps else ():
            if any(
                isinstance(x, expr.Read) and x.is_lookup for x in expr.walk(stage.definition.body)
            ):
                reason = "it reads at an index from data; make that read a tensor of its own"
                stage.refuse("be scheduled by hand", reason)
        return [x for x in tensors if x is not root and not self.is_merged(x)], stages
