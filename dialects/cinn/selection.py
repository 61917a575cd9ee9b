"""Primitives that keep some elements and drop the others: compaction, and suppression of boxes."""

import itertools
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from .. import scalar
from ..interfaces import Role
from ..scalar import Body, Operand, Stored
from ..scalar.sequential import Variable, array, bind, if_true, in_lanes, in_turn, with_scratch
from ..sym import TensorType
from .primitive import Primitive

CHUNK = 1024
"""How many elements are compacted in the cache before they are copied out."""
PIECE = 32
"""How many are skipped at once if none is true."""
STEP = 8
"""How many are appended before the cursor is stored."""
MAX_PARTS, MIN_PART = 64, 1 << 14

_i, _j, _r = map(scalar.axis, ("candidate", "j", "r"))


class TruePositions(Primitive):
    """The first `count` positions at which a vector is true. It must have that many."""

    name = "cinn_op.true_positions"
    role = Role.OPAQUE
    in_memory = (0,)

    @staticmethod
    def infer(mask: TensorType, *, count: Dim) -> TensorType:
        if mask.rank != 1 or mask.dtype is not DType.bool:
            raise ShapeError(f"expected a vector of bool, found {mask.describe()}")
        return TensorType.of([count], DType.i64)

    @staticmethod
    def compute(out: Stored, mask: Operand, *, count: Dim) -> Body:
        """Counts each part, and then compacts each from where the parts before it end."""
        (length,), (part, chunk, at, found) = (
            mask.shape,
            map(scalar.axis, ("part", "chunk", "at", "found")),
        )
        parts = dx.minimum(dx.ceildiv(length, MIN_PART), MAX_PARTS)
        chunks = dx.ceildiv(length, CHUNK * dx.maximum(parts, 1))
        first = (part * chunks + chunk) * CHUNK
        size = dx.minimum(CHUNK, length - first)
        counts, kept = array("counts", DType.i64, MAX_PARTS), array("kept", DType.i64, CHUNK + 1)
        written, cursor = Variable("written", DType.i64), Variable("cursor", DType.i64)
        in_chunk = scalar.reduce("sum", ((_r, size),), mask[[first + _r]].to(DType.i32))
        counting = (
            counts.write([part], scalar.const(0, DType.i64)),
            in_turn(
                chunk,
                chunks,
                bind(
                    found,
                    in_chunk,
                    counts.write([part], counts[[part]] + scalar.index_value(found)),
                ),
            ),
        )

        def append(places: list[Dim]) -> Body:
            """Writes every position, and moves on past those that are true."""
            ends = itertools.accumulate(
                (mask[[x]].to(DType.i64) for x in places), initial=cursor.value
            )
            *starts, end = ends
            stores = (kept.write([0], scalar.index_value(x), at) for x, at in zip(places, starts))
            return *stores, cursor.set(end)

        copy = in_lanes(
            _j, dx.maximum(dx.minimum(found, count - at), 0), out.write([at + _j], kept[[_j]])
        )
        piece = scalar.axis("piece")
        low, pieces = first + piece * PIECE, dx.maximum(size, 0) // PIECE
        has_any = scalar.reduce("max", ((_r, PIECE),), mask[[low + _r]])
        steps = in_turn(_j, PIECE // STEP, *append([low + _j * STEP + n for n in range(STEP)]))
        compact = (
            cursor.set(0),
            in_turn(piece, pieces, if_true("any", has_any, steps)),
            in_turn(_j, size - pieces * PIECE, *append([_j]), start=first + pieces * PIECE),
            bind(at, written.value, bind(found, cursor.value, copy)),
            written.set(written.value + cursor.value),
        )
        compacting = with_scratch(
            [kept, written, cursor],
            written.set(scalar.reduce("sum", ((_r, part),), counts[[_r]])),
            in_turn(chunk, chunks, *compact),
        )
        steps = (scalar.nest(((part, parts),), *body) for body in (counting, compacting))
        return with_scratch([counts], *(loop for (loop,) in steps))

    @staticmethod
    def reference(mask: Any, *, count: int) -> Any:
        return np.flatnonzero(mask)[:count]


def _overlap(math: Any, one: Any, other: Any, offset: int, touching: bool) -> Any:
    """The intersection over the union of two boxes, each four corners and an area.

    `math` has `minimum`, `maximum` and `where`, for arrays or for scalar expressions.
    """
    x, y = (math.minimum(one[n + 2], other[n + 2]) - math.maximum(one[n], other[n]) for n in (0, 1))
    meet = (x >= 0) & (y >= 0) if touching else (x > 0) & (y > 0)
    shared = (x + offset) * (y + offset)
    return math.where(meet, shared / (one[4] + other[4] - shared), 0)


def _with_area(math: Any, box: list[Any], offset: int) -> list[Any]:
    x, y = (box[n + 2] - box[n] for n in (0, 1))
    return [*box, math.where((x < 0) | (y < 0), 0, (x + offset) * (y + offset))]


_SCALAR_MATH = SimpleNamespace(
    minimum=partial(scalar.apply, scalar.Opcode.SMALLER),
    maximum=partial(scalar.apply, scalar.Opcode.LARGER),
    where=scalar.select,
)


class Suppress(Primitive):
    """Greedy non-maximum suppression: which of the `alive` boxes of each row are kept, in turn.

    `boxes` is `[*rows, 4, count]`, with the low corner first. A box is dropped if its overlap with
    a kept one is above `threshold`, or if `most` are kept. A side is `offset` longer than its ends
    are apart, and `touching` boxes meet. While above 0.5, the threshold shrinks by `eta` for each.
    """

    name = "cinn_op.suppress"
    role = Role.OPAQUE
    in_memory = (0, 1, 2, 3)

    @staticmethod
    def infer(
        boxes: TensorType, alive: TensorType, threshold: TensorType, most: TensorType, *,
        offset: int, touching: bool, eta: float,
    ) -> TensorType:  # fmt: skip
        fits = alive.rank and boxes.shape == (*alive.shape[:-1], 4, alive.shape[-1])
        if not fits or alive.dtype is not DType.bool or boxes.dtype not in (DType.f32, DType.f64):
            raise ShapeError(f"{boxes.describe()} are no boxes for the mask {alive.describe()}")
        if threshold.data != ((), boxes.dtype) or most.data != ((), DType.i64):
            raise ShapeError(f"the threshold must be a scalar of {boxes.dtype}, and most of i64")
        return alive

    @staticmethod
    def compute(
        out: Stored, boxes: Operand, alive: Operand, threshold: Operand, most: Operand, *,
        offset: int, touching: bool, eta: float,
    ) -> Body:  # fmt: skip
        (axes, index), length = scalar.spatial_axes(alive.shape[:-1]), alive.shape[-1]
        kept, so_far = array("kept", boxes.dtype, 5 * length), scalar.axis("kept")
        count, limit = Variable("count", DType.i64), Variable("limit", boxes.dtype)
        box = _with_area(_SCALAR_MATH, [boxes[[*index, n, _i]] for n in range(4)], offset)
        other = [kept[[n * length + _r]] for n in range(5)]
        covers = ~(_overlap(_SCALAR_MATH, box, other, offset, touching) <= limit.value)
        is_clear = scalar.reduce("max", ((_r, so_far),), covers.to(DType.i32)) <= 0
        keep = [kept.write([n * length + so_far], x) for n, x in enumerate(box)]
        keep += [
            out.write([*index, _i], scalar.const(True, DType.bool)),
            count.set(count.value + 1),
        ]
        if eta < 1:
            keep.append(limit.set(scalar.select(limit.value > 0.5, limit.value * eta, limit.value)))
        is_wanted = alive[[*index, _i]] & (count.value < most[[]])
        test = bind(so_far, count.value, if_true("clear", is_clear, *keep))
        body = with_scratch(
            [kept, count, limit],
            count.set(0),
            limit.set(threshold[[]]),
            in_lanes(_i, length, out.write([*index, _i], scalar.const(False, DType.bool))),
            in_turn(_i, length, if_true("wanted", is_wanted, test)),
        )
        return scalar.nest(axes, *body)

    @staticmethod
    def reference(
        boxes: Any,
        alive: Any,
        threshold: Any,
        most: Any,
        *,
        offset: int,
        touching: bool,
        eta: float,
    ) -> Any:
        result = np.zeros_like(alive)
        for row in np.ndindex(alive.shape[:-1]):
            every, kept, limit = np.array(_with_area(np, list(boxes[row]), offset)), [], threshold
            for n in np.flatnonzero(alive[row]):
                if len(kept) >= most:
                    break
                if (_overlap(np, every[:, n], every[:, kept], offset, touching) <= limit).all():
                    kept.append(n)
                    limit = limit * eta if eta < 1 and limit > 0.5 else limit
            result[row][kept] = True
        return result
