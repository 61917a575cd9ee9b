"""The kernel IR: scalar expressions over loop axes, and the statements that store them.

Expressions are interned, so equal ones are the same object and are computed once. Addresses are
flat `DimExpr` offsets, which the prover simplifies and the schedules analyse.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeAlias

from ..errors import no_truth_value
from ..runtime.dtypes import DType
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr, Shape
from ..shape_infer.rules import linearize

Axes: TypeAlias = tuple[tuple[DimExpr, Dim], ...]
"""Loop axes with their extents, outermost first."""

COMPARISONS = ("equal", "not_equal", "less", "less_equal")
COMBINERS = {"sum": "add", "dot": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
"""The operation of each kind of reduction. A `dot` is a sum of products that is not blocked."""
_WITH_DIM = ("index", "choose", "load", "keep", "prefetch")


@cache
def axis(name: str) -> DimExpr:
    """A loop axis. The underscore keeps it apart from the names of sizes."""
    return DimExpr.symbol(f"_{name}")


def axes_in(dims: Iterable[Dim]) -> frozenset[str]:
    return frozenset(name for dim in dims for name in dx.symbols(dim) if name[0] == "_")


def reduce_axes(index: Sequence[Dim], extents: Sequence[Dim]) -> Axes:
    """New axes for a reduction, apart from those that `index` uses."""
    first = max((int(name[2:]) + 1 for name in axes_in(index) if name[1] == "r"), default=0)
    return tuple((axis(f"r{first + n}"), extent) for n, extent in enumerate(extents))


class Buffer(NamedTuple):
    """Flat memory that a kernel reads or writes."""

    name: str
    dtype: DType


class Scalar:
    """One node of an expression. Beside the elementwise operations, `kind` is one of these:

    - `const`, with `info = (value,)`; `index`, the i64 value of `info = (dim,)`;
    - `load` from `info = (buffer, offset)`; an argument is added to the offset;
    - `reduce` of its argument, with `info = (kind, axes, lanes)`: the last axis runs `lanes` wide;
    - `choose`: its first argument where `info[0] >= 0`, else its second; only that one is read;
    - `rare`: a select whose second argument is only computed if some lane needs it;
    - `keep`: its argument, which is also stored at `info = (buffer, offset)`;
    - `prefetch`: its argument, while the line at `info = (buffer, offset)` is asked for;
    - `zip`: in a vector loop, the low or (if `info[0]`) high lanes of two values, interleaved.
    """

    __slots__ = ("__weakref__", "args", "axes", "buffers", "dtype", "info", "kind")
    _interned: weakref.WeakValueDictionary[Any, Scalar] = weakref.WeakValueDictionary()

    kind: str
    dtype: DType
    args: tuple[Scalar, ...]
    info: tuple[Any, ...]
    axes: frozenset[str]
    """The loop axes that the value depends on."""
    buffers: frozenset[Buffer]

    @staticmethod
    def make(kind: str, dtype: DType, args: Sequence[Scalar] = (), *info: Any) -> Scalar:
        key = (kind, dtype, tuple(args), repr(info) if kind == "const" else info)
        if (node := Scalar._interned.get(key)) is None:
            node = Scalar()
            node.kind, node.dtype, node.args, node.info = kind, dtype, tuple(args), info
            node.axes = axes_in(node.dims).union(*(arg.axes for arg in args))
            if kind == "reduce":
                node.axes -= {str(name) for name, _ in info[1]}
            own = info[:1] if kind in ("load", "keep") else ()
            node.buffers = frozenset(own).union(*(arg.buffers for arg in args))
            node = Scalar._interned.setdefault(key, node)
        return node

    @property
    def dims(self) -> Shape:
        if self.kind == "reduce":
            return tuple(extent for _, extent in self.info[1])
        return self.info[-1:] if self.kind in _WITH_DIM else ()

    def with_args(self, args: Sequence[Scalar]) -> Scalar:
        if all(map(operator.is_, args, self.args)):
            return self
        return self.make(self.kind, self.dtype, args, *self.info)

    def with_dims(self, change: Callable[[Dim], Dim]) -> Scalar:
        if self.kind == "reduce":
            axes = tuple((name, change(extent)) for name, extent in self.info[1])
            return reduce(self.info[0], axes, self.args[0], self.info[2])
        if not self.dims:
            return self
        if self.kind == "choose":
            return choose(change(self.info[0]), *self.args)
        return self.make(self.kind, self.dtype, self.args, *self.info[:-1], change(self.info[-1]))

    def to(self, dtype: DType) -> Scalar:
        if dtype is self.dtype:
            return self
        if self.kind == "const" and dtype.working is dtype:
            return const(self.info[0], dtype)
        if self.kind == "cast" and self.args[0].dtype is dtype and dtype.working is self.dtype:
            return self.args[0]
        return Scalar.make("cast", dtype, [self])

    def bits_as(self, dtype: DType) -> Scalar:
        return Scalar.make("bitcast", dtype, [self])

    def __add__(self, other: Operandish) -> Scalar:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Scalar:
        return apply("add", other, self)

    def __sub__(self, other: Operandish) -> Scalar:
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> Scalar:
        return apply("subtract", other, self)

    def __mul__(self, other: Operandish) -> Scalar:
        return apply("multiply", self, other)

    def __rmul__(self, other: float) -> Scalar:
        return apply("multiply", other, self)

    def __truediv__(self, other: Operandish) -> Scalar:
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> Scalar:
        return apply("divide", other, self)

    def __neg__(self) -> Scalar:
        return apply("negate", self)

    def __abs__(self) -> Scalar:
        return apply("abs", self)

    def __lt__(self, other: Operandish) -> Scalar:
        return apply("less", self, other)

    def __le__(self, other: Operandish) -> Scalar:
        return apply("less_equal", self, other)

    def __gt__(self, other: Operandish) -> Scalar:
        return apply("less", other, self)

    def __ge__(self, other: Operandish) -> Scalar:
        return apply("less_equal", other, self)

    def __and__(self, other: Operandish) -> Scalar:
        return apply("and", self, other)

    def __or__(self, other: Operandish) -> Scalar:
        return apply("or", self, other)

    def __xor__(self, other: Operandish) -> Scalar:
        return apply("xor", self, other)

    def __invert__(self) -> Scalar:
        return apply("not", self)

    def __lshift__(self, count: Operandish) -> Scalar:
        """Unchecked: the count must be below the width."""
        return apply("shl", self, count)

    def __rshift__(self, count: Operandish) -> Scalar:
        """Unchecked: the count must be below the width."""
        return apply("shr", self, count)

    def eq(self, other: Operandish) -> Scalar:
        return apply("equal", self, other)

    def ne(self, other: Operandish) -> Scalar:
        return apply("not_equal", self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    # Equal nodes are one object, so the compiler compares them with `is`, and in sets and dicts.
    __eq__, __ne__ = eq, ne  # pyright: ignore[reportAssignmentType]
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise no_truth_value("scalar.select")


Operandish: TypeAlias = Scalar | float | int


def const(value: float | int, dtype: DType) -> Scalar:
    return Scalar.make("const", dtype, (), dtype.convert(value))


def index_value(dim: Dim) -> Scalar:
    return (
        const(dim, DType.i64) if isinstance(dim, int) else Scalar.make("index", DType.i64, (), dim)
    )


def number(value: Dim | float, dtype: DType) -> Scalar:
    """A number or a size as an element of `dtype`, in its working type."""
    if isinstance(value, DimExpr):
        return index_value(value).to(dtype).to(dtype.working)
    return const(dtype.convert(value), dtype.working)


def apply(kind: str, *operands: Operandish) -> Scalar:
    """An elementwise operation. Python numbers take the type of the other operands."""
    dtype = next(x.dtype for x in operands if isinstance(x, Scalar))
    args = [x if isinstance(x, Scalar) else const(x, dtype) for x in operands]
    return Scalar.make(kind, DType.bool if kind in COMPARISONS else dtype, args)


def select(condition: Scalar, a: Operandish, b: Operandish) -> Scalar:
    dtype = next(x.dtype for x in (a, b) if isinstance(x, Scalar))
    values = [x if isinstance(x, Scalar) else const(x, dtype) for x in (a, b)]
    return Scalar.make("select", dtype, [condition, *values])


def rare(condition: Scalar, slow: Scalar, fast: Scalar) -> Scalar:
    return Scalar.make("rare", fast.dtype, [condition, slow, fast])


def load(buffer: Buffer, offset: Dim, dynamic: Scalar | None = None) -> Scalar:
    return Scalar.make("load", buffer.dtype, [] if dynamic is None else [dynamic], buffer, offset)


def choose(guard: Dim, inside: Scalar, outside: Scalar) -> Scalar:
    low, high = dx.bounds(guard)
    if low >= 0 or high < 0 or inside is outside:
        return inside if low >= 0 else outside
    return Scalar.make("choose", inside.dtype, [inside, outside], guard)


def identity(kind: str, dtype: DType) -> Scalar:
    values = {"prod": 1, "max": dtype.lowest, "min": dtype.highest}
    return const(values.get(kind, 0), dtype)


def reduce(kind: str, axes: Axes, body: Scalar, lanes: int = 1) -> Scalar:
    if any(extent == 0 for _, extent in axes):
        return identity(kind, body.dtype)
    return Scalar.make("reduce", body.dtype, [body], kind, axes, lanes) if axes else body


def walk(*roots: Scalar, rare_arms: bool = True) -> list[Scalar]:
    """Each node once, after its arguments. Without `rare_arms`, only what is usually computed."""
    done: dict[Scalar, None] = {}
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, ready = stack.pop()
        if ready:
            done[node] = None
        elif node not in done:
            args = node.args if rare_arms or node.kind != "rare" else node.args[::2]
            stack += [(node, True), *((arg, False) for arg in reversed(args))]
    return list(done)


def rewrite(root: Scalar, change: Callable[[Scalar], Scalar]) -> Scalar:
    """Rebuilds `root` from the leaves up, passing each node through `change`."""
    new: dict[Scalar, Scalar] = {}
    for node in walk(root):
        new[node] = change(node.with_args([new[arg] for arg in node.args]))
    return new[root]


def replace_nodes(root: Scalar, values: Mapping[Scalar, Scalar]) -> Scalar:
    new = dict(values)
    for node in walk(root):
        if node not in new:
            new[node] = node.with_args([new[arg] for arg in node.args])
    return new[root]


def substitute(root: Scalar, values: Mapping[DimExpr, Dim]) -> Scalar:
    """`root` with free loop axes replaced. The new values must not use an axis bound inside."""
    names = axes_in(values)
    new: dict[Scalar, Scalar] = {}

    def visit(node: Scalar) -> Scalar:
        if not node.axes & names:
            return node
        if node not in new:
            if node.kind == "reduce" and names & axes_in(bound := dict(node.info[1])):
                args = [substitute(node.args[0], {k: values[k] for k in values if k not in bound})]
            else:
                args = [visit(arg) for arg in node.args]
            new[node] = node.with_args(args).with_dims(lambda dim: dx.substitute(dim, values))
        return new[node]

    return visit(root)


class Operand(Protocol):
    """A tensor as a primitive's `compute` sees it. Elements come in their working type."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...

    def __getitem__(self, index: Sequence[Dim]) -> Scalar: ...


