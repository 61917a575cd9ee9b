"""Builds and reads the nodes by which operands state their layout, their encoding or their role."""

from __future__ import annotations

import math
from enum import StrEnum, auto
from typing import Any, NamedTuple

from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim
from .expressions import Apply, Const, Index, Scalar, const, index_value
from .opcodes import Opcode

RANGE_FACTS = (Opcode.SEVEN_BITS, Opcode.SMALL_SUMS)
"""Either says that two products of its operand with u8 fit in an i16."""
SMALL_SUM_WORDS, SMALL_SUM_LIMIT = 4, 128
"""With `SMALL_SUMS`, so do those of so many words, since their weights add up to at most this."""


def _number(x: Scalar) -> Any:
    assert isinstance(x, Const | Index)
    return x.value


def in_panels(element: Scalar, width: int) -> Scalar:
    return Apply(Opcode.PANEL, element.dtype, [element, index_value(width)])


def panel_width(x: Scalar) -> int | None:
    """How many columns a panel has, if `x` is an element of a packed matrix."""
    while x.opcode in (Opcode.CAST, *RANGE_FACTS):
        x = x.args[0]
    return _number(x.args[1]) if x.opcode is Opcode.PANEL else None


def code_shift(position: Any, bits: int) -> Any:
    """The lowest bit of a code. Each byte of a word has every fourth code, from its low bits up.

    So one mask makes four neighbouring codes into the bytes that a dot product takes.
    """
    return 8 * position if bits == 8 else 8 * (position % 4) + bits * (position // 4)


class Code(NamedTuple):
    """A quantised weight: the unsigned code of `bits` at `position` in a u32 `word`."""

    word: Scalar
    position: Dim
    bits: int

    @staticmethod
    def of(node: Scalar) -> Code:
        word, position, bits = node.args
        return Code(word, _number(position), _number(bits))

    def node(self) -> Scalar:
        numbers = index_value(self.position), index_value(self.bits)
        return Apply(Opcode.CODE, DType.i32, [self.word, *numbers])

    def extracted(self) -> Scalar:
        shift = index_value(code_shift(self.position, self.bits)).to(DType.u32)
        return ((self.word >> shift) & ((1 << self.bits) - 1)).to(DType.i32)


class RowGuard(StrEnum):
    """Which rows of a softmax are zeros, where they would be NaN."""

    NONE = auto()
    EMPTY = auto()
    """Those whose scores are all `-inf`."""
    NAN = auto()


class Scored(NamedTuple):
    """One key of an attention. A `sink` is one more score in the softmax, which has no value."""

    score: Scalar
    value: Scalar
    sink: Scalar | None
    guard: RowGuard

    @staticmethod
    def of(node: Scalar) -> Scored:
        score, value, sink, guard = node.args
        has_sink = sink is not const(-math.inf, sink.dtype)
        return Scored(score, value, sink if has_sink else None, list(RowGuard)[_number(guard)])

    def node(self) -> Scalar:
        sink = const(-math.inf, self.score.dtype) if self.sink is None else self.sink
        guard = index_value(list(RowGuard).index(self.guard))
        return Apply(Opcode.SCORED, self.score.dtype, [self.score, self.value, sink, guard])
