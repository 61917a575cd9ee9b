"""The CPU schedule of a window that slides over an image: depthwise convolution and pooling.

Each step computes neighbouring results along one sliding axis. Their windows overlap, so they share
loads. The last step of an axis overlaps the one before it, and so needs no tail or mask.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple, Self

from ...dialects import scalar
from ...dialects.scalar import (
    Body,
    Choose,
    Load,
    Loop,
    LoopKind,
    Opcode,
    Prefetch,
    Reduce,
    ReduceKind,
    Scalar,
    Store,
    When,
    all_of,
    at_least,
)
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import DimExpr
from ..schedule import costs
from ..schedule.contraction import dense_axis
from ..schedule.steps import Nest, block, define, split_divisions
from ..schedule.strategy import Strategy, decline_unless
from .plan import Plan

MAX_RESULTS = 16
MAX_UNROLLED = 8
"""Up to this many taps of a line are written out."""
MAX_WRITTEN_OUT = 9
"""The same for the whole filter of a channels-first image."""
MAX_SEPARATED = 49
"""Up to this many taps, a pool is written out as a whole."""


class _Slide(NamedTuple):
    """In `nest`, the `window` of `axis` runs along `tap`. Results are dense along `vector`."""

    nest: Nest
    window: Reduce
    vector: DimExpr
    axis: DimExpr
    tap: DimExpr


def _find_slide(nest: Nest, window: Reduce, vector: DimExpr) -> _Slide | None:
    loads = [x for x in scalar.walk(window.body) if isinstance(x, Load)]
    if any(x.dynamic is not None or costs.stride(x, vector) not in (0, 1, 2) for x in loads):
        return None
    pairs = itertools.product(reversed(dict(nest.axes)), reversed(dict(window.loops)))
    for axis, tap in pairs:
        match costs.loads_along(loads, axis):
            case [image] if axis is not vector and vector.symbols <= image.axes:
                step = costs.stride(image, tap)
                overlaps = range(1, min(dx.fixed(dict(window.loops)[tap]), 3))
                if step is not None and costs.stride(image, axis) in [n * step for n in overlaps]:
                    return _Slide(nest, window, vector, axis, tap)
            case _:
                pass
    return None


def _separated(window: Reduce, slide: DimExpr) -> Scalar:
    """A pool, written out line by line, so that neighbouring results share their common lines."""
    combine, x = partial(scalar.apply, scalar.COMBINERS[window.kind]), window.body
    for tap, count in sorted(window.loops, key=lambda pair: pair[0] is slide):
        x = reduce(combine, (scalar.substitute(x, {tap: n}) for n in range(dx.fixed(count))))
    return x


def _unrolled(window: Reduce, slide: DimExpr) -> Scalar:
    """With the taps along `slide` unrolled. A whole window's would not fit the registers."""
    loops = tuple(sorted(window.loops, key=lambda pair: pair[0] is slide))
    return scalar.reduce(window.kind, loops, window.body, MAX_UNROLLED)


def _written_out(window: Reduce, slide: DimExpr) -> Scalar:
    """For a filter whose weights all lanes share. Those of a small one then stay in registers."""
    loops, terms = dict(window.loops), [window.body]
    for tap in sorted(loops, key=lambda x: x is not slide):
        if len(terms) * (count := dx.fixed(loops[tap])) > MAX_WRITTEN_OUT:
            break
        terms = [scalar.substitute(x, {tap: n}) for n in range(count) for x in terms]
        del loops[tap]
    total = reduce(lambda total, x: scalar.apply(Opcode.FMA, *x.args, total), terms)
    return scalar.reduce(window.kind, tuple(loops.items()), total)


def _is_planar_filter(window: Reduce, vector: DimExpr) -> bool:
    """Whether `window` is a convolution whose vectors run along the rows of an image."""
    term = window.body
    is_product = window.kind is ReduceKind.DOT and term.opcode is Opcode.MULTIPLY
    return (
        is_product and term.dtype.is_float and any(not vector.symbols <= x.axes for x in term.args)
    )


def _prefetching(slide: _Slide, store: Store, ahead: int) -> Store:
    """`store`, which also fetches the result `ahead` places on, and what is new in its window."""
    (image,) = costs.loads_along(scalar.walk(slide.window.body), slide.axis)
    last = {tap: count - 1 for tap, count in slide.window.loops}
    is_strided = costs.stride(image, slide.axis) != costs.stride(image, slide.tap)
    value, later = store.value, {slide.axis: slide.axis + ahead}
    for back in itertools.product((0, 1) if is_strided else (0,), repeat=len(last)):
        taps = {tap: n - steps for (tap, n), steps in zip(last.items(), back)}
        value = Prefetch(value, image.buffer, dx.substitute(image.offset, taps | later))
    return replace(store, value=Prefetch(value, store.buffer, dx.substitute(store.offset, later)))


