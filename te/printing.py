"""Shows the loops of a kernel as text, in the user's names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ..dialects import scalar
from ..dialects.scalar import Body, Buffer, Loop, Scalar, Scratch, Store, When
from ..runtime.dtypes import DType
from ..shape_infer.dim_expr import Dim
from .loops import LoopBuilder
from .placement import Placement
from .tensor import Tensor

_SIGNS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shift_left": "<<",
    "shift_right": ">>",
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
}
_KINDS = {"free": "serial", "vector": "vectorize", "jam": "unroll"}
MAX_REPEATED = 100
"""A longer text that an element needs twice gets a name."""


class _Shown:
    """A tensor whose elements keep their index, which the kernel IR would make one offset."""

    def __init__(self, name: str, dtype: DType) -> None:
        self._buffer = Buffer(name, dtype)

    def __getitem__(self, index: Sequence[Any]) -> Scalar:
        args = [at if isinstance(at, Scalar) else scalar.index_value(at) for at in index]
        return Scalar.make("element", self._buffer.dtype.working, args, self._buffer.name)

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
    match x.kind:
        case "const":
            return _number(x.info[0], x.dtype)
        case "index":
            return str(x.info[0])
        case "element":
            return f"{x.info[0]}[{', '.join(args)}]"
        case "cast":
            return f"{x.dtype}({args[0]})"
        case "choose":
            return f"select({x.info[0]} >= 0, {', '.join(args)})"
        case "reduce":
            loops = ", ".join(f"{axis} < {extent}" for axis, extent in x.info[1])
            lanes = f" by {x.info[2]}" * (x.info[2] > 1)
            return f"{x.info[0].replace('dot', 'sum')}({loops}{lanes}: {args[0]})"
        case kind if kind in _SIGNS:
            args = [f"({a})" if y.kind == "index" and " " in a else a for a, y in zip(args, x.args)]
            if kind in ("add", "multiply") and x.args[1].kind == "const":
                args.reverse()
            return f"({args[0]} {_SIGNS[kind]} {args[1]})"
        case _:
            return f"{x.kind}({', '.join(args)})"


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
                yield f"if ({s.guard} >= 0)"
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
    body = _Builder(placement, places, lambda x, _: _Shown(x.name[1:], x.dtype)).build()
    names = {str(symbol): name for symbol, name in placement.names.items()}
    return [re.sub(r"\b_[ir]\d+\b", lambda m: names.get(m[0], m[0]), x) for x in _lines(body)]
