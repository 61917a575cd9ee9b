"""A nest of loops as tensors: each value of its body is computed for all indices at once."""

from __future__ import annotations

import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...dialects import scalar
from ...dialects.graph import Graph, Tensor
from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr, Shape
from ...shape_infer.spans import span
from ...te import views


def loop_axes(count: int) -> list[DimExpr]:
    return [scalar.axis(f"d{n}") for n in range(count)]


class Part(NamedTuple):
    """A value that varies along some loops only. Axis `i` of `tensor` is the loop `loops[i]`."""

    tensor: Tensor
    loops: tuple[int, ...]


class _Linear(NamedTuple):
    """A position that is `start` plus a multiple of each loop in `steps`."""

    start: Dim
    steps: dict[int, Dim]


@dataclass
class Nest:
    """Values have an axis for each loop, whose size is 1 if they do not vary along it."""

    graph: Graph
    shape: Shape

    @property
    def axes(self) -> list[DimExpr]:
        return loop_axes(len(self.shape))

    def _used(self, places: Sequence[Dim]) -> tuple[int, ...]:
        names = scalar.axes_in(places)
        return tuple(n for n, axis in enumerate(self.axes) if axis.symbols <= names)

    def spread(self, part: Part) -> Tensor:
        ordered = part.tensor.transpose([part.loops.index(n) for n in sorted(part.loops)])
        return ordered.viewed_as([x if n in part.loops else 1 for n, x in enumerate(self.shape)])

    def part(self, x: Tensor) -> Part:
        loops = tuple(n for n, size in enumerate(x.shape) if size != 1)
        return Part(x.viewed_as([x.shape[n] for n in loops]), loops)

    def along(self, part: Part, loops: Sequence[int]) -> Tensor:
        """`part`, with exactly these loops as its axes."""
        extra = [axis for axis, n in enumerate(part.loops) if n not in loops]
        kept = [n for n in part.loops if n in loops]
        own = [n for n in loops if n in kept]
        x = part.tensor.squeeze(extra).transpose([kept.index(n) for n in own])
        return x.broadcast([self.shape[n] for n in loops], [loops.index(n) for n in own])

    def index(self, formula: Dim) -> Tensor:
        if not (loops := self._used([formula])):
            return self.graph.fill([], formula, DType.i64)
        shape = [x if n in loops else 1 for n, x in enumerate(self.shape)]
        if formula in self.axes:
            return self.graph.iota(shape, loops[0])
        (at,), sizes = views.formulas([formula], self.axes)
        return self.graph.emit(views.Index, at=at, sizes=sizes, shape=shape)

    def _linear(self, place: Dim) -> _Linear | None:
        steps = {n: dx.stride_along(place, self.axes[n]) for n in self._used([place])}
        known = {n: x for n, x in steps.items() if x is not None and not scalar.axes_in([x])}
        is_window = len(steps) == 2 and all(isinstance(x, int) and x > 0 for x in steps.values())
        if len(known) < len(steps) or (len(steps) > 1 and not is_window):
            return None
        return _Linear(dx.substitute(place, dict.fromkeys(self.axes, 0)), known)

    def read(self, x: Tensor, places: Sequence[Dim], guarded: bool = False) -> Part:
        """`x` at formulas of the loops. They may be out of range where a guard is false."""
        if len(places) != x.rank:
            raise ShapeError(f"{x} cannot be read at {len(places)} indices")
        forms = [form for place in places if (form := self._linear(place))]
        loops = [n for form in forms for n in form.steps]
        if not guarded and len(forms) == x.rank and len(set(loops)) == len(loops):
            return self._sliced(x, forms)
        loops = self._used(places)
        extents = {self.axes[n]: self.shape[n] for n in loops}
        if not guarded and any(span(place, extents) is None for place in places):
            self.check_inside(x, places, None)
            return self.gather(x, places)
        at, sizes = views.formulas(places, list(extents))
        kind = views.PaddedView if guarded else views.View
        return Part(self.graph.emit(kind, x, at=at, sizes=sizes, shape=[*extents.values()]), loops)

    def _sliced(self, x: Tensor, forms: Sequence[_Linear]) -> Part:
        """Slices and windows, which the optimisations know."""
        windows = {axis: form.steps for axis, form in enumerate(forms) if len(form.steps) == 2}
        for axis, (start, steps) in enumerate(forms):
            if axis in windows:
                x = x.narrow(axis, start, x.shape[axis] - start)
            else:
                ((loop, step),) = steps.items() or [(None, 1)]
                x = x.narrow(axis, start, 1 if loop is None else self.shape[loop], step)
        taps = [max(steps) for steps in windows.values()]
        if windows:
            strides, gaps = zip(*(map(dx.fixed, steps.values()) for steps in windows.values()))
            x = x.window(list(windows), [self.shape[n] for n in taps], strides, gaps)
        for axis, steps in windows.items():
            x = x.narrow(axis, 0, self.shape[min(steps)])
        x = x.squeeze([axis for axis, form in enumerate(forms) if not form.steps])
        return Part(x, (*(min(form.steps) for form in forms if form.steps), *taps))

    def check_inside(self, x: Tensor, places: Sequence[Dim | Tensor], guard: Tensor | None) -> None:
        """Stops the run if a position is out of range where `guard` holds."""
        for at, size in zip(places, x.shape, strict=True):
            if isinstance(at, Tensor) or not self._is_inside(at, size):
                at = at if isinstance(at, Tensor) else self.index(at)
                holds = (at >= 0) & (at < size)
                holds = holds if guard is None else holds | ~guard
                is_empty = self.graph.fill([], dx.product(self.shape), DType.i64).eq(0)
                self.graph.check(
                    holds.reduce("min") | is_empty, f"an index is out of range for size {size}"
                )

    def _is_inside(self, place: Dim, size: Dim) -> bool:
        prover = self.graph.env.prover.within(dict(zip(self.axes, self.shape)))
        return prover.at_least(place, 0) and prover.at_least(size - 1, place)

    def gather(self, x: Tensor, places: Sequence[Dim | Tensor]) -> Part:
        """`x` at positions of which some come from data. Those out of range are clamped."""
        given = [at for at in places if isinstance(at, Tensor)]
        varying = {n for at in given for n, size in enumerate(at.shape) if size != 1}
        loops = sorted(varying | {*self._used([at for at in places if not isinstance(at, Tensor)])})
        picks: list[Tensor | int] = []
        for at in places:
            if isinstance(at, DimExpr) and at in self.axes:
                picks.append(loops.index(self.axes.index(at)))
            else:
                picks.append(
                    self.along(self.part(at if isinstance(at, Tensor) else self.index(at)), loops)
                )
        return Part(self.graph.gather(x, picks), tuple(loops))

    def contract(self, a: Part, b: Part, kept: Sequence[int]) -> Tensor | None:
        """The sum of `a * b` over the other loops, if it is a contraction."""
        summed = {n for n, size in enumerate(self.shape) if n not in kept and size != 1}
        if len(self.shape) > len(string.ascii_lowercase):
            raise UnsupportedError(f"a nest may have at most {len(string.ascii_lowercase)} loops")
        if not summed <= set(a.loops) & set(b.loops):
            return None
        shared = set(kept) | (set(a.loops) & set(b.loops))
        sides = [[n for n in x.loops if n in shared] for x in (a, b)]
        own = [n for n in kept if n in a.loops or n in b.loops]
        spec = "{},{}->{}".format(
            *("".join(string.ascii_lowercase[n] for n in x) for x in (*sides, own))
        )
        product = self.graph.contract(spec, *map(self.along, (a, b), sides))
        return self.along(Part(product, tuple(own)), kept)

    def reduce(self, kind: str, term: Part, kept: Sequence[int]) -> Tensor:
        loops = [*term.loops, *(n for n in range(len(self.shape)) if n not in term.loops)]
        reduced = [axis for axis, n in enumerate(loops) if n not in kept]
        total = self.along(term, loops).reduce(kind, reduced)
        return self.along(Part(total, tuple(n for n in loops if n in kept)), kept)
