"""Keeps a quantised weight narrow in a product with floats: it is decoded where it is used."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import cinn
from ...dialects.graph import Graph, Tensor
from ...dialects.scalar.structured import code_shift
from ...dialects.sym import type_of
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..constants import Constants
from ..rewriting import blocks_of, remove_unused, replace
from .affine import Affine, Quantized, integer_range
from .products import Product, products_of
from .views import Compact, Views, arranged, pad_axis

MIN_ROUNDED_BLOCK, MAX_ROUNDED_BLOCK = 16, 256
"""The blocks in which activations may be rounded to 8 bits."""


class Encoded(NamedTuple):
    """The operands of a `cinn_op.decode`, as weights."""

    words: Tensor
    scales: Tensor
    zeros: Tensor
    bits: int
    levels: tuple[float, ...] = ()

    @staticmethod
    def of(
        codes: Tensor, scales: Tensor, zeros: Tensor, bits: int, constants: Constants
    ) -> Encoded:
        """`codes` are u8 of `[*blocks, block, columns]`, and the others `[*blocks, columns]`."""
        *blocks, block, columns = codes.shape
        count = 32 // bits
        codes = codes.reshape([*blocks, block // count, count, columns])
        parts = (
            codes.pick(-2, n).cast(DType.u32) * (1 << code_shift(n, bits)) for n in range(count)
        )
        words = functools.reduce(operator.or_, parts)
        scales, zeros = (x.broadcast([*blocks, columns]) for x in (scales, zeros))
        words, scales, zeros = (stored(x, constants) for x in (words, scales, zeros))
        return Encoded(words, scales, zeros, bits)

    def decoded(self) -> Tensor:
        attrs: dict[str, Any] = {"levels": self.levels} if self.levels else {}
        return self.words.graph.emit(cinn.Decode, *self[:3], bits=self.bits, **attrs)


def stored(x: Tensor, constants: Constants) -> Tensor:
    """The constant `x` as a weight, unless all its elements are one known number."""
    graph, value = x.graph, x.graph.value(x)
    if isinstance(value.owner, cinn.Fill):
        return graph.wrap(value)
    assert graph.before is not None
    return graph.wrap(constants.as_weight(value, graph.before))


def _rounded_to_bytes(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Codes along the last axis, their scale and their sum. A NaN or Inf goes into the scale."""
    scale = abs(x).reduce("max", -1, keepdim=True) / 127
    codes = (x / scale).apply("round").cast(DType.i8)
    return codes, scale.squeeze(-1), codes.cast(DType.i32).reduce("sum", -1).cast(DType.f32)


def multiply_encoded(graph: Graph, product: Product, weight: Encoded, may_round: bool) -> None:
    """Replaces `product`, whose right operand is `weight` in `product.weight_order`.

    The last summed axis has been cut into blocks, and padded to whole ones.
    """
    op, left, out, depth = product.op, product.left, product.out, product.summed[-1]
    *_, blocks, words, _ = weight.words.shape
    count, axis = 32 // weight.bits, left.index(depth)
    a = graph.wrap(op.operands[0])
    if a.dtype is not DType.f32:
        views = Views.behind(op.operands[0])
        a = views.of(graph.wrap(views.source).cast(DType.f32))
    a = pad_axis(a, axis, blocks * words * count - a.shape[axis])
    block = words * count
    is_matrix = len(product.right) == 2 and isinstance(block, int)
    if may_round and is_matrix and block in range(MIN_ROUNDED_BLOCK, MAX_ROUNDED_BLOCK + 1):
        rows, a = left.replace(depth, ""), a.move_axis(axis, -1)
        codes, scales, sums = _rounded_to_bytes(a.reshape([*a.shape[:-1], blocks, block]))
        codes = codes.reshape([*scales.shape, words, count])
        y = graph.emit(cinn.BlockProduct, codes, scales, sums, *weight[:3], bits=weight.bits)
        y = arranged(y, rows + product.weight_order[-1], out)
    else:
        a = a.reshape([*a.shape[:axis], blocks, words, count, *a.shape[axis + 1 :]])
        split = depth + product.new_labels(2)
        spec = f"{left},{product.weight_order}".replace(depth, split) + f"->{out}"
        y = graph.contract(spec, a, weight.decoded())
    replace(op, [graph.value(y.cast(op.type.dtype))])


