"""The passes behind `weights=` and `precision=`."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects import cinn
from ...dialects.base import structure_key
from ...dialects.graph import Graph, Tensor
from ...dialects.sym import type_of
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..constants import Constants
from ..fusion.groups import pin
from ..rewriting import blocks_of, remove_unused, replace
from .affine import Affine
from .encoding import Encoded, multiply_encoded, stored
from .formats import FORMATS, INT8, WeightFormat
from .products import Product, products_of
from .views import Views, arranged

MIN_TABLE = 1 << 16
"""A table that rows are gathered from is made narrow if it has this many elements."""


def _encoded(weight: Tensor, form: WeightFormat, constants: Constants) -> Encoded:
    """`weight` is `[..., depth, columns]`."""
    codes, scales = form.encode(weight.move_axis(-2, -1))
    zero = weight.graph.fill([], form.zero, DType.u8)
    found = Encoded.of(
        codes.move_axis(-3, -1), scales.move_axis(-2, -1), zero, form.bits, constants
    )
    return found._replace(levels=form.levels)


def _origin(value: SSAValue) -> tuple[SSAValue, Hashable] | None:
    """The one weight that `value` is made from, and a key for how."""
    steps = []
    while isinstance(op := value.owner, cinn.Primitive) and len(op.operands) == 1:
        steps.append(structure_key(op))
        value = op.operands[0]
    return (value, (value.type, *steps)) if isinstance(op, cinn.Parameter) else None


def _table_name(value: SSAValue) -> str | None:
    """The name of the matrix that `value` is, or is the transpose of."""
    views = Views.behind(value)
    is_whole = all(isinstance(op, cinn.Transpose) for op in views.ops)
    found = views.source.owner
    return found.props.name if is_whole and isinstance(found, cinn.Parameter) else None


def _is_lookup(op: Operation) -> bool:
    """Whether `op` takes whole rows of a large matrix of floats, as an embedding does."""
    if not isinstance(op, cinn.Gather) or not isinstance(op.operands[0].owner, cinn.Parameter):
        return False
    table, rows = type_of(op.operands[0]), op.operands[1].owner
    if op.props.follow != (None, op.type.rank - 1) or not isinstance(rows, cinn.Broadcast):
        return False
    if op.type.rank - 1 in rows.props.axes:
        return False
    is_large = dx.fixed(table.size) >= MIN_TABLE and dx.fixed(table.shape[1]) >= INT8.block
    return is_large and table.dtype.working is DType.f32 and op.type.shape[-1] == table.shape[1]


def _rows_of(op: Operation, graph: Graph) -> Tensor:
    """The positions that a lookup takes, flat."""
    index = op.operands[1].owner
    assert isinstance(index, cinn.Broadcast)
    shape = index.type.shape[:-1]
    rows = graph.wrap(index.operands[0]).broadcast(shape, index.props.axes)
    return graph.emit(cinn.Reshape, rows, shape=[rows.size], proved=True)


def _taken(x: Tensor, rows: Tensor, axis: int) -> Tensor:
    shape = [rows.shape[0] if n == axis else size for n, size in enumerate(x.shape)]
    if x.value and isinstance(fill := x.value.owner, cinn.Fill):
        return x.graph.fill(shape, fill.props.value, x.dtype)
    picks = [rows.broadcast(shape, [axis]) if n == axis else n for n in range(x.rank)]
    return x.graph.gather(x, picks, proved=True)


class _Narrower:
    """No `form` means bf16. `tied` has the tables that a product reads too, each stored once."""

    def __init__(self, module: ModuleOp, form: WeightFormat | None) -> None:
        self.constants, self.form = Constants(module), form
        self.lookups = [x for block in blocks_of(module) for x in block.ops if _is_lookup(x)]
        self.tables = {_table_name(x.operands[0]) for x in self.lookups}
        self.tied: dict[str | None, list[Tensor]] = {}
        self.first: dict[Hashable, Encoded] = {}
        self.halves: dict[str | SSAValue, Tensor] = {}

    def product(self, product: Product) -> None:
        op, (a, b) = product.op, product.op.operands
        graph, name = Graph.before_op(op), _table_name(b)
        if self.form is None:
            if op.type.dtype is DType.f32:
                weight = self._bf16(graph, b)
                y = graph.contract(op.props.spec, graph.wrap(a), weight, accumulator=DType.f32)
                replace(op, [graph.value(y)])
            return
        weight = arranged(graph.wrap(b), product.right, product.weight_order)
        if dx.fixed(weight.shape[-2]) < self.form.block:
            return
        # A table's errors go straight into a model's input and its logits, so it keeps 8 bits.
        is_tied = (
            name in self.tables and weight.shape[::-1] == type_of(Views.behind(b).source).shape
        )
        is_tied = is_tied and _is_transposed(b, product)
        encoded = self._encoded_once(weight, INT8 if is_tied else self.form, op)
        if is_tied:
            self.tied[name] = list(encoded[:3])
        multiply_encoded(graph, product, encoded, may_round=not encoded.levels)

    def _encoded_once(self, weight: Tensor, form: WeightFormat, at: Operation) -> Encoded:
        """Weights that differ in their names alone share their recipes."""
        graph = weight.graph
        views = Views.behind(graph.value(weight))
        if isinstance(views.source.owner, cinn.Concat):  # Merged layers count as one weight.
            weight = views.of(graph.wrap(self.constants.as_weight(views.source, at)))
        if form not in FORMATS.values() or (origin := _origin(graph.value(weight))) is None:
            return _encoded(weight, form, self.constants)
        source, key = origin[0], (origin[1], form)
        if key not in self.first:
            return self.first.setdefault(key, _encoded(weight, form, self.constants))

        def part(x: Tensor) -> Tensor:
            if isinstance((value := graph.value(x)).owner, cinn.Fill):
                return _again(graph, x)
            return graph.wrap(self.constants.as_weight_like(value, source, at))

        first = self.first[key]
        return Encoded(part(first.words), part(first.scales), part(first.zeros), *first[3:])

    def _bf16(self, graph: Graph, value: SSAValue) -> Tensor:
        views = Views.behind(value)
        key = _table_name(views.source) or views.source
        if key not in self.halves:
            self.halves[key] = stored(graph.wrap(views.source).cast(DType.bf16), self.constants)
        return views.of(_again(graph, self.halves[key]))

    def lookup(self, op: Operation) -> None:
        graph, table = Graph.before_op(op), op.operands[0]
        rows, result = _rows_of(op, graph), type_of(op.results[0])
        if self.form is None:
            if result.dtype is not DType.f32:
                return
            y = _taken(self._bf16(graph, table), rows, 0)
        elif parts := self.tied.get(_table_name(table)):
            words, scales, zeros = (_taken(_again(graph, x), rows, x.rank - 1) for x in parts)
            y = Encoded(words, scales, zeros, INT8.bits).decoded().move_axis(-1, 0)
            moved = graph.value(y).owner
            assert isinstance(moved, Operation)
            y = graph.wrap(pin(moved, "what follows reads whole rows"))
        else:
            parts = INT8.encode(graph.wrap(table))
            codes, scales = (_taken(stored(x, self.constants), rows, 0) for x in parts)
            y = (codes.cast(DType.f32) - INT8.zero) * scales.widened().unsqueeze(-1)
        y = graph.emit(cinn.Reshape, y, shape=[rows.size, dx.product(y.shape[1:])], proved=True)
        y = y.narrow(1, 0, result.shape[-1], proved=True).cast(result.dtype)
        replace(op, [graph.value(graph.emit(cinn.Reshape, y, shape=result.shape, proved=True))])


def _is_transposed(value: SSAValue, product: Product) -> bool:
    """Whether the product's columns are the rows of the matrix behind `value`."""
    flips = sum(op.props.perm == (1, 0) for op in Views.behind(value).ops)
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
    form: WeightFormat | None = field(default=None, kw_only=True)
    """A user's own, in place of `weights`."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        narrower = _Narrower(op, self.form or FORMATS.get(self.weights))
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
                replace(x, [graph.value(graph.contract(x.props.spec, a, b, accumulator=DType.f32))])
        remove_unused(op)
