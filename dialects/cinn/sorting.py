"""Sorting and selection. The work is linear in the row, however many results are wanted."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.constraints import Requirement
from ...shape_infer.dim_expr import Dim
from .. import scalar
from ..interfaces import Role
from ..scalar import Body, Operand, Scalar, Statement, Stored, When
from ..scalar.sequential import Variable, array, bind, if_true, in_lanes, in_turn, with_scratch
from ..sym import TensorType
from .primitive import Primitive

MAX_LENGTH = 2**31 - 1
"""Positions are sorted as i32."""
MAX_RANKED = 160
"""Up to this many candidates, comparing all pairs in vectors beats a radix sort."""
MAX_PAIRED = 96
"""The same, against a search bit by bit."""
BLOCK = 32
"""How many keys are tested against the threshold at once."""
DIGIT_BITS = 8

_j, _r, _m, _side = map(scalar.axis, ("j", "r", "candidates", "side"))


class _Row:
    """The steps on one row. Radix passes alternate between the halves of `keys` and `places`."""

    def __init__(self, dtype: DType, length: Dim, count: Dim) -> None:
        self.dtype, self.length, self.count = dtype, length, count
        self.keys = array("keys", dtype, 2 * length + 1)
        self.places = array("places", DType.i32, 2 * length + 1)
        self.threshold = Variable("threshold", dtype)
        self.found = Variable("found", DType.i64)
        self.side = Variable("half", DType.i64)
        """The half that holds the candidates."""

    def find_threshold(self) -> Statement:
        """A key that at least `count` keys do not exceed, and not many more.

        It is the `count`-th smallest of the minima of twice as many groups. Among many, it is found
        bit by bit.
        """
        groups, threshold = dx.ceildiv(2 * self.count + 1, BLOCK) * BLOCK, self.threshold
        minimum = scalar.reduce(
            "min", ((_r, self.length // groups),), self.keys[[_r * groups + _j]]
        )
        step = scalar.index_value(self.dtype.bits - 1 - _j).to(self.dtype)
        raised = threshold.value + (scalar.const(1, self.dtype) << step)
        is_below = self.keys[[self.length + _r]] < raised
        below = scalar.reduce("sum", ((_r, groups),), is_below.to(DType.i32))
        has_room = below.to(DType.i64) < scalar.index_value(self.count)
        by_bits = (
            threshold.set(self.dtype.lowest),
            in_turn(_j, self.dtype.bits, if_true("room", has_room, threshold.set(raised))),
        )
        is_few = scalar.at_most(groups, MAX_PAIRED)
        choice = by_bits if is_few.never_holds else self._smallest_by_rank(groups)
        if not (is_few.always_holds or is_few.never_holds):
            choice = (When(is_few, choice, by_bits),)
        search = in_lanes(_j, groups, self.keys.write([self.length + _j], minimum)), *choice
        keep_all = (threshold.set(self.dtype.highest),)
        return When(scalar.at_least(self.length, 2 * groups), search, keep_all)

    def _smallest_by_rank(self, groups: Dim) -> Body:
        """Sets the threshold to the largest of the minima that has fewer than `count` below it."""
        own, other = (self.keys[[self.length + at]] for at in (_j, _r))
        rank = scalar.reduce("sum", ((_r, groups),), (other < own).to(DType.i32))
        is_low = rank < scalar.index_value(self.count).to(DType.i32)
        low = array("low", self.dtype, MAX_PAIRED)
        return with_scratch(
            [low],
            in_lanes(_j, groups, low.write([_j], scalar.select(is_low, own, self.dtype.lowest))),
            self.threshold.set(scalar.reduce("max", ((_r, groups),), low[[_r]])),
        )

    def keep_candidates(self) -> Body:
        """Moves the keys up to the threshold to the front, with no branch for each."""
        block, found, limit = scalar.axis("chunk"), self.found, self.threshold.value
        first, size = block * BLOCK, dx.minimum(BLOCK, self.length - block * BLOCK)
        least, key = scalar.reduce("min", ((_r, size),), self.keys[[first + _r]]), self.keys[[_j]]
        append = (
            scalar.Let(key),
            self.keys.write([0], key, found.value),
            self.places.write([0], scalar.index_value(_j), found.value),
            found.set(found.value + (key <= limit).to(DType.i64)),
        )
        each = if_true("any", least <= limit, in_turn(_j, size, *append, start=first))
        return found.set(0), in_turn(block, dx.ceildiv(self.length, BLOCK), each)

    def rank(self) -> Body:
        """Each candidate goes to the place that the number of those before it gives."""
        keys, places, ranks = self.keys, self.places, array("ranks", DType.i32, MAX_RANKED)
        wins_tie = keys[[_r]].eq(keys[[_j]]) & (places[[_r]] < places[[_j]])
        is_before = (keys[[_r]] < keys[[_j]]) | wins_tie
        rank = scalar.reduce("sum", ((_r, _m),), is_before.to(DType.i32))
        return with_scratch(
            [ranks],
            in_lanes(_j, _m, ranks.write([_j], rank)),
            in_turn(_j, _m, places.write([self.length], places[[_j]], ranks[[_j]].to(DType.i64))),
            self.side.set(1),
        )

    def radix_sort(self) -> Body:
        """From the lowest digit on. One that all keys share costs no move."""
        buckets, number = 1 << DIGIT_BITS, scalar.axis("digit")
        starts, total = array("starts", DType.i32, buckets), Variable("total", DType.i32)
        source, target = _side * self.length, (1 - _side) * self.length
        shift = scalar.index_value(number * DIGIT_BITS).to(self.dtype)

        def digit(at: Dim) -> Scalar:
            unsigned = self.keys[[source + at]] ^ self.dtype.lowest
            return ((unsigned >> shift) & (buckets - 1)).to(DType.i64)

        cursor, size = starts.read([0], digit(_j)), starts[[_j]]
        advance = starts.write([0], cursor + 1, digit(_j))
        to_starts = scalar.Let(size), starts.write([_j], total.value), total.set(total.value + size)
        moves = [
            x.write([target], x[[source + _j]], cursor.to(DType.i64))
            for x in (self.keys, self.places)
        ]
        is_mixed = starts.read([0], digit(0)).to(DType.i64) < scalar.index_value(_m)
        one_pass = (
            in_lanes(_j, buckets, starts.write([_j], scalar.const(0, DType.i32))),
            in_turn(_j, _m, advance),
            if_true(
                "mixed",
                is_mixed,
                total.set(0),
                in_turn(_j, buckets, *to_starts),
                in_turn(_j, _m, scalar.Let(digit(_j)), scalar.Let(cursor), advance, *moves),
                self.side.set(1 - self.side.value),
            ),
        )
        passes = in_turn(
            number, self.dtype.bits // DIGIT_BITS, bind(_side, self.side.value, *one_pass)
        )
        return with_scratch([starts, total], self.side.set(0), passes)


class ArgSort(Primitive):
    """Where the `count` smallest keys of each row are, in rising order. Equal keys keep theirs."""

    name = "cinn_op.arg_sort"
    role = Role.OPAQUE

    @staticmethod
    def infer(keys: TensorType, *, count: Dim) -> TensorType:
        if not keys.rank or keys.dtype not in (DType.i32, DType.i64):
            raise ShapeError(f"expected rows of i32 or i64 keys, found {keys.describe()}")
        return TensorType.of([*keys.shape[:-1], count], DType.i64)

    @staticmethod
    def requirements(keys: TensorType, *, count: Dim) -> Iterator[Requirement]:
        yield Requirement(keys.shape[-1], ">=", count, f"{keys.describe()} has too few keys")
        yield Requirement(MAX_LENGTH, ">=", keys.shape[-1], "a sorted axis must not be too long")

    @staticmethod
    def compute(out: Stored, keys: Operand, *, count: Dim) -> Body:
        axes, index = scalar.spatial_axes(keys.shape[:-1])
        row = _Row(keys.dtype, length := keys.shape[-1], count)
        if count == length:
            numbers = in_lanes(_j, length, row.places.write([_j], scalar.index_value(_j)))
            candidates: Body = numbers, row.found.set(scalar.index_value(length))
        else:
            candidates = row.find_threshold(), *row.keep_candidates()
        is_short = dx.bounds(length)[1] <= MAX_RANKED
        sort = (
            row.rank()
            if is_short
            else (When(scalar.at_most(_m, MAX_RANKED), row.rank(), row.radix_sort()),)
        )
        result = out.write([*index, _j], row.places[[_side * length + _j]])
        body = with_scratch(
            [row.keys, row.places, row.threshold, row.found, row.side],
            *scalar.nest(((_j, length),), row.keys.write([_j], keys[[*index, _j]])),
            *candidates,
            bind(_m, row.found.value, *sort),
            bind(_side, row.side.value, in_lanes(_j, count, result)),
        )
        return scalar.nest(axes, *body)

    @staticmethod
    def reference(keys: Any, *, count: int) -> Any:
        return np.argsort(keys, kind="stable")[..., :count]
