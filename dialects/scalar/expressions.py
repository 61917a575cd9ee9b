"""Scalar expressions over loop axes.

Nodes are interned, so equal ones are the same object and are computed once. Addresses are flat
`DimExpr` offsets, which the prover simplifies and the schedules analyse.
"""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, Self, TypeAlias

from ...errors import no_truth_value
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr, Shape
from .conditions import Condition
from .opcodes import COMPARISONS, DOTS, Opcode, ReduceKind

Axes: TypeAlias = tuple[tuple[DimExpr, Dim], ...]
"""Loop axes with their extents, outermost first."""
AXIS_SIGIL = "_"
"""Starts the name of every loop axis and of no size, as `%` starts that of an SSA value."""


@cache
def axis(name: str) -> DimExpr:
    """A loop axis. It gets its role from what binds it: a `Loop` or a `Reduce`."""
    return DimExpr.symbol(AXIS_SIGIL + name)


def axes_in(dims: Iterable[Dim]) -> frozenset[str]:
    return frozenset(x for dim in dims for x in dx.symbols(dim) if x.startswith(AXIS_SIGIL))


def reduce_axes(index: Sequence[Dim], extents: Sequence[Dim]) -> Axes:
    """New axes for a reduction, apart from those that `index` uses."""
    taken = axes_in(index)
    unused = (x for n in itertools.count() if taken.isdisjoint((x := axis(f"r{n}")).symbols))
    return tuple(zip(unused, extents))


class Buffer(NamedTuple):
    """Flat memory that a kernel reads or writes."""

    name: str
    dtype: DType


_interned: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()