def _block_size(parts: list[Compact], axis: int, depth: int, count: int) -> int | None:
    """The one size of block that they have along `axis`. No other axis may have blocks."""
    sizes = {x.blocks[axis] for x in parts if x.values.shape[axis] != 1}
    others = {n for x in parts for n in x.blocks[:axis] + x.blocks[axis + 1 :]}
    block, *more = sizes or [dx.ceildiv(depth, count) * count]
    is_whole = isinstance(block, int) and block % count == 0
    return dx.fixed(block) if is_whole and not more and others <= {1} else None


def _encode(product: Product, constants: Constants) -> None:
    op, right, order = product.op, product.right, product.weight_order
    graph = Graph.before_op(op)
    found = Quantized.of(graph, op.operands[1])
    if not found or found.views.pads or not type_of(op.operands[1]).is_static:
        return
    parts = [found.zero, found.scale]
    if not all(x in constants for x in (found.source.codes, *(x.values.value for x in parts)) if x):
        return
    span, axis = integer_range(found.source.codes), right.index(product.summed[-1])
    assert span is not None
    bits, depth = 4 if len(span) <= 16 else 8, dx.fixed(product.extent(right[axis]))
    if (block := _block_size(parts, axis, depth, 32 // bits)) is None:
        return
    codes = found.views.of(graph.wrap(found.source.codes)).cast(DType.u8)
    codes = arranged(codes + DType.u8.convert(-span.start), right, order)
    *lead, _, columns = codes.shape
    codes = codes.pad_axis(-2, 0, -depth % block).reshape([*lead, -1, block, columns])
    zeros, scales = (arranged(x.values, right, order) for x in parts)
    zeros -= span.start
    if _fits_byte(found.source, span):
        zeros = zeros.cast(DType.u8)
    weight = Encoded.of(codes, scales, zeros, bits, constants)
    multiply_encoded(graph, product, weight, op.attrs.get("precision") == "int8")


def _fits_byte(source: Affine, codes: range) -> bool:
    zeros = integer_range(source.zero) if source.zero else range(1)
    return zeros is not None and codes.start <= zeros[0] and zeros[-1] < codes.start + 256


def _gather_codes(op: cinn.Gather, source: Affine) -> None:
    """Gathers from the codes of a table, and dequantises only what is taken."""
    graph, indices = Graph.before_op(op), iter(op.operands[1:])
    picks = [graph.wrap(next(indices)) if n is None else n for n in op.props.follow]

    def taken(value: SSAValue) -> Tensor:
        values, blocks = Compact.of(graph, value)
        if values.size == 1:
            return values.reshape([])
        places = [graph.iota(op.type.shape, x) if isinstance(x, int) else x for x in picks]
        kept = [axis for axis, size in enumerate(values.shape) if size != 1]
        values = values.reshape([values.shape[axis] for axis in kept])
        return graph.gather(values, [places[n] // blocks[n] for n in kept], proved=True)

    y = graph.gather(graph.wrap(source.codes), picks, proved=True).cast(DType.f32)
    y = y - taken(source.zero) if source.zero else y
    y = y * taken(source.scale) if source.scale else y
    replace(op, [graph.value(y.cast(op.type.dtype))])


@dataclass(frozen=True)
class EncodeWeightsPass(ModulePass):
    """Makes a dequantised weight of a product with floats into a `cinn_op.decode` of its codes.

    A dequantised table stays narrow too: rows are gathered from its codes.
    """

    name = "cinn-encode-weights"
    may_round: ClassVar[bool] = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        products = [
            x
            for x in products_of(op)
            if x.op.type.dtype.working is DType.f32 and x.column and x.summed
            if Affine.of(Views.behind(x.op.operands[1]).source)
        ]
        gathers = [
            (x, source)
            for block in blocks_of(op)
            for x in block.ops
            if isinstance(x, cinn.Gather) and x.type.dtype.working is DType.f32
            if (source := Affine.of(x.operands[0]))
        ]
        if not products and not gathers:
            return
        constants = Constants(op)
        for product in products:
            _encode(product, constants)
        for gather, source in gathers:
            if source.codes in constants:
                _gather_codes(gather, source)
        remove_unused(op)
