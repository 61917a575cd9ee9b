"""The closed sets of the kernel IR: operations, reductions, loop kinds and memory spaces.

Each is a `StrEnum`, whose value is its spelling in IR.
"""

from enum import StrEnum, auto
from typing import NamedTuple

from ...runtime.dtypes import DType


class Opcode(StrEnum):
    """What an `Apply` node computes. `kernel/signatures.py` has the operand types of each."""

    # The elementwise primitives.
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    FLOOR_DIVIDE = auto()
    REMAINDER = auto()
    TRUNC_DIVIDE = auto()
    FMOD = auto()
    POW = auto()
    MAXIMUM = auto()
    MINIMUM = auto()
    NEGATE = auto()
    ABS = auto()
    SQRT = auto()
    FLOOR = auto()
    CEIL = auto()
    ROUND = auto()
    TRUNC = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ATAN = auto()
    TANH = auto()
    ERF = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    NOT = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
    EQUAL = auto()
    NOT_EQUAL = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    SELECT = auto()
    CAST = auto()
    BITCAST = auto()

    # Machine operations, which the maths functions expand into.
    FMA = auto()
    COPYSIGN = auto()
    LARGER = auto()
    """`a if a > b else b`, so a NaN in `b` passes."""
    SMALLER = auto()
    QUOTIENT = auto()
    """Integer division towards zero. The divisor must not be zero."""
    REST = auto()
    SHL = auto()
    """The count must be below the width."""
    SHR = auto()
    TRUNCATE = auto()
    """A float as an integer, in which it must fit."""
    SCALE = auto()
    """`x * 2**n`."""
    LAZY_SELECT = "rare"
    """A select whose second operand is only computed if some lane needs it."""

    # Dot products of the narrow elements that two words hold, lowest first. See `DOTS`.
    DOT_U8_I8 = auto()
    DOT_U8_I7 = auto()
    """For a second operand so small that two products fit in an i16, as from -64 to 64."""
    DOT_I8_I8 = auto()
    DOT_I16_I8 = auto()
    DOT_I16_I16 = auto()
    DOT_BF16 = auto()
    DOT_PAIRS = auto()
    """Like `DOT_U8_I8`, but each half of the word gives an i16, in which its sum must fit."""
    ADD_PAIRS = auto()
    """Adds the two i16 of one word to those of another."""

    # What the operands of a contraction or an attention state about themselves, for a schedule.
    SEVEN_BITS = auto()
    """Its operand, which is known to lie from -64 to 64."""
    SMALL_SUMS = auto()
    """Its operand, an i8 of a matrix that has what `cinn_op.contract` calls `b_small_sums`."""
    PANEL = auto()
    """Its first operand, from a matrix that is packed in whole panels of `second` columns."""
    CODE = auto()
    """The code at position `second` in the word `first`, whose codes have `third` bits."""
    SCORED = auto()
    """The term of an `ATTEND` reduction: the operands of a `Scored`."""
    KEY_RANGE = auto()
    """Its first operand, a score, whose softmax is 0 for keys outside `range(second, third)`."""

    # On a GPU: a reduction of a value across a number of threads, each of which gets the total.
    ACROSS_ADD = auto()
    ACROSS_MULTIPLY = auto()
    ACROSS_MAXIMUM = auto()
    ACROSS_MINIMUM = auto()

    # On a GPU, as the value of a store: an atomic update, and a store under a predicate.
    ATOMIC_ADD = auto()
    ATOMIC_MAXIMUM = auto()
    ATOMIC_MINIMUM = auto()
    ONLY_IF = auto()

    # On tensor cores. A product or a fragment load gives a lane four values.
    MMA_F16 = auto()
    MMA_BF16 = auto()
    PACK_F16 = auto()
    """Two f32 as a pair of halves in one word."""
    PACK_BF16 = auto()
    FRAGMENTS = auto()
    FLIPPED_FRAGMENTS = auto()
    ELEMENT = auto()
    """One of four values, by a constant position."""
    FLUSHED_EXP2 = auto()


