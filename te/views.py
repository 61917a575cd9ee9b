"""The primitives that free index arithmetic needs.

A formula is text over `_0, _1...`, the result's axes, and `s0, s1...`, the attribute `sizes`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..dialects import scalar
from ..dialects.cinn import Primitive, Role, Slice
from ..dialects.cinn.primitive import per_axis
from ..dialects.graph import Tensor
from ..dialects.scalar import Operand, Scalar, at_least, below
from ..dialects.sym import TensorType
from ..errors import ShapeError
from ..runtime.dtypes import DType
from ..shape_infer import dim_expr as dx
from ..shape_infer.constraints import Requirement
from ..shape_infer.dim_expr import Dim, DimExpr, Shape
from ..shape_infer.parser import parse_dim
from ..shape_infer.spans import span

_parse = functools.lru_cache(maxsize=1024)(parse_dim)
_UFUNCS: Any = {"floordiv": np.floor_divide, "mod": np.mod, "min": np.minimum, "max": np.maximum}


def _axes(rank: int) -> list[DimExpr]:
    return [scalar.axis(str(n)) for n in range(rank)]


def formulas(dims: Sequence[Dim], axes: Sequence[DimExpr]) -> tuple[list[str], list[DimExpr]]:
    """The formulas for `dims` over `axes`, and the sizes that they name."""
    names = frozenset().union(*map(dx.symbols, dims)) - scalar.axes_in(axes)
    sizes = list(map(DimExpr.symbol, sorted(names)))
    values = {x: DimExpr.symbol(f"s{n}") for n, x in enumerate(sizes)}
    values |= zip(axes, _axes(len(axes)))
    return [str(dx.substitute(dim, values)) for dim in dims], sizes


def _solve(formula: str, index: Sequence[Dim], sizes: Shape) -> Dim:
    values = {DimExpr.symbol(f"s{n}"): x for n, x in enumerate(sizes)}
    values |= zip(_axes(len(index)), index)
    if dx.symbols(dim := _parse(formula)) - set(map(str, values)):
        raise ShapeError(f"the formula {formula!r} names an axis or a size that the op lacks")
    return dx.substitute(dim, values)


def _grid(formula: str, shape: Any, sizes: Shape) -> Any:
    """The formula's value at each index of `shape`."""
    axes = dict(zip(_axes(len(shape)), np.indices(shape, np.int64, sparse=True)))

    def value(dim: Dim) -> Any:
        if isinstance(dim, int) or dim in axes:
            return axes.get(dim, dim)  # pyright: ignore[reportArgumentType, reportCallIssue]
        if dim.args:
            return functools.reduce(_UFUNCS[dim.kind], map(value, dim.args))
        return sum(c * math.prod(map(value, atoms)) for atoms, c in dim.terms.items())

    return np.broadcast_to(value(_solve(formula, list(axes), sizes)), shape)


class Index(Primitive):
    """Each element is the formula `at` of its own index."""

    name = "te.index"
    role = Role.SOURCE
    implied = ("shape",)

    @staticmethod
    def infer(*, at: str, sizes: Shape, shape: Shape) -> TensorType:
        _solve(at, _axes(len(shape)), sizes)
        return TensorType.of(shape, DType.i64)

    @staticmethod
    def compute(index: Shape, *, at: str, sizes: Shape, shape: Shape) -> Scalar:
        return scalar.index_value(_solve(at, index, sizes))

    @staticmethod
    def reference(*, at: str, sizes: Shape, shape: Shape) -> Any:
        return _grid(at, shape, sizes)


class _Reindex(Primitive):
    implied = ("shape",)

    @staticmethod
    def infer(x: TensorType, *, at: tuple[str, ...], sizes: Shape, shape: Shape) -> TensorType:
        per_axis(x, at=at)
        for formula in at:
            _solve(formula, _axes(len(shape)), sizes)
        return TensorType.of(shape, x.dtype)

    @staticmethod
    def reference(x: Any, *, at: tuple[str, ...], sizes: Shape, shape: Any) -> Any:
        places, inside = [_grid(formula, shape, sizes) for formula in at], np.ones(shape, bool)
        for place, size in zip(places, x.shape):
            inside &= (place >= 0) & (place < size)
        result = np.zeros(shape, x.dtype)
        result[inside] = x[tuple(place[inside] for place in places)]
        return result

    @staticmethod
    def gradient(
        grad: Tensor, y: Tensor, x: Tensor, *, at: tuple[str, ...], sizes: Shape, shape: Shape
    ) -> list[Any]:
        """`x` gains a spare place on each axis, since it may be empty."""
        graph, places = grad.graph, []
        if not at:
            return [grad.reduce("sum")]
        for formula, size in zip(at, x.shape):
            place = graph.emit(Index, at=formula, sizes=sizes, shape=shape)
            places.append(graph.where(place >= 0, place, size))
        zeros = graph.fill([size + 1 for size in x.shape], 0, x.dtype)
        sums = graph.scatter(zeros, places, grad, "sum")
        return [graph.emit(Slice, sums, start=[0] * x.rank, step=[1] * x.rank, shape=x.shape)]


class View(_Reindex):
    """Reads `x` at the formulas `at`, which must be in range."""

    name = "te.view"
    role = Role.VIEW

    @staticmethod
    def requirements(
        x: TensorType, *, at: tuple[str, ...], sizes: Shape, shape: Shape
    ) -> Iterator[Requirement]:
        axes, reason = _axes(len(shape)), f"a view must lie inside {x.describe()}"
        for formula, size in zip(at, x.shape):
            if (found := span(_solve(formula, axes, sizes), dict(zip(axes, shape)))) is None:
                raise ShapeError(f"{reason}, but {formula} has no known bounds")
            yield Requirement(found[0] * dx.minimum(1, *shape), ">=", 0, reason)
            yield Requirement(size, ">=", (found[1] + 1) * dx.minimum(1, *shape), reason)

    @staticmethod
    def compute(index: Shape, x: Operand, *, at: Any, sizes: Shape, shape: Shape) -> Scalar:
        return x[[_solve(formula, index, sizes) for formula in at]]


class PaddedView(_Reindex):
    """Reads `x` at the formulas `at`, and gives 0 where they are out of range."""

    name = "te.padded_view"
    role = Role.GUARDED

    @staticmethod
    def compute(index: Shape, x: Operand, *, at: Any, sizes: Shape, shape: Shape) -> Scalar:
        places, zero = [_solve(formula, index, sizes) for formula in at], scalar.number(0, x.dtype)
        value = x[places]
        for place, size in zip(places, x.shape):
            value = scalar.choose(
                at_least(place, 0), scalar.choose(below(place, size), value, zero), zero
            )
        return value
