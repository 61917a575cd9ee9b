"""Lowers reductions: with an accumulator in each lane, or with lanes along the reduction itself."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from xdsl.ir import SSAValue

from ...dialects import scalar
from ...dialects.loop_types import lanes_of
from ...dialects.scalar import (
    Axes,
    Buffer,
    Choose,
    Opcode,
    Reduce,
    ReduceKind,
    Scalar,
    StoreThrough,
)
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from .operations import operate
from .ranges import Step, run_range, run_vectors, vector_ranges
from .scopes import Scope, Values
from .sizes import Sizes

UNROLLED_NODES = 40
"""A reduction this short, such as over a window of 3 x 3, needs no loop."""


class Reductions:
    """`value` lowers an expression, to the given number of lanes if it is a scalar.

    `accumulate` combines a running total with an expression.
    """

    def __init__(
        self,
        sizes: Sizes,
        value: Callable[[Scalar, int], SSAValue],
        accumulate: Callable[[Opcode, SSAValue, Scalar], SSAValue],
        native_lanes: int,
    ) -> None:
        self.sizes, self.scopes, self.code = sizes, sizes.scopes, sizes.code
        self.value, self.accumulate, self.native_lanes = value, accumulate, native_lanes

    def prepare(self, roots: Sequence[Scalar], written: frozenset[Buffer] = frozenset()) -> None:
        """Computes in one loop the reductions of `roots` that run over the same axes."""
        scopes = self.scopes
        groups: dict[tuple[Scope, Any], list[Reduce]] = {}
        for node in _unconditional_reductions(roots):
            if not node.buffers & written and not scopes.find(node, node.axes, node.buffers):
                shape = node.loops, node.lanes, scopes.width(node.axes)
                groups.setdefault((scopes.home(node.axes, node.buffers), shape), []).append(node)
        for (home, _), nodes in groups.items():
            nested = set(scalar.walk(*(x.body for x in nodes))) if len(nodes) > 1 else ()
            if len(nodes := [x for x in nodes if x not in nested]) > 1:
                before = scopes.move_to(home)
                home.values.update(zip(nodes, self.reduce(nodes)))
                scopes.move_to(before)

    def reduce(self, nodes: Sequence[Reduce]) -> Values:
        """The values of reductions that have the same loops and lanes."""
        first, inside = nodes[0], scalar.walk(*nodes)
        writes = frozenset(x.buffer for x in inside if isinstance(x, StoreThrough))
        width = self.scopes.width(first.axes)
        if not width and first.lanes > 1:
            return self._along_lanes(nodes, writes)
        copies = max(UNROLLED_NODES // len(inside), first.lanes) if width else 0
        step = partial(self._accumulate, nodes)
        return self._nest(first.loops, self._identities(nodes, width), step, writes, copies)

    def _identities(self, nodes: Sequence[Reduce], width: int) -> Values:
        return [self.value(scalar.identity(x.kind, x.dtype), width) for x in nodes]

    def _along_lanes(self, nodes: Sequence[Reduce], writes: frozenset[Buffer]) -> Values:
        """The last loop runs in vectors. Its body and its tail each have their own accumulators."""
        *outer, (axis, extent) = nodes[0].loops
        parts = vector_ranges(0, extent, nodes[0].lanes, self.native_lanes)
        count, step = len(nodes), partial(self._accumulate, nodes, masked=True)

        def row(totals: Values) -> Values:
            results: list[SSAValue] = []
            for n, part in enumerate(parts):
                own = totals[n * count : (n + 1) * count]
                results += run_vectors(self.sizes, axis, part, step, carried=own, writes=writes)
            return results

        starts = [x for part in parts for x in self._identities(nodes, part.lanes)]
        if not starts:
            return self._identities(nodes, 0)
        totals = self._nest(tuple(outer), starts, row, writes)
        return [self._across_lanes(node, totals[n::count]) for n, node in enumerate(nodes)]

    def _accumulate(self, nodes: Sequence[Reduce], totals: Values, masked: bool = False) -> Values:
        self.prepare([node.body for node in nodes])
        code, lanes, results = self.code, self.scopes.current.lanes, []
        mask = lanes.mask if masked and lanes else None
        for node, total in zip(nodes, totals):
            new = self.accumulate(scalar.COMBINERS[node.kind], total, node.body)
            results.append(code.select(mask, new, total) if mask else new)
        return results

    def _nest(
        self, loops: Axes, totals: Values, step: Step, writes: frozenset[Buffer], copies: int = 0
    ) -> Values:
        """The last loops are unrolled, as far as that makes at most `copies` of `step`."""
        if not loops:
            return step(totals)
        (axis, extent), count = loops[0], dx.product(n for _, n in loops)
        inner = partial(self._nest, loops[1:], step=step, writes=writes, copies=copies)
        if not (isinstance(count, int) and isinstance(extent, int) and 0 < count <= copies):
            return run_range(self.sizes, axis, 0, extent, inner, carried=totals, writes=writes)
        for position in range(extent):
            totals = run_range(self.sizes, axis, position, 1, inner, carried=totals, writes=writes)
        return totals

    def _across_lanes(self, node: Reduce, totals: Values) -> SSAValue:
        """A horizontal reduction of all lanes of `totals`, the widest of which is first."""
        code, (x, *rest) = self.code, totals
        combine = partial(operate, code, scalar.COMBINERS[node.kind], node.dtype)
        if node.dtype is DType.bool and node.kind is ReduceKind.MAX:
            return functools.reduce(combine, map(code.any, totals))
        while True:
            if rest and lanes_of(rest[0]) == lanes_of(x):
                x = combine(x, rest.pop())
            if (half := lanes_of(x) // 2) == 1:
                return combine(code.extract(x, 0), code.extract(x, 1))
            x = combine(*[code.shuffle(x, x, range(n, n + half)) for n in (0, half)])


def _unconditional_reductions(roots: Sequence[Scalar]) -> Iterator[Reduce]:
    """The outermost reductions over memory that are computed whenever `roots` are."""
    stack, seen = list(reversed(roots)), set()
    while stack:
        node = stack.pop()
        is_conditional = isinstance(node, Choose) or node.opcode is Opcode.LAZY_SELECT
        if node in seen or not node.buffers or is_conditional:
            continue
        seen.add(node)
        if isinstance(node, Reduce):
            yield node
        else:
            stack += reversed(node.args)