@dataclass(frozen=True)
class Stencil(Strategy[_Slide]):
    """For one window of a fixed size. A step gives `results` vectors, and a task takes `steps`."""

    name = "stencil"

    results: int
    steps: int

    @classmethod
    def match(cls, plan: Plan, nest: Nest) -> _Slide | None:
        if not nest.is_plain or len(nest.reductions) != 1:
            return None
        nest = split_divisions(nest)
        if len(nest.reductions) != 1 or (vector := dense_axis(nest)) is None:
            return None
        (window,), extents = nest.reductions, dict(nest.axes)
        is_plain = (
            all(isinstance(n, int) for n in window.dims)
            and dx.fixed(dx.product(window.dims)) <= 1024
            and not any(isinstance(x, Choose) for x in scalar.walk(window.body))
            and window in set(costs.surface(scalar.values_in(nest.body), (Choose,)))
            and nest.allows_overlapping_vectors(vector)
        )
        if not is_plain or (slide := _find_slide(nest, window, vector)) is None:
            return None
        is_long = dx.bounds(extents[slide.axis])[1] >= plan.tuning.stencil_results
        is_wide = dx.bounds(extents[vector])[1] >= plan.cpu.lanes(window.dtype)
        decline_unless(is_long and is_wide, "its result is smaller than one step")
        return slide

    @classmethod
    def candidates(cls, plan: Plan, problem: _Slide) -> Iterator[Self]:
        yield (first := cls(plan.tuning.stencil_results, plan.tuning.stencil_steps))
        yield from (replace(first, results=n) for n in (first.results // 2, first.results + 2))

    def check(self, plan: Plan, problem: _Slide) -> None:
        super().check(plan, problem)
        decline_unless(self.results <= MAX_RESULTS, f"results must be at most {MAX_RESULTS}")

    def build(self, plan: Plan, problem: _Slide) -> Body:
        nest, window, vector, axis, tap = problem
        extents, lanes = dict(nest.axes), plan.cpu.lanes(window.dtype)
        length, width = extents[axis], extents[vector]
        fits = all_of(at_least(length, self.results), at_least(width, lanes))
        is_pool = isinstance(scalar.without_cast(window.body), Load)
        is_small = dx.fixed(dx.product(window.dims)) <= MAX_SEPARATED
        is_planar = _is_planar_filter(window, vector)
        write = _separated if is_pool and is_small else _written_out if is_planar else _unrolled
        unrolled = write(window, tap)
        body = one = nest.with_values(lambda x: scalar.replace_nodes(x, {window: unrolled})).body
        if plan.threaded and not is_planar and isinstance(first := body[0], Store):
            body = (_prefetching(problem, first, 2 * self.results), *body[1:])
        copies = [scalar.substitute_body(body, {axis: axis + n}) for n in range(self.results)]
        step, part = plan.axis("step"), plan.axis("part")
        start = dx.minimum(part * lanes, width - lanes) if width % lanes != 0 else part * lanes
        body = (Loop(vector, lanes, sum(copies, ()), LoopKind.VECTOR, lanes, start),)
        body = (Loop(part, dx.ceildiv(width, lanes), body, LoopKind.SERIAL),)
        body = define({axis: dx.minimum(step * self.results, length - self.results)}, body)
        steps = block(step, dx.ceildiv(length, self.results), self.steps)
        body = (Loop(step, steps.length, body, LoopKind.SERIAL, start=steps.start),)
        others = tuple(pair for pair in nest.axes if pair[0] not in (axis, vector))
        work = costs.nest_work(nest)
        fast = plan.tasks(others + steps.axes, body, work)
        if fits.always_holds:
            return fast
        # An axis is shorter than one step. One vector at a time is the least code for that.
        # All results along `axis` share its mask, and a planar filter's weights.
        size = lanes if width % lanes == 0 else dx.minimum(width - part * lanes, lanes)
        body = (Loop(axis, length, one if is_planar else nest.body, LoopKind.SERIAL),)
        body = (Loop(vector, size, body, LoopKind.VECTOR, lanes, part * lanes),)
        body = (Loop(part, dx.ceildiv(width, lanes), body, LoopKind.SERIAL),)
        return (When(fits, fast, plan.tasks(others, body, work)),)
