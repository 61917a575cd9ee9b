"""Shows the loops of a kernel as text, in the user's names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Self

from ..dialects import scalar
from ..dialects.scalar import (
    Body,
    Buffer,
    Choose,
    Const,
    Index,
    Loop,
    LoopKind,
    Opcode,
    Reduce,
    ReduceKind,
    Scalar,
    Scratch,
    Store,
    When,
)
from ..runtime.dtypes import DType
from ..shape_infer.dim_expr import Dim
from .loops import LoopBuilder
from .placement import Placement
from .tensor import Tensor

_SIGNS: dict[Opcode | None, str] = {
    Opcode.ADD: "+",
    Opcode.SUBTRACT: "-",
    Opcode.MULTIPLY: "*",
    Opcode.DIVIDE: "/",
    Opcode.FLOOR_DIVIDE: "//",
    Opcode.REMAINDER: "%",
    Opcode.AND: "&",
    Opcode.OR: "|",
    Opcode.XOR: "^",
    Opcode.SHIFT_LEFT: "<<",
    Opcode.SHIFT_RIGHT: ">>",
    Opcode.EQUAL: "==",
    Opcode.NOT_EQUAL: "!=",
    Opcode.LESS: "<",
    Opcode.LESS_EQUAL: "<=",
}
_KINDS = {LoopKind.FREE: "serial", LoopKind.VECTOR: "vectorize", LoopKind.JAM: "unroll"}
MAX_REPEATED = 100
"""A longer text that an element needs twice gets a name."""


class _Element(Scalar):
    """The element of `tensor` at the operands. It is only ever printed."""

    __slots__ = ("tensor",)
    tensor: str

    def __new__(cls, tensor: str, dtype: DType, index: Sequence[Scalar]) -> Self:
        return cls._intern(dtype, tuple(index), tensor)


class _Shown:
    """A tensor whose elements keep their index, which the kernel IR would make one offset."""

    def __init__(self, name: str, dtype: DType) -> None:
        self._buffer = Buffer(name, dtype)

    def __getitem__(self, index: Sequence[Any]) -> Scalar:
        args = [at if isinstance(at, Scalar) else scalar.index_value(at) for at in index]
        return _Element(self._buffer.name, self._buffer.dtype.working, args)

    def write(self, index: Sequence[Dim], value: Scalar) -> Store:
        return Store(self._buffer, 0, value, self[index])


class _Builder(LoopBuilder):
    def read(self, tensor: Tensor, index: Sequence[Any], guards: Sequence[Dim]) -> Scalar:
        return super().read(tensor, index, ())


def _number(value: Any, dtype: DType) -> str:
    if dtype.is_float:
        return f"{value:#.9g}f" if dtype is DType.f32 else f"{value:#.17g}"
    return str(value).lower()


def _node(x: Scalar, args: list[str]) -> str:
    match x:
        case Const():
            return _number(x.value, x.dtype)
        case Index():
            return str(x.value)
        case _Element():
            return f"{x.tensor}[{', '.join(args)}]"
        case Choose():
            return f"select({x.condition}, {', '.join(args)})"
        case Reduce():
            loops = ", ".join(f"{axis} < {extent}" for axis, extent in x.loops)
            lanes = f" by {x.lanes}" if x.lanes > 1 else ""
            kind = ReduceKind.SUM if x.kind is ReduceKind.DOT else x.kind
            return f"{kind}({loops}{lanes}: {args[0]})"
        case _ if x.opcode is Opcode.CAST:
            return f"{x.dtype}({args[0]})"
        case _ if x.opcode in _SIGNS:
            args = [
                f"({a})" if isinstance(y, Index) and " " in a else a for a, y in zip(args, x.args)
            ]
            if x.opcode in (Opcode.ADD, Opcode.MULTIPLY) and isinstance(x.args[1], Const):
                args.reverse()
            return f"({args[0]} {_SIGNS[x.opcode]} {args[1]})"
        case _:
            return f"{x.opcode}({', '.join(args)})"


def _store(s: Store) -> Iterator[str]:
    assert s.dynamic is not None
    nodes, texts = scalar.walk(s.value, s.dynamic), {}
    uses = Counter(arg for x in nodes for arg in x.args)
    for x in nodes:
        texts[x] = _node(x, [texts[arg] for arg in x.args])
        if uses[x] > 1 and len(texts[x]) > MAX_REPEATED:
            yield f"let t{len(texts)} = {texts[x]}"
            texts[x] = f"t{len(texts)}"
    yield f"{texts[s.dynamic]} = {texts[s.value]}"


def braced(lines: Any) -> list[str]:
    return ["{", *(f"  {line}" for line in lines), "}"]


def _lines(body: Body) -> Iterator[str]:
    for s in body:
        match s:
            case Loop():
                yield f"{_KINDS.get(s.kind, s.kind)} for ({s.axis}, 0, {s.extent})"
                yield from braced(_lines(s.body))
            case When():
                yield f"if ({s.condition})"
                yield from braced(_lines(s.body))
                yield from ["else", *braced(_lines(s.otherwise))] if s.otherwise else ()
            case Scratch():
                yield f"local {s.buffer.name}: {s.buffer.dtype}[{s.size}]"
                yield from _lines(s.body)
            case _:
                assert isinstance(s, Store)
                yield from _store(s)


def kernel_lines(placement: Placement, tensors: Sequence[Tensor]) -> list[str]:
    """`tensors` are the kernel's inputs and its result."""
    places = {x: _Shown(x.name, x.type) for x in tensors}
    body = _Builder(placement, places, lambda x, *_: _Shown(x.name, x.type)).build()
    names = {str(symbol): name for symbol, name in placement.names.items()}
    return [re.sub(r"\b_[ir]\d+\b", lambda m: names.get(m[0], m[0]), x) for x in _lines(body)]
