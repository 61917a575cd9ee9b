"""Mixtures of experts (MoE): a product with each token's own matrix becomes a grouped GEMM.

It takes two passes, so that those between them can narrow and pack the experts as one weight.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import cinn
from ...dialects.cinn.reduction import parse_spec
from ...dialects.graph import Graph, Tensor
from ...dialects.sym import type_of
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import DimExpr
from ..precision.views import Views, arranged
from ..rewriting import ops_of, remove_unused, replace
from .rows import symbols_of, unused_symbol

MIN_EXPERT = 1024
"""A matrix with fewer elements costs less to gather than a step of a loop does."""


class _Routed(NamedTuple):
    """A product of `x` with the matrix of `table` that `choices` names for each token."""

    op: cinn.Contract
    x: SSAValue
    x_labels: str
    table: SSAValue
    matrix_labels: str
    choices: cinn.Broadcast
    token_labels: str

    @staticmethod
    def of(op: cinn.Contract, side: int) -> _Routed | None:
        """`side` is the operand that may be gathered."""
        *labels, out = parse_spec(op.props.spec)
        views, gathered, own = Views.behind(op.operands[side]), labels[side], labels[1 - side]
        if not isinstance(gather := views.source.owner, cinn.Gather):
            return None
        for view in reversed(views.ops):
            if isinstance(view, cinn.Transpose):
                gathered = "".join(gathered[view.props.perm.index(n)] for n in range(len(gathered)))
            elif not isinstance(view, cinn.Reshape) or view.type != type_of(view.operands[0]):
                return None
        lead, (table, index, *_) = gather.type.rank - 2, gather.operands
        choices, shape = index.owner, type_of(table).shape
        if gather.props.follow != (None, lead, lead + 1) or gather.type.shape[lead:] != shape[1:]:
            return None
        if not isinstance(choices, cinn.Broadcast) or not set(choices.props.axes) <= {*range(lead)}:
            return None
        if not type_of(table).is_static or dx.fixed(dx.product(shape[1:])) < MIN_EXPERT:
            return None
        tokens, matrix = gathered[:lead], gathered[lead:]
        is_product = sorted((k in own, k in out) for k in matrix) == [(False, True), (True, False)]
        if not is_product or not set(tokens) <= set(own) & set(out) or shape[0] == 0:
            return None
        return _Routed(op, op.operands[1 - side], own, table, matrix, choices, tokens)


def _grouped_product(
    x: Tensor, table: Tensor, choices: Tensor, symbols: list[DimExpr], op: cinn.Contract
) -> Tensor:
    """From `[tokens, rows, depth]` and `[experts, depth, columns]` to `[tokens, rows, columns]`.

    It loops over the experts that some token chose, each with its run of the sorted tokens.
    """
    graph, (tokens, rows, depth), (experts, _, columns) = x.graph, x.shape, table.shape
    start, expert, count = symbols
    order = graph.emit(cinn.ArgSort, choices, count=tokens).cast(DType.i64)
    ones, zeros = (graph.fill([n], value, DType.i64) for n, value in ((tokens, 1), (experts, 0)))
    counts = graph.scatter(zeros, [choices], ones, "sum", proved=True)
    ascending = graph.gather(choices, [order], proved=True)

    def step(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        position, result = carried
        chosen = graph.gather(ascending, [position], proved=True)
        length = graph.gather(counts, [chosen], proved=True)
        for symbol, value in zip(symbols, (position, chosen, length)):
            graph.effect(cinn.Bind, value, symbol=symbol)
        members = order.narrow(0, start, count, proved=True)
        picks = [members.broadcast([count, rows, depth], [0]), 1, 2]
        group = graph.gather(x, picks, proved=True).viewed_as([count * rows, depth])
        attrs: dict[str, Any] = op.attrs | {"spec": "mk,ekn->emn"}
        y = graph.emit(cinn.Contract, group, table, **attrs).narrow(0, expert, 1, proved=True)
        y = y.viewed_as([count, rows, columns])
        result = graph.scatter(result, [members.broadcast(y.shape, [0]), 1, 2], y, proved=True)
        return position + length < tokens, [position + length, result]

    first = graph.fill([], 0, DType.i64), graph.fill([tokens, rows, columns], 0, op.type.dtype)
    return graph.loop(graph.fill([], tokens, DType.i64) > 0, first, step)[1]


def _group(found: _Routed, taken: frozenset[str]) -> None:
    op, graph = found.op, Graph.before_op(found.op)
    graph.env.origins = dict.fromkeys(taken, "a size")
    depth, column = sorted(found.matrix_labels, key=lambda k: k not in found.x_labels)
    tokens = found.token_labels
    rows = "".join(k for k in found.x_labels if k not in tokens + depth)
    x = arranged(graph.wrap(found.x), found.x_labels, tokens + rows + depth)
    table = graph.wrap(found.table)
    table = table if found.matrix_labels[0] == depth else table.transpose([0, 2, 1])
    lead, inner = x.shape[: len(tokens)], x.shape[len(tokens) : -1]
    choices = graph.wrap(found.choices.operands[0]).broadcast(lead, found.choices.props.axes)
    choices = choices.viewed_as([choices.size]).clip(0, table.shape[0] - 1)
    x = x.viewed_as([choices.size, dx.product(inner), x.shape[-1]])
    symbols = [unused_symbol(name, taken) for name in ("first", "expert", "members")]
    y = _grouped_product(x, table, choices, symbols, op).viewed_as([*lead, *inner, table.shape[2]])
    replace(op, [graph.value(arranged(y, tokens + rows + column, parse_spec(op.props.spec)[2]))])


@dataclass(frozen=True)
class GroupExpertsPass(ModulePass):
    """Sorts tokens by the matrix that each gathers, and multiplies each group once, in a loop.

    A step states its product as a slice of that with all experts: see `cinn-select-experts`.
    """

    name = "cinn-group-experts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        products = ops_of(op, cinn.Contract)
        if any(_Routed.of(x, 1) or _Routed.of(x, 0) for x in products):
            taken = symbols_of(op)
            for product in products:
                if found := _Routed.of(product, 1) or _Routed.of(product, 0):
                    _group(found, taken)
            remove_unused(op)


def _select(op: cinn.Slice) -> None:
    (whole,), graph = op.operands, Graph.before_op(op)
    source = whole.owner.operands[0] if isinstance(whole.owner, cinn.Cast) else whole
    if not isinstance(product := source.owner, cinn.Contract) or not op.type.rank:
        return
    left, right, out = parse_spec(product.props.spec)
    first, *others = op.props.start
    is_one = op.type.shape == (1, *product.type.shape[1:]) and set(op.props.step) == {1}
    is_own = whole.has_one_use() and source.has_one_use() and out[0] not in left
    if is_one and is_own and dx.is_symbol(first) and set(others) <= {0}:
        a, b = map(graph.wrap, product.operands)
        b = b.narrow(right.index(out[0]), first, 1, proved=True)
        y = graph.emit(cinn.Contract, a, b, **product.attrs)
        replace(op, [graph.value(y.cast(op.type.dtype))])


@dataclass(frozen=True)
class SelectExpertsPass(ModulePass):
    """Where only one matrix's share of a product is read, multiplies by that matrix alone."""

    name = "cinn-select-experts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for x in ops_of(op, cinn.Slice):
            _select(x)
        remove_unused(op)
