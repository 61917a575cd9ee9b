"""Merges the products that read one tensor, such as those for queries, keys and values."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import cinn
from ...dialects.base import label_of, structure_key
from ...dialects.graph import Graph, Tensor
from ...dialects.sym import type_of
from ..canonicalize import share_equal_ops
from ..precision.products import Product, products_of
from ..precision.views import Views, arranged
from ..rewriting import ops_of, remove_unused, replace


def _is_linear_layer(product: Product) -> bool:
    views = Views.behind(product.op.operands[1])
    is_weight = isinstance(views.source.owner, cinn.Parameter) and views.source.has_one_use()
    is_matrix = len(product.right) == 2 and len(product.summed) == 1
    is_plain = is_weight and is_matrix and all(isinstance(x, cinn.Transpose) for x in views.ops)
    return is_plain and product.column == product.out[-1:] and product.op.type.dtype.is_float


def _weight_again(graph: Graph, weight: SSAValue) -> Tensor:
    assert isinstance(weight.owner, cinn.Parameter)
    return graph.emit(cinn.Parameter, **weight.owner.attrs)


def _merge(products: list[Product]) -> None:
    first = products[0]
    graph, weights = Graph.before_op(first.op), []
    for x in products:
        views = Views.behind(x.op.operands[1])
        again = views.of(_weight_again(graph, views.source))
        weights.append(arranged(again, x.right, x.weight_order))
    attrs: dict[str, Any] = first.op.attrs | {
        "spec": f"{first.left},{first.weight_order}->{first.out}"
    }
    y = graph.emit(
        cinn.Contract, graph.wrap(first.op.operands[0]), graph.concat(weights, 1), **attrs
    )
    _replace_by_columns([x.op for x in products], y)


def _replace_by_columns(ops: Sequence[cinn.Primitive], y: Tensor) -> None:
    start, parts = 0, []
    for op in ops:
        with y.graph.at(label_of(op)):
            parts.append(y.graph.value(y.narrow(-1, start, op.type.shape[-1], proved=True)))
        start += op.type.shape[-1]
    for op, part in zip(ops, parts):
        replace(op, [part])


def _merge_block_products(module: ModuleOp, least: int) -> None:
    """Those with weights of their own and one zero for all blocks, as `quantize` gives them."""
    siblings: dict[object, list[cinn.BlockProduct]] = defaultdict(list)
    if ops_of(module, cinn.BlockProduct):
        share_equal_ops(module)
    for op in ops_of(module, cinn.BlockProduct):
        *rows, words, scales, zeros = op.operands
        is_own = all(
            isinstance(x.owner, cinn.Parameter) and x.has_one_use() for x in (words, scales)
        )
        if is_own and isinstance(fill := zeros.owner, cinn.Fill):
            encoding = op.props.bits, type_of(scales).dtype, fill.props.value, fill.type.dtype
            siblings[op.parent, *rows, encoding].append(op)
    for ops in (x for x in siblings.values() if len(x) >= least):
        graph, (*rows, _, _, zeros) = Graph.before_op(ops[0]), ops[0].operands
        words, scales = (
            graph.concat([_weight_again(graph, x.operands[n]) for x in ops], -1) for n in (3, 4)
        )
        fill = zeros.owner
        assert isinstance(fill, cinn.Fill)
        zeros = graph.fill(scales.shape, fill.props.value, fill.type.dtype)
        operands = *map(graph.wrap, rows), words, scales, zeros
        _replace_by_columns(ops, graph.emit(cinn.BlockProduct, *operands, **ops[0].attrs))


@dataclass(frozen=True)
class MergeProductsPass(ModulePass):
    """Makes at `least` so many linear layers with one input into one, and slices of its result.

    That saves a barrier for each, and gives threads more panels, but they lose their epilogues.
    """

    name = "cinn-merge-products"

    least: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        siblings: dict[object, list[Product]] = defaultdict(list)
        for x in filter(_is_linear_layer, products_of(op)):
            dtype = type_of(x.op.operands[1]).dtype
            source, views = Views.behind(x.op.operands[0])
            left = source, *map(structure_key, views)
            siblings[x.op.parent, left, dtype, *x.op.attrs.items()].append(x)
        least = max(self.least, 2)
        for products in siblings.values():
            if len(products) >= least:
                _merge(products)
        _merge_block_products(op, least)
        remove_unused(op)
