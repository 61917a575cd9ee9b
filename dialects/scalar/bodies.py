"""The statements of a kernel: loops, branches and stores around scalar expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr, Shape
from ...shape_infer.rules import linearize, strides
from .conditions import Condition
from .expressions import Axes, Buffer, Scalar, StoreThrough, axis, index_value, load
from .opcodes import LoopKind, MemorySpace
from .traversal import rewrite, substitute, walk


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

    def locate(self, places: Sequence[Dim | Scalar]) -> tuple[Shape, Scalar]:
        """The arguments of `read`, for positions of which some come from data."""
        first, *others = (
            x * index_value(stride)
            for x, stride in zip(places, strides(self.shape), strict=True)
            if isinstance(x, Scalar)
        )
        return tuple(0 if isinstance(x, Scalar) else x for x in places), sum(others, first)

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
    """Non-temporal: whole vectors, which must be aligned, bypass the caches."""


@dataclass(frozen=True, eq=False)
class Let(_HoldsScalars):
    """Computes `value` here. Later uses get this result, even if what it read has changed."""

    value: Scalar


@dataclass(frozen=True)
class Loop:
    """Runs `body` for `extent` values of `axis`, from `start` on. `kind` says what `width` is."""

    axis: DimExpr
    extent: Dim
    body: tuple[Statement, ...]
    kind: LoopKind = LoopKind.FREE
    width: Dim = 1
    start: Dim = 0


@dataclass(frozen=True, eq=False)
class Bind(_HoldsScalars):
    """Runs `body` once, with `axis` set to an i64 from data. A negative one counts as 0."""

    axis: DimExpr
    value: Scalar
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class When:
    """Runs `body` if `condition` holds, else `otherwise`."""

    condition: Condition
    body: tuple[Statement, ...]
    otherwise: tuple[Statement, ...] = ()


@dataclass(frozen=True)
class Scratch:
    """Gives `body` an uninitialised buffer of `size` elements."""

    buffer: Buffer
    size: Dim
    body: tuple[Statement, ...]
    space: MemorySpace = MemorySpace.PRIVATE


@dataclass(frozen=True)
class Barrier:
    """Waits for all threads of a GPU's block, whose stores to `buffer` can be read afterwards."""

    buffer: Buffer


class Pointer(NamedTuple):
    buffer: Buffer
    offset: Dim


@dataclass(frozen=True)
class Call:
    """Calls a routine of the target, such as a GEMM tile. It writes only `output`."""

    routine: str
    output: Pointer
    inputs: tuple[Pointer, ...]
    sizes: Shape

    @property
    def pointers(self) -> tuple[Pointer, ...]:
        return (self.output, *self.inputs)


Statement: TypeAlias = Store | Let | Loop | Bind | When | Scratch | Barrier | Call
Body: TypeAlias = tuple[Statement, ...]


def nest(axes: Axes, *body: Statement, kind: LoopKind | str = LoopKind.FREE) -> Body:
    for name, extent in reversed(axes):
        body = (Loop(name, extent, body, LoopKind(kind)),)
    return body


def spatial_axes(shape: Shape) -> tuple[Axes, Shape]:
    """The axes that visit `shape`, and the index that they make. A size of 1 needs no axis."""
    index = tuple(0 if extent == 1 else axis(f"i{n}") for n, extent in enumerate(shape))
    return tuple((i, n) for i, n in zip(index, shape, strict=True) if isinstance(i, DimExpr)), index


def statements(body: Body) -> Iterator[Statement]:
    """Every statement in `body`, at any depth."""
    for statement in body:
        yield statement
        if isinstance(statement, Loop | Bind | When | Scratch):
            yield from statements(statement.body)
        if isinstance(statement, When):
            yield from statements(statement.otherwise)


def values_in(body: Body) -> list[Scalar]:
    """The expressions at the top of the statements in `body`."""
    found = [s for s in statements(body) if isinstance(s, Store | Let | Bind)]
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
            case Bind():
                return Bind(s.axis, value(s.value), each(s.body))
            case When():
                return When(s.condition.map(dim), each(s.body), each(s.otherwise))
            case Scratch():
                return Scratch(s.buffer, dim(s.size), each(s.body), s.space)
            case Barrier():
                return s
            case Call():
                output, *inputs = (Pointer(x.buffer, dim(x.offset)) for x in s.pointers)
                return Call(s.routine, output, tuple(inputs), tuple(map(dim, s.sizes)))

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
    """The buffers that `body`, or another thread before one of its barriers, may write."""
    found = {node.buffer for node in walk(*values_in(body)) if isinstance(node, StoreThrough)}
    for s in statements(body):
        if isinstance(s, Store | Barrier):
            found.add(s.buffer)
        elif isinstance(s, Call):
            found.add(s.output.buffer)
    return frozenset(found)


def read_in(body: Body) -> frozenset[Buffer]:
    """The buffers that the expressions of `body` use."""
    return frozenset().union(*(x.buffers for x in values_in(body)))


def map_values(body: Body, change: Callable[[Scalar], Scalar]) -> Body:
    """`body` with the expression of each statement passed through `change`."""
    return map_body(body, change, lambda dim: dim)
