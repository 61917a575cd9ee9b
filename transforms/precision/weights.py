"""The passes behind `weights=` and `precision=`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects import cinn
from ...dialects.graph import Graph, Tensor
from ...dialects.sym import type_of
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..constants import Constants
from ..fusion.groups import pin
from ..rewriting import blocks_of, replace
from .affine import Affine
from .encoding import Encoded, multiply_encoded, stored
from .products import Product, products_of, remove_unused
from .views import Views, arranged

BLOCK = 32
MIN_TABLE = 1 << 16
"""A table that rows are gathered from is made narrow if it has this many elements."""
_LARGEST = float(np.finfo(np.float32).max) / 2
_BITS = {"int8": 8, "int4": 4}


def _quantized(x: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """u8 codes around `2**(bits - 1)` for blocks along the last axis, and a bf16 scale for each.

    The element of the largest magnitude gets the code 0, whose side has one more step.
    """
    x, half = x.widened().clip(-_LARGEST, _LARGEST), 1 << (bits - 1)
    high, low = (x.reduce(kind, -1, keepdim=True) for kind in ("max", "min"))
    scale = (x.graph.where(high > -low, high, low) / -half).cast(DType.bf16)
    divisor = x.graph.where(scale.widened().eq(0), 1, scale.widened())
    codes = ((x / divisor).apply("round") + half).minimum(2 * half - 1)
    return codes.cast(DType.u8), scale.squeeze(-1)


def _in_blocks(x: Tensor) -> Tensor:
    return x.pad_axis(-1, 0, -x.shape[-1] % BLOCK).reshape([*x.shape[:-1], -1, BLOCK])


def _encoded(weight: Tensor, bits: int, constants: Constants) -> Encoded:
    """`weight` is `[..., depth, columns]`."""
    codes, scales = _quantized(_in_blocks(weight.move_axis(-2, -1)), bits)
    zero = weight.graph.fill([], 1 << (bits - 1), DType.u8)
    return Encoded.of(codes.move_axis(-3, -1), scales.move_axis(-2, -1), zero, bits, constants)


def _table_name(value: SSAValue) -> str | None:
    """The name of the matrix that `value` is, or is the transpose of."""
    views = Views.behind(value)
    is_whole = all(isinstance(op, cinn.Transpose) for op in views.ops)
    found = views.source.owner
    return found.attrs["name"] if is_whole and isinstance(found, cinn.Parameter) else None


def _is_lookup(op: Operation) -> bool:
    """Whether `op` takes whole rows of a large matrix of floats, as an embedding does."""
    if not isinstance(op, cinn.Gather) or not isinstance(op.operands[0].owner, cinn.Parameter):
        return False
    table, rows = type_of(op.operands[0]), op.operands[1].owner
    if op.attrs["follow"] != (None, op.type.rank - 1) or not isinstance(rows, cinn.Broadcast):
        return False
    if op.type.rank - 1 in rows.attrs["axes"]:
        return False
    is_large = dx.fixed(table.size) >= MIN_TABLE and dx.fixed(table.shape[1]) >= BLOCK
    return is_large and table.dtype.working is DType.f32 and op.type.shape[-1] == table.shape[1]


def _rows_of(op: Operation, graph: Graph) -> Tensor:
    """The positions that a lookup takes, flat."""
    index = op.operands[1].owner
    assert isinstance(index, cinn.Broadcast)
    shape = index.type.shape[:-1]
    rows = graph.wrap(index.operands[0]).broadcast(shape, index.attrs["axes"])
    return graph.emit(cinn.Reshape, rows, shape=[rows.size], proved=True)


def _taken(x: Tensor, rows: Tensor, axis: int) -> Tensor:
    shape = [rows.shape[0] if n == axis else size for n, size in enumerate(x.shape)]
    if x.value and isinstance(fill := x.value.owner, cinn.Fill):
        return x.graph.fill(shape, fill.attrs["value"], x.dtype)
    picks = [rows.broadcast(shape, [axis]) if n == axis else n for n in range(x.rank)]
    return x.graph.gather(x, picks, proved=True)


class _Narrower:
    """`tied` has the tables that a product reads too, so that each is stored once."""

    def __init__(self, module: ModuleOp, weights: str) -> None:
        self.constants, self.weights = Constants(module), weights
        self.lookups = [x for block in blocks_of(module) for x in block.ops if _is_lookup(x)]
        self.tables = {_table_name(x.operands[0]) for x in self.lookups}
        self.tied: dict[str | None, list[Tensor]] = {}
        self.halves: dict[str | SSAValue, Tensor] = {}

    def product(self, product: Product) -> None:
        op, (a, b) = product.op, product.op.operands
        graph, name = Graph.before_op(op), _table_name(b)
        if self.weights == "bf16":
            if op.type.dtype is DType.f32:
                weight = self._bf16(graph, b)
                y = graph.contract(op.attrs["spec"], graph.wrap(a), weight, accumulator=DType.f32)
                replace(op, [graph.value(y)])
            return
        weight = arranged(graph.wrap(b), product.right, product.weight_order)
        if dx.fixed(weight.shape[-2]) < BLOCK:
            return
        # A table's errors go straight into a model's input and its logits, so it keeps 8 bits.
        is_tied = (
            name in self.tables and weight.shape[::-1] == type_of(Views.behind(b).source).shape
        )
        is_tied = is_tied and _is_transposed(b, product)
        encoded = _encoded(weight, 8 if is_tied else _BITS[self.weights], self.constants)
        if is_tied:
            self.tied[name] = list(encoded[:3])
        multiply_encoded(graph, product, encoded, may_round=True)

    def _bf16(self, graph: Graph, value: SSAValue) -> Tensor:
        views = Views.behind(value)
        key = _table_name(views.source) or views.source
        if key not in self.halves:
            self.halves[key] = stored(graph.wrap(views.source).cast(DType.bf16), self.constants)
        return views.of(_again(graph, self.halves[key]))

    def lookup(self, op: Operation) -> None:
        graph, table = Graph.before_op(op), op.operands[0]
        rows, result = _rows_of(op, graph), type_of(op.results[0])
        if self.weights == "bf16":
            if result.dtype is not DType.f32:
                return
            y = _taken(self._bf16(graph, table), rows, 0)
        elif parts := self.tied.get(_table_name(table)):
            words, scales, zeros = (_taken(_again(graph, x), rows, x.rank - 1) for x in parts)
            y = Encoded(words, scales, zeros, 8).decoded().move_axis(-1, 0)
            moved = graph.value(y).owner
            assert isinstance(moved, Operation)
            y = graph.wrap(pin(moved, "what follows reads whole rows"))
        else:
            parts = _quantized(_in_blocks(graph.wrap(table)), 8)
            codes, scales = (_taken(stored(x, self.constants), rows, 0) for x in parts)
            y = (codes.cast(DType.f32) - 128) * scales.widened().unsqueeze(-1)
        y = graph.emit(cinn.Reshape, y, shape=[rows.size, dx.product(y.shape[1:])], proved=True)
        y = y.narrow(1, 0, result.shape[-1], proved=True).cast(result.dtype)
        replace(op, [graph.value(graph.emit(cinn.Reshape, y, shape=result.shape, proved=True))])


def _is_transposed(value: SSAValue, product: Product) -> bool:
    """Whether the product's columns are the rows of the matrix behind `value`."""
    flips = sum(op.attrs["perm"] == (1, 0) for op in Views.behind(value).ops)
    return (flips % 2 == 1) == (product.right == product.weight_order)


