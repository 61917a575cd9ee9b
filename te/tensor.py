"""Tensors: the inputs of a function, and those that an expression defines."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..dialects import scalar
from ..dialects.base import blaming
from ..dialects.literals import plain
from ..dialects.sym import TensorType
from ..errors import ModelError, ShapeError, no_truth_value
from ..runtime.dtypes import DType
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr, Shape
from ..shape_infer.parser import parse_dim
from ..shape_infer.spans import span
from . import expr
from .bounds import Bounds
from .expr import Axis, Expr, Like

Size = Dim | str
_numbers = itertools.count()


class Tensor:
    """`A[i, j]` is an element. A schedule starts from the loops `axes` and `reduce_axes`."""

    __iter__ = None
    __array_ufunc__ = None

    def __init__(self, name: str | None, shape: Shape, type: DType) -> None:
        self.number = next(_numbers)
        """Rises with each new tensor."""
        self.name = f"T{self.number}" if name is None else expr.checked_name(name)
        self.shape, self.type = TensorType.of(shape, type).data
        self.axes: tuple[Axis, ...] = ()
        self.reduce_axes: tuple[Axis, ...] = ()
        self.sources: tuple[Tensor, ...] = ()
        """The tensors that this one is made from."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.numpy

    def __getitem__(self, index: Any) -> Expr:
        index = index if isinstance(index, tuple | list) else [index]
        if len(index) != len(self.shape):
            raise ShapeError(f"{self} takes {len(self.shape)} indices, not {len(index)}")
        places = [expr.unify(at)[0] for at in index]
        for at in places:
            if not at.type.is_integer:
                raise ShapeError(f"an index of {self.name} must be an integer, not {at.type}")
        return expr.Read(self, [at.astype(DType.i64) for at in places])

    def __bool__(self) -> bool:
        raise no_truth_value("te.select on its elements")

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int | float | np.number | Expr):
            raise ModelError(
                f"{self.name} is a whole tensor; compare an element, as in {self.name}[i] == 0"
            )
        return self is other

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"{self.name}: {TensorType.of(self.shape, self.type).describe()}"


class Computed(Tensor):
    """Holds `body` at each value of `axes`, as `type` if that is not the body's."""

    def __init__(
        self, name: str | None, axes: Sequence[Axis], body: Expr, type: DType | None = None
    ) -> None:
        super().__init__(name, tuple(axis.extent for axis in axes), type or body.type)
        self.axes, self.body, nodes = tuple(axes), body, expr.walk(body)
        for axis in set(body.axes.values()) - set(axes):
            cause = "outside a reduction over it" if axis.reduces else "of another tensor"
            raise ModelError(f"{self.name} uses the axis {axis} {cause}")
        self.reduce_axes = body.loops if isinstance(body, expr.Reduce) else ()
        self.sources = tuple(dict.fromkeys(x.tensor for x in nodes if isinstance(x, expr.Read)))
        self.bounds = Bounds(self.name, axes, body)


def as_size(size: Any) -> Dim:
    if isinstance(size, expr.Index) and not size.axes:
        size = size.value
    dim = parse_dim(size) if isinstance(size, str) else plain(size)
    if type(dim) not in (int, DimExpr) or dx.bounds(dim)[1] < 0:
        raise ShapeError(f"{size!r} cannot be a size: give a number, or a name such as 'batch'")
    if scalar.axes_in([dim]):
        raise ShapeError(f"{size!r} cannot be a size: its name must start with a letter")
    return dim


def as_shape(shape: Size | Sequence[Size]) -> Shape:
    return tuple(map(as_size, shape if isinstance(shape, tuple | list) else [shape]))


def placeholder(
    shape: Size | Sequence[Size], dtype: Any = "float32", name: str | None = None
) -> Tensor:
    """An input. A size is a number, a name such as `"batch"`, or an expression over names."""
    return Tensor(name, as_shape(shape), DType.of(dtype))


def _axis_names(element: Callable[..., Like], rank: int) -> list[str]:
    if not callable(element):
        raise ModelError(f"expected a function of the indices, not {element!r}")
    signature = inspect.signature(element)
    try:
        signature.bind(*range(rank))
    except TypeError:
        raise ShapeError(f"the function must take {rank} indices, but takes {signature}") from None
    named = (p for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD)
    names = [p.name for p in named if p.name.isascii()][:rank]
    return names + [f"i{n}" for n in range(len(names), rank)]


def compute(
    shape: Size | Sequence[Size], element: Callable[..., Like], name: str | None = None
) -> Tensor:
    """The tensor that holds `element(i, j, ...)` at each index of `shape`."""
    with blaming(name if isinstance(name, str) else "te.compute"):
        dims = as_shape(shape)
        axes = list(map(Axis, _axis_names(element, len(dims)), dims))
        try:
            (body,) = expr.unify(element(*axes))
        except TypeError as error:
            hint = "use the maths of te, such as te.sqrt, and te.cast to make a float of a size"
            raise ModelError(f"{error}\n  help: {hint}") from error
    return Computed(name, axes, body)


def reduce_axis(extent: Size | Expr, name: str = "k") -> Axis:
    """An axis for a reduction, from 0 to below `extent`, which may depend on the tensor's axes."""
    if not isinstance(extent, Expr) or not extent.axes:
        return Axis(name, as_size(extent), reduces=True)
    extents = {symbol: axis.extent for symbol, axis in extent.axes.items()}
    if not isinstance(extent, expr.Index) or (found := span(extent.value, extents)) is None:
        raise ShapeError(f"the extent of {name} must be a size, or arithmetic on axes and sizes")
    axis = Axis(name, dx.maximum(found[1], 0), reduces=True)
    axis.limit = extent
    return axis