@dataclass(frozen=True)
class Stored:
    """A tensor that lies in a buffer, in row-major order."""

    buffer: Buffer
    shape: Shape

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    def __getitem__(self, index: Sequence[Dim]) -> Scalar:
        return self.read(index)

    def read(self, index: Sequence[Dim], dynamic: Scalar | None = None) -> Scalar:
        return load(self.buffer, linearize(index, self.shape), dynamic).to(self.dtype.working)

    def write(self, index: Sequence[Dim], value: Scalar, dynamic: Scalar | None = None) -> Store:
        return Store(self.buffer, linearize(index, self.shape), value.to(self.dtype), dynamic)


class _HoldsScalars:
    """A statement that compares its expressions by identity, as their own `==` builds a node."""

    def _key(self) -> tuple[Any, ...]:
        return tuple(id(x) if isinstance(x, Scalar) else x for x in vars(self).values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _HoldsScalars) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


@dataclass(frozen=True, eq=False)
class Store(_HoldsScalars):
    buffer: Buffer
    offset: Dim
    value: Scalar
    dynamic: Scalar | None = None
    """Added to the offset."""
    streaming: bool = False
    """Whole vectors, which must be aligned, go to memory past the caches."""


@dataclass(frozen=True, eq=False)
class Let(_HoldsScalars):
    """Computes `value` here. Later uses get this result, even if what it read has changed."""

    value: Scalar


