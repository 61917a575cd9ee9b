"""The expression for one element of a tensor, and its operators."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..dialects import cinn, scalar
from ..dialects.literals import plain
from ..dialects.scalar import Opcode, ReduceKind
from ..dialects.sym import TensorType
from ..errors import ModelError, ShapeError
from ..runtime.dtypes import DType
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr, Shape

if TYPE_CHECKING:
    from .tensor import Tensor

_ON_INDICES: dict[Opcode, Callable[..., Any]] = {
    Opcode.ADD: operator.add,
    Opcode.SUBTRACT: operator.sub,
    Opcode.MULTIPLY: operator.mul,
    Opcode.NEGATE: operator.neg,
    Opcode.FLOOR_DIVIDE: operator.floordiv,
    Opcode.REMAINDER: operator.mod,
    Opcode.MINIMUM: dx.minimum,
    Opcode.MAXIMUM: dx.maximum,
    Opcode.ABS: lambda x: dx.maximum(x, -x, 0),
}
_ON_INTEGERS = {
    *_ON_INDICES, *scalar.COMPARISONS, Opcode.AND, Opcode.OR, Opcode.XOR, Opcode.NOT,
    Opcode.SHIFT_LEFT, Opcode.SHIFT_RIGHT, Opcode.FMOD, Opcode.TRUNC_DIVIDE,
}  # fmt: skip


def _operator(kind: str, swapped: bool = False) -> Callable[..., Any]:
    return lambda x, *others: apply(kind, *((*others, x) if swapped else (x, *others)))


class Expr:
    """One element, with NumPy's operators. Unlike a `Scalar`, it reads tensors by their indices."""

    __array_ufunc__ = None
    opcode: Opcode | None = None
    """Set for an `Apply`."""

    def __init__(self, type: DType, args: Sequence[Expr] = ()) -> None:
        self.type, self.args = type, tuple(args)
        self.axes: dict[DimExpr, Axis] = {k: v for x in args for k, v in x.axes.items()}
        """The axes that the value depends on, by symbol."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.numpy

    def astype(self, dtype: Any) -> Expr:
        dtype = DType.of(dtype)
        return self if dtype is self.type else Apply(Opcode.CAST, dtype, [self])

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
        return f"<{self.opcode or type(self).__name__.lower()} of {self.type}>"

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


class Const(Expr):
    def __init__(self, value: float, type: DType) -> None:
        super().__init__(type)
        self.value = value


class Index(Expr):
    """The value of a size, which may use some of `axes`."""

    def __init__(self, value: Dim, axes: Iterable[Axis] = ()) -> None:
        super().__init__(DType.i64)
        self.value: Dim = plain(value)
        self.axes = {x.symbol: x for x in axes if x.symbol.symbols <= dx.symbols(value)}


class Apply(Expr):
    """An elementwise primitive, a select or a cast."""

    def __init__(self, opcode: Opcode, type: DType, args: Sequence[Expr]) -> None:
        super().__init__(type, args)
        self.opcode = opcode


class Read(Expr):
    """The element of `tensor` at the operands."""

    def __init__(self, tensor: Tensor, index: Sequence[Expr]) -> None:
        super().__init__(tensor.type, index)
        self.tensor = tensor

    @property
    def is_lookup(self) -> bool:
        """Whether it reads at a place that data decides."""
        return not all(isinstance(at, Index) for at in self.args)

    @property
    def index(self) -> Shape:
        """The place of a read that is no lookup."""
        return tuple(at.value for at in self.args if isinstance(at, Index))


class Reduce(Expr):
    def __init__(self, kind: ReduceKind, loops: Sequence[Axis], body: Expr) -> None:
        super().__init__(body.type, [body])
        self.kind, self.loops, self.body = kind, tuple(loops), body
        for axis in loops:
            self.axes.pop(axis.symbol, None)


class Axis(Index):
    """Runs from 0 to below `extent`. It is an index in expressions, and a loop in schedules."""

    _numbers = itertools.count()

    def __init__(self, name: str, extent: Dim, reduces: bool = False) -> None:
        self.number = next(self._numbers)
        self.symbol = scalar.axis(f"a{self.number}")
        super().__init__(self.symbol, [self])
        self.name, self.extent, self.reduces = checked_name(name), extent, reduces
        self.limit: Expr | None = None
        """Where a reduction stops, if that depends on other axes."""

    def __repr__(self) -> str:
        return self.name


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or not (name.isascii() and name.isidentifier()):
        raise ModelError(f"{name!r} cannot be a name: use letters, digits and underscores")
    return name


def const(value: float, dtype: DType) -> Expr:
    if not dtype.is_float and (isinstance(value, float) or dtype.convert(value) != value):
        raise ShapeError(f"{value} is not a value of {dtype}\n  help: use te.cast")
    return Const(dtype.convert(value), dtype)


def _is_index(x: Any) -> bool:
    return isinstance(x, Index) or type(x) in (int, DimExpr)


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
            x = Index(x)
        return x.astype(dtype) if isinstance(x, Expr) else const(x, dtype)

    return list(map(element, xs))


def apply(kind: str, *operands: Any) -> Expr:
    """The elementwise primitive `kind`. Arithmetic on indices gives an index."""
    opcode = Opcode(kind)
    xs = unify(*operands, floating=opcode not in _ON_INTEGERS)
    primitive, types = cinn.ELEMENTWISE[kind], [TensorType.of((), x.type) for x in xs]
    if len(xs) != len(primitive.slots):
        raise ShapeError(f"{kind} takes {len(primitive.slots)} operands, not {len(xs)}")
    found, indices = primitive.infer(*types), [x for x in xs if isinstance(x, Index)]
    if opcode in _ON_INDICES and len(indices) == len(xs):
        divisor = indices[-1] if opcode in (Opcode.FLOOR_DIVIDE, Opcode.REMAINDER) else None
        if divisor is None or (not divisor.axes and dx.bounds(divisor.value)[0] >= 0):
            axes = [axis for x in xs for axis in x.axes.values()]
            return Index(_ON_INDICES[opcode](*(x.value for x in indices)), axes)
    return Apply(opcode, found.dtype, xs)


def select(condition: Any, a: Like, b: Like) -> Expr:
    """`a` where `condition` holds, else `b`. The other one may be outside its tensor."""
    (test,), values = unify(condition), unify(a, b)
    if test.type is not DType.bool:
        raise ShapeError(f"a condition must be bool, not {test.type}")
    return Apply(Opcode.SELECT, values[0].type, [test, *values])


def reduce(kind: str, value: Like, axes: Axis | Sequence[Axis]) -> Expr:
    (x,), axes = unify(value), tuple(axes) if isinstance(axes, Sequence) else (axes,)
    if not all(isinstance(axis, Axis) and axis.reduces for axis in axes):
        raise ModelError(f"te.{kind} runs over axes from te.reduce_axis, not {list(axes)}")
    if len(set(axes)) < len(axes):
        raise ModelError(f"te.{kind} is given an axis twice: {list(axes)}")
    cinn.REDUCTIONS[kind].infer(TensorType.of((), x.type), axes=())
    for axis in axes:
        if axis.limit is not None:
            x = select(axis < axis.limit, x, const(scalar.identity(kind, x.type).value, x.type))
    return Reduce(ReduceKind(kind), axes, x) if axes else x


def walk(root: Expr) -> list[Expr]:
    """Each node once, after its arguments."""
    done: dict[Expr, None] = {}
    stack = [(root, False)]
    while stack:
        node, ready = stack.pop()
        if ready:
            done[node] = None
        elif node not in done:
            stack += [(node, True), *((arg, False) for arg in reversed(node.args))]
    return list(done)


def with_tensor(root: Expr, old: Tensor, new: Tensor) -> Expr:
    """`root`, which reads `new` in place of `old`."""
    done: dict[Expr, Expr] = {}
    for x in walk(root):
        args = [done[arg] for arg in x.args]
        match x:
            case Read():
                done[x] = Read(new if x.tensor is old else x.tensor, args)
            case Reduce():
                done[x] = Reduce(x.kind, x.loops, *args)
            case _:
                done[x] = x if x.opcode is None else Apply(x.opcode, x.type, args)
    return done[root]


def axes_of(root: Expr) -> dict[DimExpr, Axis]:
    """The axes that `root` depends on or reduces over."""
    bound = (axis for x in walk(root) if isinstance(x, Reduce) for axis in x.loops)
    return root.axes | {axis.symbol: axis for axis in bound}


def unique_names(axes: Iterable[Axis]) -> dict[DimExpr, str]:
    names: dict[DimExpr, str] = {}
    for axis in axes:
        if axis.symbol not in names:
            names[axis.symbol] = unused(axis.name, list(names.values()))
    return names


def unused(name: str, taken: Any) -> str:
    return next(x for n in itertools.count() if (x := f"{name}_{n}" if n else name) not in taken)
