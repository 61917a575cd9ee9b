"""The expression for one element of a tensor, and its operators."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..dialects import cinn, scalar
from ..dialects.sym import TensorType, plain
from ..errors import ModelError, ShapeError
from ..runtime.dtypes import DType
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr

_ON_INDICES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "minimum": dx.minimum,
    "maximum": dx.maximum,
    "abs": lambda x: dx.maximum(x, -x, 0),
}
_ON_INTEGERS = frozenset(
    [*_ON_INDICES, *scalar.COMPARISONS, "and", "or", "xor", "not", "shift_left", "shift_right"]
) | {"fmod", "trunc_divide"}


def _operator(kind: str, swapped: bool = False) -> Callable[..., Any]:
    return lambda x, *others: apply(kind, *((*others, x) if swapped else (x, *others)))


class Expr:
    """One element, with NumPy's operators. Beside the elementwise primitives, `kind` is one of:

    - `const`, whose `info` is the number, and `index`, whose `info` is a size over axes;
    - `read` of the tensor `info`, at its arguments;
    - `reduce` of its argument, with `info = (kind, axes)`; `select`; `cast`.
    """

    __array_ufunc__ = None

    def __init__(self, kind: str, type: DType, args: Sequence[Expr] = (), info: Any = None) -> None:
        self.kind, self.type, self.args, self.info = kind, type, tuple(args), info
        self.axes: dict[DimExpr, Axis] = {k: v for x in args for k, v in x.axes.items()}
        """The axes that the value depends on, by symbol."""
        for axis in info[1] if kind == "reduce" else ():
            self.axes.pop(axis.symbol, None)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.numpy

    def astype(self, dtype: Any) -> Expr:
        dtype = DType.of(dtype)
        return self if dtype is self.type else Expr("cast", dtype, [self])

    def __bool__(self) -> bool:
        raise ModelError(
            "an element has no truth value until the function runs\n"
            "  help: use te.select for `if`, & | ~ for and, or, not, and te.maximum for max"
        )

    def __pow__(self, other: Like) -> Expr:
        if isinstance(other, int) and 1 <= other <= 4:
            return self if other == 1 else self ** (other - 1) * self
        return apply("pow", self, other)

    def __repr__(self) -> str:
        return f"<{self.kind} of {self.type}>"

    __hash__ = object.__hash__
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", True)
    __rshift__, __rrshift__ = _operator("shift_right"), _operator("shift_right", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # pyright: ignore[reportAssignmentType]
    __neg__, __abs__, __invert__ = _operator("negate"), _operator("abs"), _operator("not")
    __rpow__ = _operator("pow", True)


Like: TypeAlias = Expr | Dim | float
"""Numbers, sizes and axes take the element type of what they are combined with."""


class Axis(Expr):
    """Runs from 0 to below `extent`. It is an index in expressions, and a loop in schedules."""

    _numbers = itertools.count()

    def __init__(self, name: str, extent: Dim, reduces: bool = False) -> None:
        self.number = next(self._numbers)
        self.symbol = scalar.axis(f"a{self.number}")
        super().__init__("index", DType.i64, (), self.symbol)
        self.name, self.extent, self.reduces = checked_name(name), extent, reduces
        self.axes = {self.symbol: self}
        self.limit: Expr | None = None
        """Where a reduction stops, if that depends on other axes."""

    def __repr__(self) -> str:
        return self.name


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or not (name.isascii() and name.isidentifier()):
        raise ModelError(f"{name!r} cannot be a name: use letters, digits and underscores")
    return name


def index(dim: Dim, axes: Iterable[Axis] = ()) -> Expr:
    """The value of `dim`, which uses some of `axes`."""
    found = Expr("index", DType.i64, (), plain(dim))
    found.axes = {x.symbol: x for x in axes if x.symbol.symbols <= dx.symbols(dim)}
    return found


def const(value: float, dtype: DType) -> Expr:
    if not dtype.is_float and (isinstance(value, float) or dtype.convert(value) != value):
        raise ShapeError(f"{value} is not a value of {dtype}\n  help: use te.cast")
    return Expr("const", dtype, (), dtype.convert(value))


def _is_index(x: Any) -> bool:
    return x.kind == "index" if isinstance(x, Expr) else type(x) in (int, DimExpr)


def unify(*xs: Any, floating: bool = False) -> list[Expr]:
    """`xs` in one element type. Without a tensor's to take, it is f32 for floats and else i64."""
    xs = tuple(map(plain, xs))
    for x in xs:
        if not isinstance(x, Expr | DimExpr | int | float):
            raise ModelError(f"expected an element such as A[i], a number or a size, not {x!r}")
    types = list(dict.fromkeys(x.type for x in xs if isinstance(x, Expr) and not _is_index(x)))
    if len(types) > 1:
        raise ShapeError(f"{types[0]} and {types[1]} cannot be combined\n  help: use te.cast")
    if floating or any(isinstance(x, float) for x in xs):
        types.append(DType.f32)
    dtype = [*types, DType.bool if all(isinstance(x, bool) for x in xs) else DType.i64][0]

    def element(x: Any) -> Expr:
        if isinstance(x, DimExpr) or (dtype is DType.i64 and type(x) is int and not abs(x) >> 63):
            x = index(x)
        return x.astype(dtype) if isinstance(x, Expr) else const(x, dtype)

    return list(map(element, xs))


