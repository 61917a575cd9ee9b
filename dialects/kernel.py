"""The `kernel` dialect: the kernel IR of `scalar.py` as ops, so that it prints and parses back.

A statement's expressions stand just before it. They name loop axes through their offsets, so
where they stand says nothing of when they run.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

from xdsl.ir import Block, Data, Dialect, Region, SSAValue, TypeAttribute
from xdsl.irdl import traits_def
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, NoTerminator

from ..errors import ModelError
from ..runtime.dtypes import DType
from ..shape_infer.dim_expr import DimExpr
from . import scalar
from .base import Op, define_op
from .scalar import Body, Buffer, Call, Let, Loop, Scalar, Scratch, Statement, Store, When

THREADS = DimExpr.symbol("threads")
"""A size that every kernel knows without being given it."""


@dataclass(frozen=True)
class Kernel:
    """`schedule` names the target whose schedule has been applied, or is "routine" for callees."""

    name: str
    buffers: tuple[Buffer, ...]
    sizes: tuple[DimExpr, ...]
    body: Body
    schedule: str | None = None


class ScalarType(Data[DType], TypeAttribute):
    name = "kernel.scalar"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> DType:
        with parser.in_angle_brackets():
            if (name := parser.parse_identifier()) not in DType.__members__:
                parser.raise_error(f"element type {name} is not supported")
            return DType[name]

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


_scalar_type = cache(ScalarType)

_INFO = {
    "const": ("value",),
    "index": ("value",),
    "load": ("buffer", "offset"),
    "keep": ("buffer", "offset"),
    "prefetch": ("buffer", "offset"),
    "reduce": ("kind", "axes", "lanes"),
    "choose": ("guard",),
    "zip": ("high",),
}
"""The attributes of the expressions that have an op of their own. The rest are `kernel.apply`."""
_REGIONS = {"loop": 1, "when": 2, "scratch": 1, "store": 0, "let": 0, "call": 0, "apply": 0}
_OPS: dict[str, type[Op]] = {
    name: define_op(f"kernel.{name}", Op, NoTerminator(), region_count=_REGIONS.get(name, 0))
    for name in (*_INFO, *_REGIONS)
}


class Func(Op):
    name = "kernel.func"
    region_count = 1
    traits = traits_def(NoTerminator(), IsolatedFromAbove())

    @staticmethod
    def of(kernel: Kernel) -> Func:
        attrs = {"name": kernel.name, "buffers": kernel.buffers, "sizes": kernel.sizes}
        attrs |= {"schedule": kernel.schedule} if kernel.schedule else {}
        return Func.make(attrs=attrs, regions=[_write(kernel.body, {})])

    def read(self) -> Kernel:
        try:
            attrs = self.attrs
            buffers = tuple(Buffer(*pair) for pair in attrs["buffers"])
            body = _read(self.regions[0], {x.name: x for x in buffers}, {})
            return Kernel(attrs["name"], buffers, attrs["sizes"], body, attrs.get("schedule"))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ModelError(f"malformed kernel: {error!r}") from None

    def check(self) -> None:
        self.read()


def _write(body: Body, outer: dict[Scalar, SSAValue]) -> Region:
    block, values = Block(), dict(outer)

    def add(name: str, xs: Any = (), types: Any = (), regions: Any = (), /, **attrs: Any) -> Op:
        block.add_op(op := _OPS[name].make(xs, types, attrs, regions=regions))
        return op

    def operands(*roots: Scalar) -> list[SSAValue]:
        for node in scalar.walk(*(root for root in roots if root not in values)):
            if node not in values:
                info = [x.name if isinstance(x, Buffer) else x for x in node.info]
                own = node.kind in _INFO
                attrs = dict(zip(_INFO[node.kind], info)) if own else {"kind": node.kind}
                xs, types = [values[x] for x in node.args], [_scalar_type(node.dtype)]
                values[node] = add(node.kind if own else "apply", xs, types, **attrs).results[0]
        return [values[root] for root in roots]

    for s in body:
        match s:
            case Store():
                xs = operands(s.value, *[] if s.dynamic is None else [s.dynamic])
                flags = {"streaming": True} if s.streaming else {}
                add("store", xs, buffer=s.buffer.name, offset=s.offset, **flags)
            case Let():
                add("let", operands(s.value))
            case Loop():
                attrs = {"axis": s.axis, "extent": s.extent, "kind": s.kind}
                attrs |= {"width": s.width} if s.width != 1 else {}
                attrs |= {"start": s.start} if s.start != 0 else {}
                add("loop", (), (), [_write(s.body, values)], **attrs)
            case When():
                add(
                    "when",
                    (),
                    (),
                    [_write(x, values) for x in (s.body, s.otherwise)],
                    guard=s.guard,
                )
            case Scratch():
                add("scratch", (), (), [_write(s.body, values)], buffer=s.buffer, size=s.size)
            case Call():
                pointers = [(buffer.name, offset) for buffer, offset in s.pointers]
                add("call", routine=s.routine, pointers=pointers, sizes=s.sizes)
    return Region(block)


def _read(region: Region, buffers: dict[str, Buffer], values: dict[SSAValue, Scalar]) -> Body:
    body: list[Statement] = []
    for op in region.block.ops:
        kind, attrs = op.name.removeprefix("kernel."), op.attrs  # pyright: ignore[reportAttributeAccessIssue]
        xs = [values[x] for x in op.operands]
        if kind == "scratch":
            buffer = Buffer(*attrs["buffer"])
            inner = _read(op.regions[0], buffers | {buffer.name: buffer}, values)
            body.append(Scratch(buffer, attrs["size"], inner))
            continue
        if "buffer" in attrs:
            attrs["buffer"] = buffers[attrs["buffer"]]
        regions = [_read(inner, buffers, values) for inner in op.regions]
        match kind:
            case "store":
                body.append(Store(value=xs[0], dynamic=xs[1] if xs[1:] else None, **attrs))
            case "let":
                body.append(Let(*xs))
            case "loop":
                body.append(Loop(body=regions[0], **attrs))
            case "when":
                body.append(When(attrs["guard"], *regions))
            case "call":
                pointers = tuple((buffers[name], offset) for name, offset in attrs["pointers"])
                body.append(Call(attrs["routine"], pointers, attrs["sizes"]))
            case _:
                info = [] if kind == "apply" else [attrs[name] for name in _INFO[kind]]
                kind, dtype = attrs["kind"] if kind == "apply" else kind, op.results[0].type.data  # pyright: ignore[reportAttributeAccessIssue]
                values[op.results[0]] = Scalar.make(kind, dtype, xs, *info)
    return tuple(body)


def dialect() -> Dialect:
    return Dialect("kernel", [Func, *_OPS.values()], [ScalarType])
