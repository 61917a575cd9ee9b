"""Finds the keys that an attention's mask leaves visible, so that a schedule can skip the others.

The range of each row is computed from the mask's values, once for all layers that share it. So it
serves causal, sliding and padding masks alike, whether they are inputs or built from positions.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from ...dialects import cinn
from ...dialects.cinn import Role
from ...dialects.graph import Graph, Tensor
from ...dialects.scalar import Opcode
from ...dialects.sym import type_of
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim, Shape
from ..precision.views import Compact
from ..rewriting import blocks_of, checked_functions, remove_dead

HIDDEN = -1e30
"""A bias up to this hides a key. A model's `-10000` might be outweighed by a large score."""
MAX_REPEATED = 32
"""How many ops of a mask are computed again by each of its readers, in place of being stored."""


class _Mask(NamedTuple):
    """A bias that is added to the scores, or a condition that keeps them where it is `keeps`."""

    value: SSAValue
    keeps: bool | None = None
    hides: bool = True
    """False if later ops may bring back what it masks. It can still take a row's last key."""


def _is_hidden(value: SSAValue) -> bool:
    number = value.owner.attrs["value"] if isinstance(value.owner, cinn.Fill) else None
    return isinstance(number, float) and number <= HIDDEN


def _comes_from_product(value: SSAValue) -> bool:
    """Whether elementwise ops alone lead from a product to `value`."""
    stack, seen = [value.owner], set()
    while stack and len(seen) < MAX_REPEATED:
        if isinstance(op := stack.pop(), cinn.Contract):
            return True
        if isinstance(op, cinn.Elementwise) and op not in seen:
            seen.add(op)
            stack += [x.owner for x in reversed(op.operands)]
    return False


def _masks(scores: SSAValue) -> Iterator[_Mask]:
    """All between the product and `scores`, last first. Only the last few are sure to hide."""
    hides = True
    while isinstance(op := scores.owner, cinn.Elementwise) and _comes_from_product(scores):
        scores = next(
            filter(_comes_from_product, op.operands[isinstance(op, cinn.Select) :]), scores
        )
        others = [x for x in op.operands if not _comes_from_product(x)]
        if op.opcode is Opcode.ADD and others:
            yield _Mask(others[0], hides=hides)
        elif isinstance(op, cinn.Select) and len(others) == 2:
            hides = hides and _is_hidden(others[1])
            yield _Mask(op.operands[0], keeps=scores is op.operands[1], hides=hides)
        else:
            hides = False
        if scores.owner is op:
            return


def _copy(graph: Graph, value: SSAValue, copies: dict[SSAValue, Tensor]) -> Tensor:
    """`value` with its own copy of the cheap ops behind it, which then fuse into its reader."""
    op = value.owner
    is_cheap = isinstance(op, cinn.Elementwise) or (
        isinstance(op, cinn.Primitive) and op.role in (Role.VIEW, Role.SOURCE)
    )
    if value not in copies:
        if isinstance(op, cinn.Primitive) and is_cheap and len(copies) < MAX_REPEATED:
            copies[value] = graph.wrap(value)
            operands = [_copy(graph, x, copies) for x in op.operands]
            copies[value] = graph.emit(type(op), *operands, proved=True, **op.attrs)
        else:
            copies[value] = graph.wrap(value)
    return copies[value]


def _visible(graph: Graph, masks: Iterable[_Mask]) -> Tensor:
    """Where all of `masks` keep a score. It has a size of 1 along the axes that none varies on."""
    found = []
    for mask in masks:
        values, blocks = Compact.of(graph, mask.value)
        x = _copy(graph, graph.value(values) if set(blocks) <= {1} else mask.value, {})
        found.append(~(x <= HIDDEN) if mask.keeps is None else x if mask.keeps else ~x)
    return functools.reduce(operator.and_, found)


def _key_range(graph: Graph, masks: tuple[_Mask, ...], count: Dim) -> list[Tensor]:
    """For each row, the first visible key and the one past the last. With none, all of them."""
    hiding, keys, reaches = [x for x in masks if x.hides], graph.fill([], count, DType.i32), []
    if not hiding or _visible(graph, hiding).shape[-1] != count:
        return []
    for from_end in (True, False):
        visible = _visible(graph, hiding)
        position = graph.iota(visible.shape, visible.rank - 1, DType.i32)
        reach = graph.where(visible, keys - position if from_end else position + 1, 0)
        reaches.append(reach.reduce("max", -1, keepdim=True))
    if len(hiding) < len(masks):
        sees = _visible(graph, masks).reduce("max", -1, keepdim=True)
        reaches = [graph.where(sees, x, 0) for x in reaches]
    from_end, from_start = (graph.where(x > 0, x, keys) for x in reaches)
    return [keys - from_end, from_start]


def _for_rows(bound: Tensor, rows: Shape) -> Tensor:
    shape = [1 if size == 1 else whole for size, whole in zip(bound.shape, rows)]
    return bound.squeeze(-1).broadcast(shape)


def _mark(block: Block) -> None:
    ranges: dict[tuple[tuple[_Mask, ...], Shape], list[SSAValue]] = {}
    for op in [x for x in block.ops if isinstance(x, cinn.REDUCTIONS["max"])]:
        (scores,), found = op.operands, type_of(op.operands[0])
        is_softmax = op.attrs["axes"] == (found.rank - 1,) and found.dtype.working is DType.f32
        uses = list(scores.uses)
        if not is_softmax or len(uses) != 2 or not _comes_from_product(scores):
            continue
        if found.dtype is DType.f16 or not (masks := tuple(_masks(scores))):
            continue
        assert isinstance(scores.owner, cinn.Primitive) and scores.owner.next_op is not None
        graph = Graph.before_op(scores.owner.next_op)
        if (key := (masks, found.shape)) not in ranges:
            bounds = _key_range(graph, masks, found.shape[-1])
            ranges[key] = [graph.value(_for_rows(x, found.shape[:-1])) for x in bounds]
        if ranges[key]:
            first, stop = map(graph.wrap, ranges[key])
            marked = graph.value(graph.emit(cinn.KeyRange, graph.wrap(scores), first, stop))
            for use in uses:
                use.operation.operands[use.index] = marked


@dataclass(frozen=True)
class KeyRangesPass(ModulePass):
    """Gives the masked scores of each attention the range of keys that each row can see."""

    name = "cinn-key-ranges"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in blocks_of(op):
            _mark(block)
        for function in checked_functions(op):
            remove_dead(function.body.block)