def _again(graph: Graph, x: Tensor) -> Tensor:
    """A weight or a fill once more, where `graph` puts its ops."""
    op = graph.value(x).owner
    assert isinstance(op, cinn.Primitive)
    return graph.emit(type(op), **op.attrs)


@dataclass(frozen=True)
class NarrowWeightsPass(ModulePass):
    """Stores the weights of products, and large embedding tables, in bf16 or in 8 or 4 bits.

    Integers are in blocks of 32 along the depth, each with a scale. A matrix product with them
    rounds its left operand to 8 bits, in the same blocks.
    """

    name = "cinn-narrow-weights"

    weights: Literal["bf16", "int8", "int4"] = "int8"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        narrower = _Narrower(op, self.weights)
        for product in products_of(op):
            if _has_float_weight(product, narrower.constants):
                narrower.product(product)
        for lookup in narrower.lookups:
            narrower.lookup(lookup)
        remove_unused(op)


def _has_float_weight(product: Product, constants: Constants) -> bool:
    weight = product.op.operands[1]
    is_float = type_of(weight).dtype.working is DType.f32 and weight in constants
    is_quantized = Affine.of(Views.behind(weight).source) is not None
    return is_float and not is_quantized and bool(product.column and product.summed)


@dataclass(frozen=True)
class Bf16ProductsPass(ModulePass):
    """Rounds the operands of f32 products and convolutions to bf16, and sums in f32.

    Without `batched`, a product of two batches of activations, as in attention, stays as it is.
    """

    name = "cinn-bf16-products"

    batched: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        constants = Constants(op)
        for product in products_of(op):
            x, (a, b) = product.op, product.op.operands
            is_wanted = self.batched or len(product.right) <= 2 or b in constants
            is_plain = type_of(a).dtype is DType.f32 and not isinstance(b.owner, cinn.Decode)
            is_quantized = Affine.of(Views.behind(b).source) is not None
            if is_wanted and is_plain and not is_quantized and product.column and product.summed:
                graph = Graph.before_op(x)
                a, b = (
                    views.of(graph.wrap(views.source).cast(DType.bf16))
                    for views in map(Views.behind, (a, b))
                )
                replace(
                    x, [graph.value(graph.contract(x.attrs["spec"], a, b, accumulator=DType.f32))]
                )
        remove_unused(op)
