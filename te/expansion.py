"""Writes a tensor expression in primitives, which are fused and scheduled like any others.

Each node becomes a tensor over the axes that it depends on. Light work on indices alone, such as
a mask, takes its user's axes instead, so that it is repeated and never stored.
"""

from __future__ import annotations

import string
from collections.abc import Iterable, Mapping, Sequence

from ..dialects import cinn, scalar
from ..dialects.graph import Graph
from ..dialects.graph.tensor import Tensor as Value
from ..dialects.scalar import Opcode, ReduceKind
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr, Shape
from . import bounds, expr, views
from .expr import Axis, Const, Expr, Index, Read, Reduce
from .tensor import Computed, Tensor

_LIGHT = {
    Opcode.CAST, Opcode.SELECT, Opcode.ADD, Opcode.SUBTRACT, Opcode.MULTIPLY, Opcode.AND, Opcode.OR,
    Opcode.NOT, Opcode.XOR, Opcode.NEGATE, Opcode.ABS, Opcode.MINIMUM, Opcode.MAXIMUM,
    *scalar.COMPARISONS,
}  # fmt: skip


class Expansion:
    """`values` holds the graph's tensors for those that `tensor` reads, and `sizes` their sizes."""

    def __init__(
        self,
        graph: Graph,
        tensor: Computed,
        values: Mapping[Tensor, Value],
        sizes: Mapping[DimExpr, Dim],
    ) -> None:
        self._graph, self._tensor, self._values, self._sizes = graph, tensor, values, sizes
        self._done: dict[Expr, Value] = {}
        self._light: set[Expr] = set()
        self._repeated: dict[Shape, dict[Expr, Value]] = {}

    def result(self) -> Value:
        tensor, holds = self._tensor, bounds.lookups_hold(self._tensor.body)
        for x in (x for root in (tensor.body, holds) if root is not None for x in expr.walk(root)):
            is_leaf = isinstance(x, Const | Index)
            if is_leaf or (x.opcode in _LIGHT and self._light.issuperset(x.args)):
                self._light.add(x)
        if holds is not None:
            self._graph.check(self._over(holds, tensor.axes), "an index from data is out of range")
        return self._over(tensor.body, tensor.axes).cast(tensor.type)

    def _ordered(self, axes: Iterable[Axis]) -> list[Axis]:
        return sorted(set(axes), key=lambda axis: (axis.reduces, axis.number))

    def _shape(self, axes: Sequence[Axis]) -> list[Dim]:
        return [dx.substitute(axis.extent, self._sizes) for axis in axes]

    def _over(self, x: Expr, axes: Sequence[Axis]) -> Value:
        """`x` at each value of `axes`, among which its own stand in order."""
        if x in self._light:
            done = self._repeated.setdefault(tuple(axis.symbol for axis in axes), {})
            for node in expr.walk(x) if x not in done else ():
                if node not in done:
                    done[node] = self._node(node, list(axes))
            return done[x]
        for node in expr.walk(x) if x not in self._done else ():
            if node not in self._done and node not in self._light:
                self._done[node] = self._node(node, self._ordered(node.axes.values()))
        positions = [n for n, axis in enumerate(axes) if axis.symbol in x.axes]
        return self._done[x].broadcast(self._shape(axes), positions)

    def _node(self, x: Expr, axes: list[Axis]) -> Value:
        graph = self._graph
        match x:
            case Const():
                return graph.fill(self._shape(axes), x.value, x.type)
            case Index() if not x.axes:
                return graph.fill(self._shape(axes), dx.substitute(x.value, self._sizes), x.type)
            case Index():
                (at,), sizes = self._formulas([x.value], axes)
                return graph.emit(views.Index, at=at, sizes=sizes, shape=self._shape(axes))
            case Read():
                return self._lookup(x, axes) if x.is_lookup else self._read(x, axes)
            case Reduce():
                return self._reduce(x, axes)
            case _ if x.opcode is Opcode.CAST:
                return self._over(x.args[0], axes).cast(x.type)
            case _:
                kind = cinn.Select if x.opcode is Opcode.SELECT else cinn.ELEMENTWISE[str(x.opcode)]
                return graph.emit(kind, *(self._over(arg, axes) for arg in x.args))

    def _formulas(self, dims: Sequence[Dim], axes: list[Axis]) -> tuple[list[str], list[Dim]]:
        texts, sizes = views.formulas(dims, [axis.symbol for axis in axes])
        return texts, [dx.substitute(size, self._sizes) for size in sizes]

    def _followed(self, x: Read, axes: list[Axis]) -> list[int | None]:
        """For each index of the read `x`: the axis that it is, if that spans the tensor's."""
        whole: dict[tuple[Dim, Dim], int] = {
            (axis.symbol, axis.extent): n for n, axis in enumerate(axes)
        }
        pairs = zip(x.args, x.tensor.shape)
        return [
            whole.get((at.value, size)) if isinstance(at, Index) else None for at, size in pairs
        ]

    def _read(self, x: Read, axes: list[Axis]) -> Value:
        source, followed = self._values[x.tensor], self._followed(x, axes)
        if len(followed) == len(axes) and set(followed) == set(range(len(axes))):
            return source.transpose([followed.index(n) for n in range(len(axes))])
        at, sizes = self._formulas(x.index, axes)
        kind = views.PaddedView if self._tensor.bounds.guards.get(x) else views.View
        shape = self._shape(axes)
        return self._graph.emit(kind, source, at=at, sizes=sizes, shape=shape, proved=True)

    def _lookup(self, x: Read, axes: list[Axis]) -> Value:
        pairs = zip(x.args, self._followed(x, axes))
        picks = [self._over(at, axes) if n is None else n for at, n in pairs]
        return self._graph.gather(self._values[x.tensor], picks)

    def _reduce(self, x: Reduce, axes: list[Axis]) -> Value:
        kind, summed, body = x.kind, x.loops, x.body
        every = self._ordered([*axes, *summed])
        if kind is ReduceKind.SUM and body.opcode is Opcode.MULTIPLY:
            a, b = (set(y.axes.values()) for y in body.args)
            if a != b and a & b >= set(summed):
                labels = dict(zip(every, string.ascii_letters))
                sides = self._ordered(a), self._ordered(b), axes
                spec = "{},{}->{}".format(*("".join(labels[y] for y in side) for side in sides))
                return self._graph.contract(spec, *map(self._over, body.args, sides))
        positions = [n for n, axis in enumerate(every) if axis.symbol not in x.axes]
        return self._over(body, every).reduce(kind, positions)