def apply(kind: str, *operands: Any) -> Expr:
    """The elementwise primitive `kind`. Arithmetic on indices gives an index."""
    xs = unify(*operands, floating=kind not in _ON_INTEGERS)
    found = cinn.ELEMENTWISE[kind].infer(*(TensorType.of((), x.type) for x in xs))
    if kind in _ON_INDICES and all(x.kind == "index" for x in xs):
        divides = kind in ("floor_divide", "remainder")
        if not divides or (not xs[1].axes and dx.bounds(xs[1].info)[0] >= 0):
            axes = [axis for x in xs for axis in x.axes.values()]
            return index(_ON_INDICES[kind](*(x.info for x in xs)), axes)
    return Expr(kind, found.dtype, xs)


def select(condition: Any, a: Like, b: Like) -> Expr:
    """`a` where `condition` holds, else `b`. The other one may be outside its tensor."""
    (test,), values = unify(condition), unify(a, b)
    if test.type is not DType.bool:
        raise ShapeError(f"a condition must be bool, not {test.type}")
    return Expr("select", values[0].type, [test, *values])


def reduce(kind: str, value: Like, axes: Axis | Sequence[Axis]) -> Expr:
    (x,), axes = unify(value), tuple(axes) if isinstance(axes, Sequence) else (axes,)
    if not all(isinstance(axis, Axis) and axis.reduces for axis in axes):
        raise ModelError(f"te.{kind} runs over axes from te.reduce_axis, not {list(axes)}")
    if len(set(axes)) < len(axes):
        raise ModelError(f"te.{kind} is given an axis twice: {list(axes)}")
    cinn.REDUCTIONS[kind].infer(TensorType.of((), x.type), axes=())
    for axis in axes:
        if axis.limit is not None:
            x = select(axis < axis.limit, x, const(scalar.identity(kind, x.type).info[0], x.type))
    return Expr("reduce", x.type, [x], (kind, axes)) if axes else x


def walk(root: Expr) -> list[Expr]:
    """Each node once, after its arguments."""
    return scalar.walk(root)  # pyright: ignore[reportArgumentType, reportReturnType]


def axes_of(root: Expr) -> dict[DimExpr, Axis]:
    """The axes that `root` depends on or reduces over."""
    bound = (axis for x in walk(root) if x.kind == "reduce" for axis in x.info[1])
    return root.axes | {axis.symbol: axis for axis in bound}


def unique_names(axes: Iterable[Axis]) -> dict[DimExpr, str]:
    names: dict[DimExpr, str] = {}
    for axis in axes:
        if axis.symbol not in names:
            names[axis.symbol] = unused(axis.name, list(names.values()))
    return names


def unused(name: str, taken: Any) -> str:
    return next(x for n in itertools.count() if (x := f"{name}_{n}" if n else name) not in taken)
