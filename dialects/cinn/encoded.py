"""Weights that are stored as codes of 4 or 8 bits, and the product that reads them as integers.

A weight is `(code - zero) * scale`, with one scale and zero for each block of a column. The codes
of a block lie in u32 words. Code `j` of a word is in byte `j % 4`, and with 4 bits in its low half
for `j < 4`. So a mask makes four neighbouring codes into the bytes that a dot product takes.
"""

from typing import Any, Literal, TypeAlias

import numpy as np

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim, Shape
from .. import scalar
from ..interfaces import Role
from ..scalar import Operand, ReduceKind, Scalar
from ..sym import TensorType
from .primitive import Primitive

Bits: TypeAlias = Literal[4, 8]


def code_shift(position: Any, bits: int) -> Any:
    """The lowest bit of the code at `position` in its word."""
    return 8 * position if bits == 8 else 8 * (position % 4) + 4 * (position // 4)


def code_in(word: Scalar, position: Dim, bits: int) -> Scalar:
    shift = scalar.index_value(code_shift(position, bits)).to(DType.u32)
    return ((word >> shift) & ((1 << bits) - 1)).to(DType.i32)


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
        words: TensorType, scales: TensorType, zeros: TensorType, *, bits: Bits
    ) -> TensorType:
        return TensorType.of(_decoded_shape(words, scales, zeros, bits), DType.f32)

    @staticmethod
    def compute(
        index: Shape, words: Operand, scales: Operand, zeros: Operand, *, bits: int
    ) -> Scalar:
        *block, word, position, column = index
        code = code_in(words[*block, word, column], position, bits).to(DType.f32)
        return (code - zeros[*block, column].to(DType.f32)) * scales[*block, column]

    @staticmethod
    def reference(words: Any, scales: Any, zeros: Any, *, bits: int) -> Any:
        scales, zeros = (x.astype(np.float64)[..., None, None, :] for x in (scales, zeros))
        return (_codes(words, bits) - zeros) * scales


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
        code = code_in(words[block, word, column], position, bits)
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