class Dot(NamedTuple):
    """A dot product of `group` elements of type `a` with as many of type `b`."""

    a: DType
    b: DType
    result: DType
    group: int

    @property
    def words(self) -> tuple[DType, DType]:
        """The unsigned types that hold the elements of each operand."""
        return DType[f"u{self.a.bits * self.group}"], DType[f"u{self.b.bits * self.group}"]


DOTS = {
    Opcode.DOT_U8_I8: Dot(DType.u8, DType.i8, DType.i32, 4),
    Opcode.DOT_U8_I7: Dot(DType.u8, DType.i8, DType.i32, 4),
    Opcode.DOT_I8_I8: Dot(DType.i8, DType.i8, DType.i32, 4),
    Opcode.DOT_I16_I8: Dot(DType.i16, DType.i8, DType.i32, 2),
    Opcode.DOT_I16_I16: Dot(DType.i16, DType.i16, DType.i32, 2),
    Opcode.DOT_BF16: Dot(DType.bf16, DType.bf16, DType.f32, 2),
}
COMPARISONS = (Opcode.EQUAL, Opcode.NOT_EQUAL, Opcode.LESS, Opcode.LESS_EQUAL)
ACROSS = {
    Opcode.ACROSS_ADD: Opcode.ADD,
    Opcode.ACROSS_MULTIPLY: Opcode.MULTIPLY,
    Opcode.ACROSS_MAXIMUM: Opcode.MAXIMUM,
    Opcode.ACROSS_MINIMUM: Opcode.MINIMUM,
}
"""The operation that each reduction across threads combines with."""
ATOMICS = {
    Opcode.ATOMIC_ADD: Opcode.ADD,
    Opcode.ATOMIC_MAXIMUM: Opcode.MAXIMUM,
    Opcode.ATOMIC_MINIMUM: Opcode.MINIMUM,
}


class ReduceKind(StrEnum):
    SUM = auto()
    DOT = auto()
    """A sum of products, which a schedule does not split into blocks."""
    PAIR_SUM = auto()
    """Two sums of i16, side by side in a word."""
    ATTEND = auto()
    """A mean of values that the softmax of their scores weighs. Its body is a `SCORED`."""
    PROD = auto()
    MAX = auto()
    MIN = auto()
    LARGEST = auto()
    """As `MAX`, in one instruction, where any result will do if there is a NaN."""


COMBINERS: dict[str, Opcode] = {
    ReduceKind.SUM: Opcode.ADD,
    ReduceKind.DOT: Opcode.ADD,
    ReduceKind.ATTEND: Opcode.ADD,
    ReduceKind.PAIR_SUM: Opcode.ADD_PAIRS,
    ReduceKind.PROD: Opcode.MULTIPLY,
    ReduceKind.MAX: Opcode.MAXIMUM,
    ReduceKind.MIN: Opcode.MINIMUM,
    ReduceKind.LARGEST: Opcode.LARGER,
}


class LoopKind(StrEnum):
    """How a loop runs, and what its `width` is."""

    FREE = auto()
    """In any order. A schedule replaces it by one of the other kinds."""
    SERIAL = auto()
    PARALLEL = auto()
    """On the thread pool, in chunks of at least `width` iterations."""
    VECTOR = auto()
    """`width` lanes at a time, with a masked tail. A width of 0 leaves it to the schedule."""
    UNROLL = auto()
    JAM = auto()
    """Unrolled, with the copies of inner loops fused into one."""
    BLOCK = auto()
    """One GPU launch, whose blocks have at most `width` threads."""
    THREAD = auto()


class MemorySpace(StrEnum):
    PRIVATE = auto()
    """To the running thread. Outside a GPU's launches, that is device memory."""
    SHARED = auto()
    """By the threads of a GPU's block."""
