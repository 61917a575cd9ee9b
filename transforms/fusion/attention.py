"""Raises an attention, however a model spelt it. No later pass has to find it again."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects import cinn
from ...dialects.cinn.attention import is_by_rows, softmax_weights
from ...dialects.cinn.reduction import parse_spec
from ...dialects.cinn.repeats import is_input
from ...dialects.graph import Graph
from ...dialects.scalar.structured import RowGuard
from ...dialects.sym import type_of
from ...runtime.dtypes import DType
from ..precision.views import Compact, Views
from ..rewriting import ops_of, remove_unused, replace

MAX_SCORE_OPS = 32
MAX_PACKED = 1 << 16
"""An input matrix of fixed size with more elements than this counts as a weight."""


def product_behind(scores: SSAValue) -> cinn.Contract | None:
    """The product from which elementwise ops alone lead to `scores`."""
    stack, seen = [scores.owner], set()
    while stack and len(seen) < MAX_SCORE_OPS:
        if isinstance(op := stack.pop(), cinn.Contract):
            return op
        if isinstance(op, cinn.Elementwise | cinn.KeyRange) and op not in seen:
            seen.add(op)
            stack += [x.owner for x in reversed(op.operands)]
    return None


def is_weight(x: SSAValue) -> bool:
    """A parameter, or an input that is a large matrix of fixed size. No task should pack those."""
    found = type_of(x)
    is_large = found.rank == 2 and isinstance(found.size, int) and found.size > MAX_PACKED
    return isinstance(x.owner, cinn.Parameter) or (is_large and is_input(x))


def multiplies_rows(op: cinn.Contract) -> bool:
    return is_by_rows(*parse_spec(op.props.spec))


def _operands(x: SSAValue | None, name: str) -> list[Any]:
    """Those of the op `cinn_op.<name>` that gives `x`. If another op does, they are `None`."""
    op = x and x.owner
    is_it = isinstance(op, cinn.Primitive) and op.name == f"cinn_op.{name}"
    return list(op.operands) if isinstance(op, Operation) and is_it else [None] * 3


def _is_number(x: SSAValue | None, number: float) -> bool:
    return x is not None and isinstance(x.owner, cinn.Fill) and x.owner.props.value == number


def _uncast(x: SSAValue) -> SSAValue:
    while isinstance(op := x.owner, cinn.Cast) and type_of(op.operands[0]).dtype.is_float:
        x = op.operands[0]
    return x


def _per_row(x: SSAValue | None) -> SSAValue | None:
    """`x` without the views that only repeat one number along each row."""
    while x is not None and isinstance(op := x.owner, cinn.Reshape | cinn.Broadcast):
        shape, source = op.type.shape, type_of(op.operands[0])
        if isinstance(op, cinn.Broadcast):
            spread = {axis: n for axis, n in zip(op.props.axes, source.shape) if n != 1}
            if list(spread.items()) != [x for x in enumerate(shape[:-1]) if x[1] != 1]:
                break
        x = op.operands[0]
    return x


def _is_total(total: SSAValue | None, kind: str, x: SSAValue) -> bool:
    op = (total := _per_row(total)) and total.owner
    is_kind = isinstance(op, cinn.Reduce) and op.kind == kind and op.operands[0] is x
    return isinstance(op, cinn.Reduce) and is_kind and op.props.axes == (type_of(x).rank - 1,)


class _Softmax(NamedTuple):
    scores: SSAValue
    top: SSAValue | None
    sink: SSAValue | None


def _softmax(weights: SSAValue) -> _Softmax | None:
    """`exp(scores - top) / total`. A sink goes into both `top` and `total`."""
    powers, total, *_ = _operands(weights, "divide")
    if powers is None:
        powers, share, *_ = _operands(weights, "multiply")
        one, total, *_ = _operands(_per_row(share), "divide")
        total = total if _is_number(one, 1) else None
    scores, top, *_ = _operands(_operands(powers, "exp")[0], "subtract")
    if scores is None or type_of(scores).dtype is not DType.f32:
        return None
    highest, sink, *_ = _operands(top := _per_row(top), "maximum")
    if sink is not None:
        total, more, *_ = _operands(_per_row(total), "add")
        same_sink, same_top, *_ = _operands(_operands(more, "exp")[0], "subtract")
        if same_sink is not sink or _per_row(same_top) is not top:
            return None
    fits = _is_total(highest or top, "max", scores) and _is_total(total, "sum", powers)
    is_private = len(list(powers.uses)) == len(list(scores.uses)) == 2
    return _Softmax(scores, top, sink) if fits and is_private else None


def _raise(op: cinn.Contract) -> None:
    weights, values = op.operands
    condition, zero, guarded = _operands(_uncast(weights), "select")
    inner = guarded if _is_number(zero, 0) else weights
    found = _softmax(_uncast(inner))
    first = found and product_behind(found.scores)
    if not found or not first or not multiplies_rows(first) or not weights.has_one_use():
        return
    if any(is_weight(Views.behind(x.operands[1]).source) for x in (first, op)):
        return
    graph, rows = Graph.before_op(op), type_of(weights).shape[:-1]
    top, lowest, *_ = _operands(_per_row(condition), "equal")
    guard, is_hidden = RowGuard.NONE, None
    if _operands(condition, "not_equal") == [inner, inner]:
        guard = RowGuard.NAN
    elif _per_row(top) is found.top and _is_number(lowest, -math.inf):
        guard = RowGuard.EMPTY
    elif condition is not None:
        is_hidden, blocks = Compact.of(graph, condition)
        if is_hidden.shape[-1] != 1 or not set(blocks) <= {1}:
            return
    sinks = [graph.wrap(found.sink).viewed_as(rows)] if found.sink else []
    operands = graph.wrap(found.scores), graph.wrap(values), *sinks
    y = graph.emit(cinn.SoftmaxContract, *operands, spec=op.props.spec, guard=guard)
    if is_hidden is not None:
        y = graph.where(is_hidden, 0, y)
    replace(op, [graph.value(y.cast(op.type.dtype))])


@dataclass(frozen=True)
class RaiseAttentionPass(ModulePass):
    """Makes a softmax between two products of activations into a `cinn_op.softmax_contract`."""

    name = "cinn-raise-attention"

    def wants(self, op: cinn.Contract) -> bool:
        return True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for x in ops_of(op, cinn.Contract):
            if x.type.dtype.working is DType.f32 and multiplies_rows(x) and self.wants(x):
                _raise(x)
        remove_unused(op)


def expand_attention(module: ModuleOp) -> None:
    """The inverse of the pass, for what has only the plain primitives."""
    for op in ops_of(module, cinn.SoftmaxContract):
        graph = Graph.before_op(op)
        scores, values, *sink = map(graph.wrap, op.operands)
        weights = softmax_weights(scores, sink[0].unsqueeze(-1) if sink else None, op.props.guard)
        replace(op, [graph.value(graph.contract(op.props.spec, weights, values.widened()))])
