"""Gather, scatter and sort."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import scalar
from ...dialects.graph import Tensor
from ...dialects.pd.sorting import from_rows, order_of
from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim
from ..mlir.reader import option
from .elementwise import is_total, total_order
from .movement import as_index
from .reader import StableHloReader, dimension_numbers, formula, reads, short_name
from .reductions import combiner_of, promoted


class _Layout(NamedTuple):
    """The dimension numbers of a gather. The slices are the result, or a scatter's updates."""

    window: list[int]
    """The axes of the slices that run along the indexed tensor."""
    collapsed: list[int]
    batching: list[int]
    index_batching: list[int]
    indexed: list[int]
    vector: list[int]

    @staticmethod
    def of(op: Operation, name: str, *fields: str) -> _Layout:
        return _Layout(*map(dimension_numbers(op, name), (*fields, "index_vector_dim")))

    def spanned(self, x: Tensor) -> dict[int, int]:
        """For each axis of `x` that the slices run along, their own axis."""
        axes = [n for n in range(x.rank) if n not in self.collapsed + self.batching]
        return dict(zip(axes, self.window, strict=True))

    def vectors(self, indices: Tensor) -> Tensor:
        """The indices, with the axis that lists a position last."""
        (axis,) = self.vector or [0]
        return indices.unsqueeze(-1) if axis == indices.rank else indices.move_axis(axis, -1)

    def picks(
        self, x: Tensor, indices: Tensor, shape: Sequence[Dim]
    ) -> tuple[list[Tensor | int], list[Tensor]]:
        """The clamped positions for slices of `shape`, and for each start whether it was inside."""
        graph, spanned, vectors = x.graph, self.spanned(x), self.vectors(indices)
        batch, (vector,) = (
            [n for n in range(len(shape)) if n not in self.window],
            self.vector or [0],
        )
        shared = {a: batch[b - (b > vector)] for a, b in zip(self.batching, self.index_batching)}
        picks, inside = [], []
        for axis, size in enumerate(x.shape):
            if axis in self.indexed:
                start = as_index(vectors.pick(-1, self.indexed.index(axis)))
                clamped = start.clip(0, size - (shape[spanned[axis]] if axis in spanned else 1))
                inside.append(clamped.eq(start).broadcast(shape, batch))
                at = clamped.broadcast(shape, batch)
                picks.append(at + graph.iota(shape, spanned[axis]) if axis in spanned else at)
            else:
                picks.append((shared | spanned).get(axis, graph.fill(shape, 0, DType.i64)))
        if not any(isinstance(at, Tensor) for at in picks):
            raise UnsupportedError("at least one axis must be indexed")
        return picks, inside


@reads("gather", "dynamic_gather")
def gather(r: StableHloReader, op: Operation, x: Tensor, indices: Tensor, *given: Tensor) -> Tensor:
    layout = _Layout.of(
        op, "dimension_numbers", "offset_dims", "collapsed_slice_dims", "operand_batching_dims",
        "start_indices_batching_dims", "start_index_map",
    )  # fmt: skip
    sizes = given[0].dims() if given else option(op, "slice_sizes")
    shape = list(layout.vectors(indices).shape[:-1])
    for axis, own in layout.spanned(x).items():
        shape.insert(own, sizes[axis])
    return r.graph.gather(x, layout.picks(x, indices, shape)[0])


@reads("scatter")
def scatter(r: StableHloReader, op: Operation, *xs: Tensor) -> Tensor:
    """Updates that are out of range are dropped."""
    body = op.regions[0].block
    assert body.last_op is not None
    if len(xs) != 3:
        raise UnsupportedError("a scatter into several tensors is not supported")
    graph, indices, (x, updates) = r.graph, xs[1], promoted(body, xs[::2])
    kind = "set" if body.last_op.operands[0] is body.args[1] else combiner_of(body)
    if kind is None:
        raise UnsupportedError(
            "a scatter must set, add, multiply, or keep the larger or the smaller"
        )
    layout = _Layout.of(
        op, "scatter_dimension_numbers", "update_window_dims", "inserted_window_dims",
        "input_batching_dims", "scatter_indices_batching_dims", "scatter_dims_to_operand_dims",
    )  # fmt: skip
    picks, inside = layout.picks(x, indices, updates.shape)
    valid = functools.reduce(operator.and_, inside, graph.fill([], True, DType.bool))
    if kind != "set":
        nothing = scalar.identity(kind, x.dtype).value
        return graph.scatter(x, picks, graph.where(valid, updates, nothing), kind)
    axis = next(n for n, at in enumerate(picks) if isinstance(at, Tensor))
    picks[axis] = graph.where(valid, picks[axis], x.shape[axis])
    return graph.scatter(x.pad_axis(axis, 0, 1), picks, updates).narrow(axis, 0, x.shape[axis])


def _comparisons(value: SSAValue, body: Block) -> list[Operation]:
    """Those of a comparator, from the most significant key on: `a < b or (a == b and ...)`."""
    names = [str(n // 2) for n in range(len(body.args))]
    sides = [f"{n // 2}{'lr'[n % 2]}" for n in range(len(body.args))]
    op = value.owner
    if isinstance(op, Operation) and short_name(op) in ("LT", "GT"):
        left, right = (formula(x, names) for x in op.operands)
        first = [f"{n // 2}{'l?'[n % 2]}" for n in range(len(body.args))]
        is_mirrored = left == right and formula(op.operands[0], first) == formula(
            op.operands[0], sides
        )
        if is_mirrored and formula(op.operands[0], sides) != formula(op.operands[1], sides):
            return [op]
    elif isinstance(op, Operation) and short_name(op) == "or":
        (first,), tie = _comparisons(op.operands[0], body), op.operands[1].owner
        equal = f"EQ({','.join(formula(x, sides) for x in first.operands)})"
        if isinstance(tie, Operation) and formula(tie.results[0], sides).startswith(
            f"and({equal},"
        ):
            return [first, *_comparisons(tie.operands[1], body)]
    raise UnsupportedError("a comparator must order its operands by one or more keys")


@reads("sort")
def sort(r: StableHloReader, op: Operation, *xs: Tensor) -> list[Tensor]:
    """Stable sorts, from the least significant key on."""
    axis, body = option(op, "dimension", -1), op.regions[0].block
    assert body.last_op is not None
    rows = [x.move_axis(axis, -1) for x in xs]
    for comparison in reversed(_comparisons(body.last_op.operands[0], body)):
        r.apply(body, [x for x in rows for _ in range(2)])
        key = r.tensor(comparison.operands[0])
        key = total_order(key) if is_total(comparison) else key
        order = order_of(r.graph, key, descending=short_name(comparison) == "GT")
        rows = [from_rows(r.graph, x, order) for x in rows]
    return [x.move_axis(-1, axis) for x in rows]
