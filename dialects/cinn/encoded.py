"""The layouts and encodings of weights, and the product that reads their codes as integers.

A quantised weight is `(level - zero) * scale`, with one scale and zero for each block of a column.
Its level is its code, unless a table says otherwise. The codes of a block lie in u32 words.
"""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Shape
from .. import scalar
from ..interfaces import Role
from ..scalar import Operand, ReduceKind, Scalar
from ..scalar.structured import Code, code_shift, in_panels
from ..sym import TensorType
from .primitive import Primitive

Bits: TypeAlias = Literal[2, 4, 8]


class Panels(Primitive):
    """A packed matrix: `[*lead, panels, *depth, width]`, seen as `[*lead, *depth, columns]`."""

    name = "cinn_op.panels"
    role = Role.VIEW

    @staticmethod
    def infer(x: TensorType, *, lead: int, columns: int) -> TensorType:
        width = x.shape[-1] if 0 <= lead < x.rank - 1 else 0
        if not isinstance(width, int) or width < 1 or x.shape[lead] != dx.ceildiv(columns, width):
            raise ShapeError(f"axis {lead} of {x.describe()} has no panels for {columns} columns")
        return TensorType.of([*x.shape[:lead], *x.shape[lead + 1 : -1], columns], x.dtype)

    @staticmethod
    def compute(index: Shape, x: Operand, *, lead: int, columns: int) -> Scalar:
        (*outer, column), width = index, dx.fixed(x.shape[-1])
        return in_panels(x[*outer[:lead], column // width, *outer[lead:], column % width], width)

    @staticmethod
    def reference(x: Any, *, lead: int, columns: int) -> Any:
        rows = np.moveaxis(x, lead, -2)
        return rows.reshape(*rows.shape[:-2], -1)[..., :columns]


def _level(code: Scalar, levels: Sequence[float], first: int = 0) -> Scalar:
    """A binary search, which needs no gather."""
    if (half := len(levels) // 2) == 0:
        return scalar.const(levels[0], DType.f32)
    low, high = _level(code, levels[:half], first), _level(code, levels[half:], first + half)
    return scalar.select(code < first + half, low, high)


def _codes(words: Any, bits: int) -> Any:
    shifts = code_shift(np.arange(32 // bits, dtype=np.uint32), bits)
    return ((words[..., None, :] >> shifts[:, None]) & ((1 << bits) - 1)).astype(np.float64)


def _decoded_shape(words: TensorType, scales: TensorType, zeros: TensorType, bits: int) -> Shape:
    if words.rank < 2 or words.dtype is not DType.u32 or scales.dtype.working is not DType.f32:
        found = f"{words.describe()} and {scales.describe()}"
        raise ShapeError(f"expected a matrix of u32 words and scales within f32, found {found}")
    *blocks, count, columns = words.shape
    if not scales.shape == zeros.shape == (*blocks, columns):
        raise ShapeError(f"expected a scale and a zero for each block of {words.describe()}")
    return (*blocks, count, 32 // bits, columns)


class Decode(Primitive):
    """From `words` of `[*blocks, words, columns]` to f32 of `[*blocks, words, codes, columns]`."""

    name = "cinn_op.decode"
    role = Role.ENCODING

    @staticmethod
    def infer(
        words: TensorType, scales: TensorType, zeros: TensorType, *, bits: Bits,
        levels: tuple[float, ...] = (),
    ) -> TensorType:  # fmt: skip
        if len(levels) not in (0, 1 << bits):
            raise ShapeError(f"expected a level for each of {1 << bits} codes")
        return TensorType.of(_decoded_shape(words, scales, zeros, bits), DType.f32)

    @staticmethod
    def compute(
        index: Shape, words: Operand, scales: Operand, zeros: Operand, *, bits: int,
        levels: Sequence[float] = (),
    ) -> Scalar:  # fmt: skip
        *block, word, position, column = index
        code = Code(words[*block, word, column], position, bits).node()
        level = _level(code, levels) if levels else code.to(DType.f32)
        return (level - zeros[*block, column].to(DType.f32)) * scales[*block, column]

    @staticmethod
    def reference(
        words: Any, scales: Any, zeros: Any, *, bits: int, levels: Sequence[float] = ()
    ) -> Any:
        scales, zeros = (x.astype(np.float64)[..., None, None, :] for x in (scales, zeros))
        codes = _codes(words, bits)
        return (
            (np.array(levels, np.float32)[codes.astype(int)] if levels else codes) - zeros
        ) * scales


class BlockProduct(Primitive):
    """The product of encoded weights with rows that are quantised in the same blocks.

    `a` is i8 of `[*rows, blocks, words, codes]`. `a_scales` and `a_sums` have the scale of each of
    its blocks, and the sum of its elements. Each block's products are summed exactly.
    """

    name = "cinn_op.block_product"
    role = Role.CONTRACTION

    @staticmethod
    def infer(
        a: TensorType, a_scales: TensorType, a_sums: TensorType, words: TensorType,
        scales: TensorType, zeros: TensorType, *, bits: Bits,
    ) -> TensorType:  # fmt: skip
        *depth, columns = _decoded_shape(words, scales, zeros, bits)
        if a.dtype is not DType.i8 or len(depth) != 3 or list(a.shape[-3:]) != depth:
            raise ShapeError(f"{a.describe()} is not i8 in the blocks of {words.describe()}")
        if not a_scales == a_sums == TensorType.of(a.shape[:-2], DType.f32):
            raise ShapeError(f"expected an f32 scale and sum for each block of {a.describe()}")
        return TensorType.of([*a.shape[:-3], columns], DType.f32)

    @staticmethod
    def compute(
        index: Shape, a: Operand, a_scales: Operand, a_sums: Operand, words: Operand,
        scales: Operand, zeros: Operand, *, bits: int,
    ) -> Scalar:  # fmt: skip
        *row, column = index
        blocks, *within = loops = scalar.reduce_axes(index, a.shape[-3:])
        block, word, position = (axis for axis, _ in loops)
        code = Code(words[block, word, column], position, bits).node()
        term = a[*row, block, word, position].to(DType.i32) * code
        exact = scalar.reduce(ReduceKind.DOT, tuple(within), term).to(DType.f32)
        zero = zeros[block, column].to(DType.f32)
        centred = exact - zero * a_sums[*row, block]
        scale = a_scales[*row, block] * scales[block, column]
        return scalar.reduce(ReduceKind.DOT, (blocks,), centred * scale)

    @staticmethod
    def reference(
        a: Any, a_scales: Any, a_sums: Any, words: Any, scales: Any, zeros: Any, *, bits: int
    ) -> Any:
        scales, zeros, a_scales = (x.astype(np.float64) for x in (scales, zeros, a_scales))
        weights = _codes(words, bits) * scales[:, None, None]
        total = np.tensordot(a * a_scales[..., None, None], weights, 3)
        return total - (a_sums * a_scales) @ (zeros * scales)