@dataclass(frozen=True)
class Loop:
    """Runs `body` for `extent` values of `axis`, from `start` on.

    In an unscheduled kernel the kind is `free` (any order) or `serial`. A schedule replaces
    `free` by `serial`, `parallel` (on the thread pool, in chunks of at least `width` iterations),
    `vector` (`width` lanes at a time, with a masked tail; 0 leaves it to the target) or `unroll`.
    """

    axis: DimExpr
    extent: Dim
    body: tuple[Statement, ...]
    kind: str = "free"
    width: Dim = 1
    start: Dim = 0


@dataclass(frozen=True)
class When:
    """Runs `body` if `guard >= 0`, else `otherwise`."""

    guard: Dim
    body: tuple[Statement, ...]
    otherwise: tuple[Statement, ...] = ()


@dataclass(frozen=True)
class Scratch:
    """Gives `body` an uninitialised buffer of `size` elements, private to the running thread."""

    buffer: Buffer
    size: Dim
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Call:
    """Calls a routine of the target, such as a GEMM tile, on buffers at offsets."""

    routine: str
    pointers: tuple[tuple[Buffer, Dim], ...]
    sizes: Shape


Statement: TypeAlias = Store | Let | Loop | When | Scratch | Call
Body: TypeAlias = tuple[Statement, ...]


