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
from ...dialects.graph import Graph, Tensor
from ...dialects.scalar import Opcode
from ...dialects.sym import type_of
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim, Shape
from ..precision.views import Compact
from ..rewriting import blocks_of, remove_unused
from .attention import product_behind

HIDDEN = -1e30
"""A bias up to this hides a key. A model's `-10000` might be outweighed by a large score."""


class _Mask(NamedTuple):
    """A bias that is added to the scores, or a condition that keeps them where it is `keeps`."""

    value: SSAValue
    keeps: bool | None = None
    hides: bool = True
    """False if later ops may bring back what it masks. It can still take a row's last key."""


def _is_hidden(value: SSAValue) -> bool:
    number = value.owner.props.value if isinstance(value.owner, cinn.Fill) else None
    return isinstance(number, float) and number <= HIDDEN


def _comes_from_product(value: SSAValue) -> bool:
    return product_behind(value) is not None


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


def _visible(graph: Graph, masks: Iterable[_Mask]) -> Tensor:
    """Where all of `masks` keep a score. It has a size of 1 along the axes that none varies on."""
    found = []
    for mask in masks:
        values, blocks = Compact.of(graph, mask.value)
        x = graph.recomputed(values if set(blocks) <= {1} else graph.wrap(mask.value))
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
    for op in [x for x in block.ops if isinstance(x, cinn.SoftmaxContract)]:
        scores, graph = op.operands[0], Graph.before_op(op)
        if not (masks := tuple(_masks(scores))):
            continue
        shape = type_of(scores).shape
        if (masks, shape) not in ranges:
            bounds = _key_range(graph, masks, shape[-1])
            ranges[masks, shape] = [graph.value(_for_rows(x, shape[:-1])) for x in bounds]
        if bounds := list(map(graph.wrap, ranges[masks, shape])):
            op.operands[0] = graph.value(graph.emit(cinn.KeyRange, graph.wrap(scores), *bounds))


@dataclass(frozen=True)
class KeyRangesPass(ModulePass):
    """Gives the masked scores of each attention the range of keys that each row can see."""

    name = "cinn-key-ranges"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in blocks_of(op):
            _mark(block)
        remove_unused(op)