class Scalar:
    """One node of an expression. A subclass lists its fields in `__slots__`, in order."""

    __slots__ = ("__weakref__", "_fields", "args", "axes", "buffers", "dtype")

    dtype: DType
    args: tuple[Scalar, ...]
    axes: frozenset[str]
    """The free loop axes: those that the value depends on."""
    buffers: frozenset[Buffer]
    """Those that it reads or writes."""
    opcode: Opcode | None = None
    """Set for an `Apply`, so that one test asks for the class and the operation."""
    _fields: tuple[Any, ...]

    @classmethod
    def _intern(cls, dtype: DType, args: tuple[Scalar, ...], *fields: Any) -> Self:
        key = cls, dtype, args, cls._identity(fields)
        if (node := _interned.get(key)) is None:
            node = object.__new__(cls)
            node.dtype, node.args, node._fields = dtype, args, fields
            for name, value in zip(cls.__slots__, fields):
                setattr(node, name, value)
            node.axes = axes_in(node.dims).union(*(arg.axes for arg in args))
            node.buffers = frozenset().union(*(arg.buffers for arg in args))
            node._adjust_dependencies()
            node = _interned.setdefault(key, node)
        return node

    @staticmethod
    def _identity(fields: tuple[Any, ...]) -> Any:
        return fields

    def _adjust_dependencies(self) -> None:
        """Corrects `axes` and `buffers`, which start as those of the operands and `dims`."""

    @property
    def dims(self) -> Shape:
        """The sizes and offsets in this node itself."""
        return ()

    def with_dims(self, change: Callable[[Dim], Dim]) -> Scalar:
        return self

    def with_args(self, args: Sequence[Scalar]) -> Self:
        if all(map(operator.is_, args, self.args)):
            return self
        return self._intern(self.dtype, tuple(args), *self._fields)

    def to(self, dtype: DType) -> Scalar:
        if dtype is self.dtype:
            return self
        if isinstance(self, Const) and dtype.working is dtype:
            return const(self.value, dtype)
        is_widened = self.opcode is Opcode.CAST and dtype.working is self.dtype
        if is_widened and self.args[0].dtype is dtype:
            return self.args[0]
        return Apply(Opcode.CAST, dtype, [self])

    def bits_as(self, dtype: DType) -> Scalar:
        return Apply(Opcode.BITCAST, dtype, [self])

    def __add__(self, other: Operandish) -> Scalar:
        return apply(Opcode.ADD, self, other)

    def __radd__(self, other: float) -> Scalar:
        return apply(Opcode.ADD, other, self)

    def __sub__(self, other: Operandish) -> Scalar:
        return apply(Opcode.SUBTRACT, self, other)

    def __rsub__(self, other: float) -> Scalar:
        return apply(Opcode.SUBTRACT, other, self)

    def __mul__(self, other: Operandish) -> Scalar:
        return apply(Opcode.MULTIPLY, self, other)

    def __rmul__(self, other: float) -> Scalar:
        return apply(Opcode.MULTIPLY, other, self)

    def __truediv__(self, other: Operandish) -> Scalar:
        return apply(Opcode.DIVIDE, self, other)

    def __rtruediv__(self, other: float) -> Scalar:
        return apply(Opcode.DIVIDE, other, self)

    def __neg__(self) -> Scalar:
        return apply(Opcode.NEGATE, self)

    def __abs__(self) -> Scalar:
        return apply(Opcode.ABS, self)

    def __lt__(self, other: Operandish) -> Scalar:
        return apply(Opcode.LESS, self, other)

    def __le__(self, other: Operandish) -> Scalar:
        return apply(Opcode.LESS_EQUAL, self, other)

    def __gt__(self, other: Operandish) -> Scalar:
        return apply(Opcode.LESS, other, self)

    def __ge__(self, other: Operandish) -> Scalar:
        return apply(Opcode.LESS_EQUAL, other, self)

    def __and__(self, other: Operandish) -> Scalar:
        return apply(Opcode.AND, self, other)

    def __or__(self, other: Operandish) -> Scalar:
        return apply(Opcode.OR, self, other)

    def __xor__(self, other: Operandish) -> Scalar:
        return apply(Opcode.XOR, self, other)

    def __invert__(self) -> Scalar:
        return apply(Opcode.NOT, self)

    def __lshift__(self, count: Operandish) -> Scalar:
        """Unchecked: the count must be below the width."""
        return apply(Opcode.SHL, self, count)

    def __rshift__(self, count: Operandish) -> Scalar:
        """Unchecked: the count must be below the width."""
        return apply(Opcode.SHR, self, count)

    def eq(self, other: Operandish) -> Scalar:
        return apply(Opcode.EQUAL, self, other)

    def ne(self, other: Operandish) -> Scalar:
        return apply(Opcode.NOT_EQUAL, self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    # Equal nodes are one object, so the compiler compares them with `is`, and in sets and dicts.
    __eq__, __ne__ = eq, ne  # pyright: ignore[reportAssignmentType]
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise no_truth_value("scalar.select")


class Const(Scalar):
    __slots__ = ("value",)
    value: float | int

    def __new__(cls, value: float | int, dtype: DType) -> Self:
        return cls._intern(dtype, (), value)

    @staticmethod
    def _identity(fields: tuple[Any, ...]) -> Any:
        """The text tells `-0.0` from `0.0`, and makes NaN equal to itself."""
        return repr(fields)


class Index(Scalar):
    """The i64 value of an expression over sizes and axes."""

    __slots__ = ("value",)
    value: Dim

    def __new__(cls, value: Dim) -> Self:
        return cls._intern(DType.i64, (), value)

    @property
    def dims(self) -> Shape:
        return (self.value,)

    def with_dims(self, change: Callable[[Dim], Dim]) -> Scalar:
        return Index(change(self.value))


class Apply(Scalar):
    """An operation on `args`, lane by lane."""

    __slots__ = ("opcode",)  # pyright: ignore[reportIncompatibleVariableOverride]
    opcode: Opcode

    def __new__(cls, opcode: Opcode, dtype: DType, args: Sequence[Scalar]) -> Self:
        return cls._intern(dtype, tuple(args), opcode)


class Access(Scalar):
    """A node that names the element at `offset` in `buffer`."""

    __slots__ = ("buffer", "offset")
    buffer: Buffer
    offset: Dim

    @property
    def dims(self) -> Shape:
        return (self.offset,)

    def with_dims(self, change: Callable[[Dim], Dim]) -> Scalar:
        if (offset := change(self.offset)) is self.offset:
            return self
        return self._intern(self.dtype, self.args, self.buffer, offset)

    def _adjust_dependencies(self) -> None:
        self.buffers |= {self.buffer}


class Load(Access):
    def __new__(cls, buffer: Buffer, offset: Dim, dynamic: Scalar | None = None) -> Self:
        return cls._intern(buffer.dtype, () if dynamic is None else (dynamic,), buffer, offset)

    @property
    def dynamic(self) -> Scalar | None:
        """An i64 from data, which is added to the offset."""
        return self.args[0] if self.args else None


class LoadWord(Access):
    """The elements from `offset` on, as the bits of one wider unsigned integer."""

    def __new__(cls, buffer: Buffer, offset: Dim, dtype: DType) -> Self:
        return cls._intern(dtype, (), buffer, offset)


class StoreThrough(Access):
    """Its operand, which is also stored."""

    def __new__(cls, value: Scalar, buffer: Buffer, offset: Dim) -> Self:
        return cls._intern(value.dtype, (value,), buffer, offset)


class Prefetch(Access):
    """Its operand, with a software prefetch beside it. The offset need not be in range."""

    def __new__(cls, value: Scalar, buffer: Buffer, offset: Dim) -> Self:
        return cls._intern(value.dtype, (value,), buffer, offset)

    def _adjust_dependencies(self) -> None:
        """The value does not depend on what the buffer holds."""


class Reduce(Scalar):
    """Combines `body` over `loops`, the last of which runs `lanes` wide.

    If an outer loop has the vector's lanes, up to `lanes` steps are unrolled instead.
    """

    __slots__ = ("kind", "loops", "lanes")  # noqa: RUF023
    kind: ReduceKind
    loops: Axes
    lanes: int

    def __new__(cls, kind: ReduceKind, loops: Axes, body: Scalar, lanes: int = 1) -> Self:
        return cls._intern(body.dtype, (body,), kind, loops, lanes)

    @property
    def body(self) -> Scalar:
        return self.args[0]

    @property
    def bound(self) -> frozenset[str]:
        """The names of the axes of `loops`."""
        return frozenset(str(symbol) for symbol, _ in self.loops)

    @property
    def dims(self) -> Shape:
        return tuple(extent for _, extent in self.loops)

    def with_dims(self, change: Callable[[Dim], Dim]) -> Scalar:
        loops = tuple((symbol, change(extent)) for symbol, extent in self.loops)
        return reduce(self.kind, loops, self.body, self.lanes)

    def _adjust_dependencies(self) -> None:
        self.axes -= self.bound


class Choose(Scalar):
    """The first operand where `condition` holds, else the second. Only that one reads memory."""

    __slots__ = ("condition",)
    condition: Condition

    def __new__(cls, condition: Condition, inside: Scalar, outside: Scalar) -> Self:
        return cls._intern(inside.dtype, (inside, outside), condition)

    @property
    def dims(self) -> Shape:
        return (self.condition.slack,)

    def with_dims(self, change: Callable[[Dim], Dim]) -> Scalar:
        return choose(self.condition.map(change), *self.args)


class Interleave(Scalar):
    """In a vector loop, the low or the `high` lanes of two values, taken in turns."""

    __slots__ = ("high",)
    high: bool

    def __new__(cls, a: Scalar, b: Scalar, high: bool) -> Self:
        return cls._intern(a.dtype, (a, b), high)


Operandish: TypeAlias = Scalar | float | int


def const(value: float | int, dtype: DType) -> Const:
    return Const(dtype.convert(value), dtype)


def index_value(dim: Dim) -> Const | Index:
    return const(dim, DType.i64) if isinstance(dim, int) else Index(dim)


def number(value: Dim | float, dtype: DType) -> Scalar:
    """A number or a size as an element of `dtype`, in its working type."""
    if isinstance(value, DimExpr):
        return index_value(value).to(dtype).to(dtype.working)
    return const(dtype.convert(value), dtype.working)


def apply(kind: Opcode | str, *operands: Operandish) -> Scalar:
    """An elementwise operation. Python numbers take the type of the other operands."""
    dtype = next(x.dtype for x in operands if isinstance(x, Scalar))
    args = [x if isinstance(x, Scalar) else const(x, dtype) for x in operands]
    return Apply(Opcode(kind), DType.bool if kind in COMPARISONS else dtype, args)


def select(condition: Scalar, a: Operandish, b: Operandish) -> Scalar:
    dtype = next(x.dtype for x in (a, b) if isinstance(x, Scalar))
    values = [x if isinstance(x, Scalar) else const(x, dtype) for x in (a, b)]
    return Apply(Opcode.SELECT, dtype, [condition, *values])


def lazy_select(condition: Scalar, slow: Scalar, fast: Scalar) -> Scalar:
    """A select that computes `slow` only if some lane needs it."""
    return Apply(Opcode.LAZY_SELECT, fast.dtype, [condition, slow, fast])


def load(buffer: Buffer, offset: Dim, dynamic: Scalar | None = None) -> Load:
    return Load(buffer, offset, dynamic)


def load_word(buffer: Buffer, offset: Dim, dtype: DType) -> Load | LoadWord:
    return Load(buffer, offset) if dtype is buffer.dtype else LoadWord(buffer, offset, dtype)


def dot(opcode: Opcode, a: Scalar, b: Scalar) -> Scalar:
    return Apply(opcode, DOTS[opcode].result, [a, b])


def choose(guard: Condition | Dim, inside: Scalar, outside: Scalar) -> Scalar:
    """A `Choose`, unless the condition is decided. A size as `guard` stands for `size >= 0`."""
    condition = guard if isinstance(guard, Condition) else Condition(guard)
    if condition.always_holds:
        return inside
    if condition.never_holds or inside is outside:
        return outside
    return Choose(condition, inside, outside)


def identity(kind: ReduceKind | str, dtype: DType) -> Const:
    values = {ReduceKind.PROD: 1, ReduceKind.MAX: dtype.lowest, ReduceKind.MIN: dtype.highest}
    values[ReduceKind.LARGEST] = dtype.lowest
    return const(values.get(ReduceKind(kind), 0), dtype)


def reduce(kind: ReduceKind | str, axes: Axes, body: Scalar, lanes: int = 1) -> Scalar:
    if any(extent == 0 for _, extent in axes):
        return identity(kind, body.dtype)
    return Reduce(ReduceKind(kind), axes, body, lanes) if axes else body