def nest(axes: Axes, *body: Statement, kind: str = "free") -> Body:
    for name, extent in reversed(axes):
        body = (Loop(name, extent, body, kind),)
    return body


def spatial_axes(shape: Shape) -> tuple[Axes, Shape]:
    """The axes that visit `shape`, and the index that they make. A size of 1 needs no axis."""
    index = tuple(0 if extent == 1 else axis(f"i{n}") for n, extent in enumerate(shape))
    return tuple((i, n) for i, n in zip(index, shape, strict=True) if isinstance(i, DimExpr)), index


def statements(body: Body) -> Iterator[Statement]:
    """Every statement in `body`, at any depth."""
    for statement in body:
        yield statement
        if isinstance(statement, Loop | When | Scratch):
            yield from statements(statement.body)
        if isinstance(statement, When):
            yield from statements(statement.otherwise)


def values_in(body: Body) -> list[Scalar]:
    """The expressions at the top of the statements in `body`."""
    found = [s for s in statements(body) if isinstance(s, Store | Let)]
    return [s.value for s in found] + [
        s.dynamic for s in found if isinstance(s, Store) and s.dynamic is not None
    ]


def map_body(body: Body, value: Callable[[Scalar], Scalar], dim: Callable[[Dim], Dim]) -> Body:
    """`body` with its expressions passed through `value`, and its other sizes through `dim`."""

    def visit(s: Statement) -> Statement:
        match s:
            case Store():
                dynamic = None if s.dynamic is None else value(s.dynamic)
                return replace(s, offset=dim(s.offset), value=value(s.value), dynamic=dynamic)
            case Let():
                return Let(value(s.value))
            case Loop():
                return Loop(s.axis, dim(s.extent), each(s.body), s.kind, dim(s.width), dim(s.start))
            case When():
                return When(dim(s.guard), each(s.body), each(s.otherwise))
            case Scratch():
                return Scratch(s.buffer, dim(s.size), each(s.body))
            case Call():
                pointers = tuple((buffer, dim(offset)) for buffer, offset in s.pointers)
                return Call(s.routine, pointers, tuple(map(dim, s.sizes)))

    def each(inner: Body) -> Body:
        return tuple(map(visit, inner))

    return each(body)


def map_dims(body: Body, change: Callable[[Dim], Dim]) -> Body:
    """`body` with every size and offset passed through `change`."""
    return map_body(body, lambda root: rewrite(root, lambda node: node.with_dims(change)), change)


def substitute_body(body: Body, values: Mapping[DimExpr, Dim]) -> Body:
    return map_body(body, lambda x: substitute(x, values), lambda x: dx.substitute(x, values))


def dims_in(body: Body) -> list[Dim]:
    """Every size and offset in `body`."""
    found = [dim for node in walk(*values_in(body)) for dim in node.dims]
    map_body(body, lambda value: value, lambda dim: found.append(dim) or dim)
    return list(dict.fromkeys(found))


def written_in(body: Body) -> frozenset[Buffer]:
    """The buffers that `body` may write. A routine writes only its first one."""
    found = {node.info[0] for node in walk(*values_in(body)) if node.kind == "keep"}
    for s in statements(body):
        if isinstance(s, Store | Call):
            found.add(s.buffer if isinstance(s, Store) else s.pointers[0][0])
    return frozenset(found)
