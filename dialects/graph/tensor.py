"""A value of a graph under construction, with NumPy's operators and broadcasting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from xdsl.ir import SSAValue

from ...errors import ShapeError, UnsupportedError, no_truth_value
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer import rules
from ...shape_infer.dim_expr import Dim, Shape
from .. import cinn
from ..sym import TensorType

if TYPE_CHECKING:
    from .graph import Graph

AxisList: TypeAlias = Dim | Sequence[Dim] | None
"""One axis, several, or `None` for all. Negative ones count from the end."""


def scan_type(dtype: DType, kind: str) -> DType:
    """That of a running value. Float sums and products run in f64."""
    return DType.f64 if dtype.is_float and kind in ("sum", "prod") else dtype.working


class Tensor:
    """`data` holds the contents, as an object array of numbers and sizes, if they are known."""

    __slots__ = ("data", "dtype", "graph", "rank", "shape", "type", "value")
    __array_ufunc__ = None

    def __init__(self, graph: Any, type: TensorType, value: Any = None, data: Any = None) -> None:
        self.graph: Graph = graph
        self.type = type
        self.value: SSAValue | None = value
        self.data: Any = data
        self.shape: Shape = type.shape
        self.dtype = type.dtype
        self.rank = type.rank

    def __repr__(self) -> str:
        return self.type.describe()

    @property
    def size(self) -> Dim:
        return self.type.size

    def axis(self, axis: Dim) -> int:
        return rules.normalize_axis(axis, self.rank)

    def axes(self, axes: AxisList) -> tuple[int, ...]:
        if axes is None:
            return tuple(range(self.rank))
        return rules.normalize_axes(axes if isinstance(axes, Sequence) else [axes], self.rank)

    def numbers(self, what: str) -> list[Any]:
        """The contents, flattened, where they have to be known at compile time."""
        if self.data is None or any(isinstance(x, dx.DimExpr) for x in self.data.flat):
            raise UnsupportedError(f"{what} must be a constant")
        return list(self.data.flat)

    def dims(self) -> list[Dim]:
        """The integer contents, flattened. If only the run knows them, they get new symbols."""
        if self.data is not None:
            wide = self.cast(DType.i64) if self.dtype is DType.i32 else self
            return [
                self.graph.unwrapped(x) if isinstance(x, dx.DimExpr) else int(x)
                for x in wide.data.flat
            ]
        if not isinstance(self.size, int):
            raise UnsupportedError(f"a list of sizes must have a fixed length, unlike {self}")
        flat = self.reshape([-1]).cast(DType.i64).clip(-(2**62), 2**62)
        items = [flat.pick(0, n) for n in range(self.size)]
        return [self.graph.bind(x.maximum(0)) - self.graph.bind((-x).maximum(0)) for x in items]

    def as_size(self) -> Dim:
        """The one element, with negative values taken as 0, as a size."""
        return self.graph.bind(self.reshape([]).cast(DType.i64).maximum(0))

    def apply(self, kind: str, *others: Like) -> Tensor:
        """The elementwise primitive `kind`, such as `"exp"` or `"pow"`."""
        return self.graph.apply(kind, self, *others)

    def maximum(self, other: Like) -> Tensor:
        return self.apply("maximum", other)

    def minimum(self, other: Like) -> Tensor:
        return self.apply("minimum", other)

    def clip(self, low: Like, high: Like) -> Tensor:
        return self.maximum(low).minimum(high)

    def eq(self, other: Like) -> Tensor:
        return self.apply("equal", other)

    def ne(self, other: Like) -> Tensor:
        return self.apply("not_equal", other)

    def cast(self, dtype: DType) -> Tensor:
        return self if dtype is self.dtype else self.graph.emit(cinn.Cast, self, dtype=dtype)

    def widened(self) -> Tensor:
        """f16 and bf16 as f32, for ops of several steps."""
        return self.cast(self.dtype.working)

    def reshape(self, shape: Sequence[Dim]) -> Tensor:
        """One size may be -1."""
        dims = list(shape)
        if dims.count(-1) > 1:
            raise ShapeError(f"only one size in {dims} may be -1")
        for dim in dims:
            if dim != -1 and dim not in self.shape:
                self.graph.require(dim, ">=", 0, "a size must not be negative")
        if -1 in dims:
            old, known = list(self.shape), []
            for dim in (dim for dim in dims if dim != -1):
                old.remove(dim) if dim in old and dim != 0 else known.append(dim)
            self.graph.require(dx.product(known), ">=", 1, "a -1 needs the other sizes above 0")
            dims[dims.index(-1)] = self.graph.env.simplify(dx.product(old) // dx.product(known))
        return (
            self if tuple(dims) == self.shape else self.graph.emit(cinn.Reshape, self, shape=dims)
        )

    def viewed_as(self, shape: Sequence[Dim]) -> Tensor:
        """A reshape to what is known to have as many elements."""
        if tuple(shape) == self.shape:
            return self
        return self.graph.emit(cinn.Reshape, self, shape=shape, proved=True)

    def unsqueeze(self, axes: Dim | Sequence[Dim]) -> Tensor:
        """Adds axes of size 1, at these positions in the result."""
        axes = axes if isinstance(axes, Sequence) else [axes]
        dims = list(self.shape)
        for axis in sorted(rules.normalize_axes(axes, self.rank + len(axes))):
            dims.insert(axis, 1)
        return self.reshape(dims)

    def squeeze(self, axes: AxisList) -> Tensor:
        axes = self.axes(axes)
        for axis in axes:
            self.graph.require(self.shape[axis], "==", 1, f"axis {axis} of {self} must have size 1")
        shape = [dim for axis, dim in enumerate(self.shape) if axis not in axes]
        return self.graph.emit(cinn.Reshape, self, shape=shape, proved=True) if axes else self

    def conform(self, shape: Sequence[Dim], reason: str) -> Tensor:
        """The same tensor with its sizes spelt as in `shape`, which they are required to equal."""
        if tuple(shape) == self.shape:
            return self
        if len(shape) != self.rank:
            raise ShapeError(f"{reason}, but {self} does not have rank {len(shape)}")
        for have, want in zip(self.shape, shape, strict=True):
            self.graph.require(want, "==", have, reason)
        return self.graph.emit(cinn.Reshape, self, shape=shape, proved=True)

    def transpose(self, perm: Sequence[Dim]) -> Tensor:
        order = self.axes(perm)
        if order == tuple(range(self.rank)):
            return self
        return self.graph.emit(cinn.Transpose, self, perm=order)

    def move_axis(self, source: int, target: int) -> Tensor:
        order = list(range(self.rank))
        order.insert(self.axis(target), order.pop(self.axis(source)))
        return self.transpose(order)

    def broadcast(self, shape: Sequence[Dim], axes: Sequence[int] | None = None) -> Tensor:
        """To `shape`, where axis `i` lands on `axes[i]`. By default the last axes line up."""
        if self.rank > len(shape):
            raise ShapeError(f"{self} cannot broadcast to {list(shape)}")
        if tuple(shape) == self.shape:
            return self
        if self.data is not None and self.data.size == 1:
            return self.graph.fill(shape, self.data.item(), self.dtype)
        axes = range(len(shape) - self.rank, len(shape)) if axes is None else axes
        return self.graph.emit(cinn.Broadcast, self, axes=axes, shape=shape)

    def unbroadcast(self, shape: Sequence[Dim], axes: Sequence[int]) -> Tensor:
        """The sums that undo a broadcast from `shape`, whose axis `i` landed on `axes[i]`.

        An axis that only the run may repeat is split into what is summed and what stays.
        """
        sizes, split, summed = dict(zip(axes, shape, strict=True)), [], []
        for axis, dim in enumerate(self.shape):
            own = sizes.get(axis, 1)
            if own != dim:
                summed.append(len(split))
                is_one = 1 - dx.minimum(dx.maximum(own - 1, 1 - own), 1)
                split.append(dim if own == 1 else 1 + (dim - 1) * is_one)
            split += [own] if own != 1 else []
        return self.viewed_as(split).reduce("sum", summed).viewed_as(shape)

    def narrow(
        self, axis: int, start: Dim, count: Dim, step: Dim = 1, proved: bool = False
    ) -> Tensor:
        """`count` elements along `axis`, which are required to exist."""
        axis = self.axis(axis)
        if (start, count, step) == (0, self.shape[axis], 1):
            return self
        if not proved:
            self.graph.require(count, ">=", 0, "a size must not be negative")
        starts, steps, shape = [0] * self.rank, [1] * self.rank, list(self.shape)
        starts[axis], steps[axis], shape[axis] = start, step, count  # pyright: ignore
        return self.graph.emit(
            cinn.Slice, self, start=starts, step=steps, shape=shape, proved=proved
        )

    def slice(self, axis: int, start: Dim | None, stop: Dim | None, step: int = 1) -> Tensor:
        """`x[start:stop:step]` along `axis`, clamped as Python does."""
        first, count = rules.slice_range(
            self.graph.env.prover, self.shape[self.axis(axis)], start, stop, step
        )
        return self.narrow(axis, first, count, step, proved=True)

    def pick(self, axis: int, position: Dim) -> Tensor:
        """The elements at `position` along `axis`, which is dropped."""
        return self.narrow(axis, position, 1).squeeze(axis)

    def flip(self, axis: int) -> Tensor:
        size = self.shape[self.axis(axis)]
        return self.narrow(axis, size - 1, size, -1, proved=True)

    def pad(
        self, low: Sequence[Dim], high: Sequence[Dim], value: float = 0, proved: bool = False
    ) -> Tensor:
        if all(n == 0 for n in [*low, *high]):
            return self
        value = self.dtype.convert(value)
        return self.graph.emit(cinn.Pad, self, low=low, high=high, value=value, proved=proved)

    def pad_axis(self, axis: int, low: Dim, high: Dim, value: float = 0) -> Tensor:
        axis = self.axis(axis)
        before, after = ([n if a == axis else 0 for a in range(self.rank)] for n in (low, high))
        return self.pad(before, after, value)

    def window(
        self,
        axes: Sequence[int],
        size: Sequence[Dim],
        stride: Sequence[int],
        dilation: Sequence[int],
    ) -> Tensor:
        """Sliding windows along `axes`. The windows' own axes come last."""
        return self.graph.emit(
            cinn.Window, self, axes=axes, size=size, stride=stride, dilation=dilation
        )

    def reduce(self, kind: str, axes: AxisList = None, keepdim: bool = False) -> Tensor:
        """The `"sum"`, `"prod"`, `"max"` or `"min"` over `axes`."""
        if not (axes := sorted(self.axes(axes))):
            return self
        result = self.graph.emit(cinn.REDUCTIONS[kind], self, axes=axes)
        return result.unsqueeze(axes) if keepdim else result

    def mean(self, axes: AxisList = None, keepdim: bool = False) -> Tensor:
        count = dx.product(self.shape[axis] for axis in self.axes(axes))
        return (self.widened().reduce("sum", axes, keepdim) / count).cast(self.dtype)

    def scan(self, kind: str, axis: int) -> Tensor:
        """The running `kind` along `axis`."""
        wide = scan_type(self.dtype, kind)
        return self.graph.emit(cinn.Scan, self, kind=kind, axis=self.axis(axis), accumulator=wide)

    def __add__(self, other: Like) -> Tensor:
        return self.apply("add", other)

    def __radd__(self, other: Like) -> Tensor:
        return self.graph.apply("add", other, self)

    def __sub__(self, other: Like) -> Tensor:
        return self.apply("subtract", other)

    def __rsub__(self, other: Like) -> Tensor:
        return self.graph.apply("subtract", other, self)

    def __mul__(self, other: Like) -> Tensor:
        return self.apply("multiply", other)

    def __rmul__(self, other: Like) -> Tensor:
        return self.graph.apply("multiply", other, self)

    def __truediv__(self, other: Like) -> Tensor:
        return self.apply("divide", other)

    def __rtruediv__(self, other: Like) -> Tensor:
        return self.graph.apply("divide", other, self)

    def __floordiv__(self, other: Like) -> Tensor:
        return self.apply("floor_divide", other)

    def __mod__(self, other: Like) -> Tensor:
        return self.apply("remainder", other)

    def __rfloordiv__(self, other: Like) -> Tensor:
        return self.graph.apply("floor_divide", other, self)

    def __rmod__(self, other: Like) -> Tensor:
        return self.graph.apply("remainder", other, self)

    def __matmul__(self, other: Tensor) -> Tensor:
        return self.graph.matmul(self, other)

    def __neg__(self) -> Tensor:
        return self.apply("negate")

    def __abs__(self) -> Tensor:
        return self.apply("abs")

    def __lt__(self, other: Like) -> Tensor:
        return self.apply("less", other)

    def __le__(self, other: Like) -> Tensor:
        return self.apply("less_equal", other)

    def __gt__(self, other: Like) -> Tensor:
        return self.graph.apply("less", other, self)

    def __ge__(self, other: Like) -> Tensor:
        return self.graph.apply("less_equal", other, self)

    def __and__(self, other: Like) -> Tensor:
        return self.apply("and", other)

    def __or__(self, other: Like) -> Tensor:
        return self.apply("or", other)

    def __xor__(self, other: Like) -> Tensor:
        return self.apply("xor", other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    __eq__, __ne__ = eq, ne  # pyright: ignore[reportAssignmentType]
    __hash__ = object.__hash__

    def __invert__(self) -> Tensor:
        return self.apply("not")

    def __bool__(self) -> bool:
        raise no_truth_value("graph.where or graph.cond")


Like: TypeAlias = Tensor | Dim | float
"""Numbers and sizes take the element type of the tensors beside them."""
