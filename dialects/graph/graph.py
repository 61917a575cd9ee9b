"""What decompositions are written in: functions of several tensors, over the primitives."""

from __future__ import annotations

import string
from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr, Shape
from .. import cinn
from ..cinn.reduction import parse_spec
from ..interfaces import Role
from ..sym import type_of
from .tensor import Like, Tensor
from .tracer import Tracer

MAX_JOINED = 12
"""Many tensors are joined so many at a time, since a kernel's cost grows faster than its parts."""
MAX_RECOMPUTED = 96


class Graph(Tracer):
    """Makes operands fit the primitives' strict rules, adding the requirements that this takes."""

    def fill(self, shape: Sequence[Dim], value: Dim | float, dtype: DType) -> Tensor:
        value = value if isinstance(value, DimExpr) else dtype.convert(value)
        return self.emit(cinn.Fill, value=value, shape=shape, dtype=dtype)

    def constant(
        self, values: Sequence[Any], dtype: DType, shape: Sequence[int] | None = None
    ) -> Tensor:
        """A tensor of numbers or sizes, given flat. It is a vector unless `shape` is given."""
        items = [x if isinstance(x, DimExpr) else dtype.convert(x) for x in values]
        kind = cinn.GenerateShape if any(isinstance(x, DimExpr) for x in items) else cinn.Constant
        return self.emit(
            kind, values=items, shape=[len(items)] if shape is None else shape, dtype=dtype
        )

    def iota(self, shape: Sequence[Dim], axis: int = 0, dtype: DType = DType.i64) -> Tensor:
        return self.emit(cinn.Iota, axis=axis, shape=shape, dtype=dtype)

    def sizes(self, dims: Sequence[Dim]) -> list[Dim]:
        """`dims`, which are about to be the shape of a tensor."""
        for dim in dims:
            self.require(dim, ">=", 0, "a size must not be negative")
        return [self.env.simplify(dim) for dim in dims]

    def recomputed(self, x: Tensor) -> Tensor:
        """`x` with a private copy of the elementwise ops behind it that work on matrices.

        Views move to the copy's operands, so all of it fuses into its reader and none is stored.
        """
        copies: dict[tuple[SSAValue, tuple[cinn.Primitive, ...]], Tensor] = {}

        def copy(value: SSAValue, views: tuple[cinn.Primitive, ...]) -> Tensor:
            op = value.owner
            if (value, views) in copies:
                return copies[value, views]
            if isinstance(op, cinn.Primitive) and op.role is Role.VIEW:
                return copy(op.operands[0], (op, *views))
            y, is_matrix = self.wrap(value), sum(n != 1 for n in type_of(value).shape) > 1
            if isinstance(op, cinn.Elementwise) and is_matrix and len(copies) < MAX_RECOMPUTED:
                y = self.emit(type(op), *(copy(z, views) for z in op.operands), **op.attrs)
            else:
                for view in views:
                    y = self.emit(type(view), y, proved=True, **view.attrs)
            return copies.setdefault((value, views), y)

        return x if x.value is None else copy(x.value, ())

    def check(self, holds: Tensor, reason: str) -> None:
        """Stops the run unless every element of `holds` is true."""
        verdict = holds.reduce("min")
        if verdict.data is None or not verdict.data.item():
            self.effect(cinn.Assert, verdict, message=f"{self.label}: {reason}")

    def broadcast_shape(self, *shapes: Sequence[Dim]) -> Shape:
        result: list[Dim] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, dim in enumerate(shape, len(result) - len(shape)):
                if dim != 1 and dim != result[axis]:
                    result[axis] = self._broadcast_dim(result[axis], dim, shapes)
        return tuple(result)

    def _broadcast_dim(self, a: Dim, b: Dim, shapes: Sequence[Sequence[Dim]]) -> Dim:
        if a == 1:
            return b
        for hole, other in ((a, b), (b, a)):
            if isinstance(hole, DimExpr) and hole in self.env.holes:
                self.env.holes[hole] = other
                return other
        listed = " and ".join(str(list(shape)) for shape in shapes)
        # Sizes that are 1 together, as `n` and `min(n, 512)` are, can only be equal.
        if dx.symbols(a) & dx.symbols(b) and dx.minimum(a, 2) == dx.minimum(b, 2):
            self.require(a, "==", b, f"the shapes {listed} must broadcast")
            return _plainest([a, b])
        for whole, cut in ((a, b), (b, a)):
            # Position tables are cut so. One size is 1 only if the other is, so neither stretches.
            limits = cut.args if isinstance(cut, DimExpr) and cut.kind == "min" else ()
            if whole in limits and all(x == whole or dx.bounds(x)[0] > 1 for x in limits):
                self.require(whole, "==", cut, f"the shapes {listed} must broadcast")
                return whole
        self.require(a, "broadcasts with", b, f"the shapes {listed} must broadcast")
        if self.env.resolve(a) == self.env.resolve(b) or self.env.prover.equal(a, b):
            return a if dx.is_symbol(a) and not isinstance(b, int) else _plainest([a, b])
        return self.shorten(self.env.simplify(dx.broadcast(a, b)))

    def align(self, *xs: Like, dtype: DType | None = None) -> list[Tensor]:
        """`xs`, broadcast to one shape."""
        tensors = [x for x in xs if isinstance(x, Tensor)]
        shape = self.broadcast_shape(*(x.shape for x in tensors))
        dtype = dtype or tensors[0].dtype
        return [
            self._stretch(x, shape) if isinstance(x, Tensor) else self.fill(shape, x, dtype)
            for x in xs
        ]

    def _stretch(self, x: Tensor, shape: Shape) -> Tensor:
        """Broadcasts `x` to a shape that it has been required to fit."""
        if x.shape == shape or x.data is not None:
            return x.broadcast(shape)
        axes = range(len(shape) - x.rank, len(shape))
        return self.emit(cinn.Broadcast, x, axes=axes, shape=shape, proved=True)

    def apply(self, kind: str, *xs: Like) -> Tensor:
        """The elementwise primitive `kind`, with broadcasting."""
        return self.emit(cinn.ELEMENTWISE[kind], *self.align(*xs))

    def where(self, condition: Tensor, a: Like, b: Like, dtype: DType | None = None) -> Tensor:
        """`dtype` is needed when neither choice is a tensor."""
        dtype = next((x.dtype for x in (a, b) if isinstance(x, Tensor)), dtype)
        condition, a, b = self.align(condition, a, b, dtype=dtype)
        if condition.data is not None and len(answers := set(condition.data.flat)) == 1:
            return a if answers.pop() else b
        return self.emit(cinn.Select, condition, a, b)

    def concat(self, xs: Sequence[Tensor], axis: int) -> Tensor:
        if not xs or len({x.rank for x in xs}) > 1:
            raise ShapeError(f"expected operands of one rank to join, found {list(xs)}")
        axis, reason = xs[0].axis(axis), f"joined tensors may differ along axis {axis} alone"
        shape = [_plainest(dims) for dims in zip(*(x.shape for x in xs), strict=True)]
        xs = [x.conform([*shape[:axis], x.shape[axis], *shape[axis + 1 :]], reason) for x in xs]
        xs = [x for x in xs if x.shape[axis] != 0] or xs[:1]
        while len(xs) > 2 * MAX_JOINED:
            xs = [self.concat(xs[n : n + MAX_JOINED], axis) for n in range(0, len(xs), MAX_JOINED)]
        return xs[0] if len(xs) == 1 else self.emit(cinn.Concat, *xs, axis=axis)

    def stack(self, xs: Sequence[Tensor], axis: int) -> Tensor:
        return self.concat([x.unsqueeze(axis) for x in xs], axis)

    def contract(self, spec: str, a: Tensor, b: Tensor, **attrs: Any) -> Tensor:
        """A sum of products, such as `"mk,kn->mn"`. Axes with one label must have one size."""
        left, right, _ = parse_spec(spec)
        if (len(left), len(right)) != (a.rank, b.rank):
            raise ShapeError(f"{a} and {b} do not have the ranks of {spec!r}")
        sizes: dict[str, Dim] = {}
        for label, dim in zip(left + right, a.shape + b.shape, strict=True):
            sizes[label] = _plainest([sizes.get(label, dim), dim])
        reason = f"contracted sizes of {a} and {b} must be equal"
        a, b = (
            x.conform([sizes[k] for k in labels], reason) for x, labels in ((a, left), (b, right))
        )
        return self.emit(cinn.Contract, a, b, spec=spec, **attrs)

    def matmul(self, a: Tensor, b: Tensor, **attrs: Any) -> Tensor:
        """NumPy's `a @ b`."""
        if not a.rank or not b.rank:
            raise ShapeError(f"a matrix product needs ranks of at least 1, unlike {a} and {b}")
        batch = self.broadcast_shape(a.shape[:-2], b.shape[:-2])
        names = string.ascii_uppercase[: len(batch)]
        sides = []
        for x, other, own in ((a, b, "mk"), (b, a, "kn")):
            # An axis of size 1 that the other side fills is dropped, so that rows can merge.
            leads = [
                [1] * (len(batch) - len(y.shape[:-2])) + list(y.shape[:-2]) for y in (x, other)
            ]
            kept = [
                n for n in range(len(batch)) if leads[0][n] != 1 or (x is a and leads[1][n] == 1)
            ]
            x = x.reshape([*(leads[0][n] for n in kept), *x.shape[-2:]])
            x = self._stretch(x, (*(batch[n] for n in kept), *x.shape[len(kept) :]))
            sides.append(
                (x, "".join(names[n] for n in kept) + (own if x.rank > len(kept) + 1 else "k"))
            )
        out = names + "m" * (a.rank > 1) + "n" * (b.rank > 1)
        return self.contract(
            f"{sides[0][1]},{sides[1][1]}->{out}", sides[0][0], sides[1][0], **attrs
        )

    def position(self, index: Tensor, size: Dim, wrap: bool = True) -> Tensor:
        """`index` as i64, checked to lie on an axis of `size`. Negative values may `wrap`."""
        if not index.dtype.is_integer:
            raise ShapeError(f"indices must be integers, not {index.dtype}")
        index = index.cast(DType.i64)
        is_inside = (index >= (-size if wrap else 0)) & (index < size)
        self.check(is_inside, f"an index is out of range for size {size}")
        return self.where(index < 0, index + size, index) if wrap else index

    def gather(self, x: Tensor, picks: Sequence[Tensor | int], proved: bool = False) -> Tensor:
        """For each axis of `x`, a tensor of checked positions, or the result axis that it follows.

        The positions broadcast together, to the shape of the result.
        """
        indices = self.align(*(pick for pick in picks if isinstance(pick, Tensor)))
        follow = [None if isinstance(pick, Tensor) else pick for pick in picks]
        return self.emit(cinn.Gather, x, *indices, follow=follow, proved=proved)

    def scatter(
        self,
        x: Tensor,
        picks: Sequence[Tensor | int],
        updates: Tensor,
        combine: str = "set",
        proved: bool = False,
    ) -> Tensor:
        """The inverse of `gather`. The positions broadcast to the shape of `updates`."""
        indices = [pick.broadcast(updates.shape) for pick in picks if isinstance(pick, Tensor)]
        follow = [None if isinstance(pick, Tensor) else pick for pick in picks]
        return self.emit(
            cinn.Scatter, x, updates, *indices, follow=follow, combine=combine, proved=proved
        )

    def take(self, x: Tensor, index: Tensor, axis: int, wrap: bool = True) -> Tensor:
        """NumPy's `take`: `axis` is replaced by the axes of `index`."""
        axis = x.axis(axis)
        shape = [*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]]
        if index.size == 1 and index.data is not None and isinstance(at := index.data.item(), int):
            return x.narrow(axis, at + x.shape[axis] if at < 0 and wrap else at, 1).reshape(shape)
        after = axis + index.rank
        places = self.position(index, x.shape[axis], wrap).broadcast(shape, range(axis, after))
        return self.gather(x, [*range(axis), places, *range(after, len(shape))], proved=True)


def _plainest(dims: Sequence[Dim]) -> Dim:
    """Of sizes that must be equal, the best spelling."""
    return min(dims, key=lambda dim: 0 if isinstance(dim, int) else len(str(dim)))
