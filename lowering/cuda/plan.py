"""The GPU's words in the kernel IR, and what its schedules share.

A `block` loop is one launch, with `thread` loops inside. All that stands around it runs on the
host: a `When` there picks a size bucket, and a `Scratch` is device memory. Inside, a `Scratch`
belongs to one thread, unless its memory space is `SHARED`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ...dialects import scalar
from ...dialects.kernel.verifier import THREAD_AXES
from ...dialects.scalar import (
    ACROSS,
    ATOMICS,
    Apply,
    Body,
    Buffer,
    Condition,
    Loop,
    LoopKind,
    ReduceKind,
    Scalar,
    When,
)
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ..schedule.steps import Nest
from ..schedule.strategy import Choices

BLOCK, X, Y = THREAD_AXES
LANE = scalar.axis("lane")
"""The block, a thread's place in it, and an element of that thread's vector."""

WARP = 32
THREADS = 256
MAX_THREADS = 512
FULL_GRID = 1024
"""About this many blocks keep a large GPU busy."""

_ACROSS_BY_COMBINER = {combiner: opcode for opcode, combiner in ACROSS.items()}


@dataclass(frozen=True)
class Plan:
    """`nest` schedules a nest that a schedule has made. `tf32` lets f32 products round inputs."""

    schedule: Callable[[Plan, Nest], Body]
    choices: Choices
    tf32: bool = False
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def nest(self, nest: Nest) -> Body:
        return self.schedule(self, nest)

    def axis(self, name: str) -> DimExpr:
        return scalar.axis(f"{name}{next(self._numbers)}")

    def buffer(self, name: str, dtype: DType) -> Buffer:
        return Buffer(f"{name}_{next(self._numbers)}", dtype)


def launch(
    blocks: Dim, width: Dim, body: Body, height: Dim = 1, lanes: int = 1, most: int = MAX_THREADS
) -> Body:
    """Runs `body` in `blocks` blocks of `width` by `height` threads, which make whole warps.

    The block loop's `width` is the `most` threads that a block can have.
    """
    body = (Loop(Y, height, (Loop(X, width, body, LoopKind.THREAD),), LoopKind.THREAD),)
    body = (Loop(LANE, lanes, body, LoopKind.VECTOR, lanes),) if lanes > 1 else body
    return (
        Loop(BLOCK, blocks, body, LoopKind.BLOCK, int(min(dx.bounds(width * height)[1], most))),
    )


def across(kind: ReduceKind, x: Scalar, width: Dim) -> Scalar:
    """The reduction of `x` over the `width` threads that have one `Y`. Each of them gets it."""
    opcode = _ACROSS_BY_COMBINER[scalar.COMBINERS[kind]]
    return x if width == 1 else Apply(opcode, x.dtype, [x, scalar.index_value(width)])


def either(
    condition: Condition, body: Callable[[], Body], otherwise: Callable[[], Body] = tuple
) -> Body:
    """A `When`, of which only the arms that can run are built."""
    if condition.always_holds:
        return body()
    if condition.never_holds:
        return otherwise()
    return (When(condition, body(), otherwise()),)


def thread_width(wanted: Dim, most: int) -> Dim:
    """The fewest threads, from `wanted` up, that are whole warps or divide one. At most `most`."""
    parts = [n * dx.minimum(wanted // (n // 2 + 1), 1) for n in (2, 4, 8, 16, WARP)]
    if most > WARP:
        parts.append(dx.minimum((wanted - 1) // WARP, 1) * dx.ceildiv(wanted, WARP) * WARP)
    return dx.minimum(dx.maximum(1, *parts), most)


def size_of(axes: scalar.Axes) -> Dim:
    return dx.product(extent for _, extent in axes)


def updates_in_place(body: Body) -> bool:
    """Whether running `body` twice for one point could change what it leaves."""
    written = scalar.written_in(body)
    return any(x.buffers & written or x.opcode in ATOMICS for x in scalar.values_in(body))
