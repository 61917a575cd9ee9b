"""Merges the products that read one tensor, such as those for queries, keys and values."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import cinn
from ...dialects.base import structure_key
from ...dialects.graph import Graph
from ...dialects.sym import type_of
from ..precision.products import Product, products_of
from ..precision.views import Views, arranged
from ..rewriting import remove_unused, replace


def _is_linear_layer(product: Product) -> bool:
    views = Views.behind(product.op.operands[1])
    is_weight = isinstance(views.source.owner, cinn.Parameter) and views.source.has_one_use()
    is_matrix = len(product.right) == 2 and len(product.summed) == 1
    is_plain = is_weight and is_matrix and all(isinstance(x, cinn.Transpose) for x in views.ops)
    return is_plain and product.column == product.out[-1:] and product.op.type.dtype.is_float


def _merge(products: list[Product]) -> None:
    first = products[0]
    graph, weights = Graph.before_op(first.op), []
    for x in products:
        views = Views.behind(x.op.operands[1])
        weight = views.source.owner
        assert isinstance(weight, cinn.Parameter)
        again = views.of(graph.emit(cinn.Parameter, **weight.attrs))
        weights.append(arranged(again, x.right, x.weight_order))
    attrs: dict[str, Any] = first.op.attrs | {
        "spec": f"{first.left},{first.weight_order}->{first.out}"
    }
    y = graph.emit(
        cinn.Contract, graph.wrap(first.op.operands[0]), graph.concat(weights, 1), **attrs
    )
    start, parts = 0, []
    for weight in weights:
        parts.append(graph.value(y.narrow(-1, start, weight.shape[1], proved=True)))
        start += weight.shape[1]
    for x, part in zip(products, parts):
        replace(x.op, [part])


@dataclass(frozen=True)
class MergeProductsPass(ModulePass):
    """Makes linear layers with one input into one layer, and slices of its result.

    That saves a decoding step a barrier for each, but they lose their epilogues.
    """

    name = "cinn-merge-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        siblings: dict[object, list[Product]] = defaultdict(list)
        for x in filter(_is_linear_layer, products_of(op)):
            dtype = type_of(x.op.operands[1]).dtype
            source, views = Views.behind(x.op.operands[0])
            left = source, *map(structure_key, views)
            siblings[x.op.parent, left, dtype, *x.op.attrs.items()].append(x)
        for products in siblings.values():
            if len(products) > 1:
                _merge(products)
        remove_unused(op)
