"""Converts between a kernel's body in memory and a region of `kernel` ops."""

from collections.abc import Mapping
from typing import Any

from xdsl.ir import Block, Region, SSAValue

from .. import scalar
from ..base import Op
from ..scalar import (
    Access,
    Apply,
    Barrier,
    Bind,
    Body,
    Buffer,
    Call,
    Choose,
    Condition,
    Const,
    Index,
    Interleave,
    Let,
    Load,
    LoadWord,
    Loop,
    LoopKind,
    MemorySpace,
    Opcode,
    Pointer,
    Prefetch,
    Reduce,
    ReduceKind,
    Scalar,
    Scratch,
    Statement,
    Store,
    StoreThrough,
    When,
)
from . import ops
from .kernel import Kernel, Schedule


def _expression(node: Scalar) -> tuple[type[Op], dict[str, Any]]:
    match node:
        case Apply():
            return ops.ApplyOp, {"kind": node.opcode}
        case Const():
            return ops.ConstOp, {"value": node.value}
        case Index():
            return ops.IndexOp, {"value": node.value}
        case Access():
            return _ACCESSES[type(node)], {"buffer": node.buffer.name, "offset": node.offset}
        case Reduce():
            return ops.ReduceOp, {"kind": node.kind, "axes": node.loops, "lanes": node.lanes}
        case Choose():
            return ops.ChooseOp, {"guard": node.condition.slack}
        case _:
            assert isinstance(node, Interleave)
            return ops.InterleaveOp, {"high": node.high}


_ACCESSES: dict[type[Access], type[Op]] = {
    Load: ops.LoadOp,
    LoadWord: ops.LoadWordOp,
    StoreThrough: ops.StoreThroughOp,
    Prefetch: ops.PrefetchOp,
}


class _Writer:
    """Writes one block. `values` has the expressions that stand in it or around it already."""

    def __init__(self, values: Mapping[Scalar, SSAValue], states_spaces: bool) -> None:
        self.block, self.values, self.states_spaces = Block(), dict(values), states_spaces

    def region(self, body: Body) -> Region:
        inner = _Writer(self.values, self.states_spaces)
        for statement in body:
            inner.block.add_op(inner.statement(statement))
        return Region(inner.block)

    def operands(self, *roots: Scalar) -> list[SSAValue]:
        values = self.values
        for node in scalar.walk(*(root for root in roots if root not in values)):
            if node not in values:
                kind, attrs = _expression(node)
                op = kind.make([values[x] for x in node.args], [ops.scalar_type(node.dtype)], attrs)
                self.block.add_op(op)
                values[node] = op.results[0]
        return [values[root] for root in roots]

    def statement(self, s: Statement) -> Op:
        attrs: dict[str, Any]
        match s:
            case Store():
                roots = [s.value] if s.dynamic is None else [s.value, s.dynamic]
                attrs = {"buffer": s.buffer.name, "offset": s.offset}
                attrs |= {"streaming": True} if s.streaming else {}
                return ops.StoreOp.make(self.operands(*roots), attrs=attrs)
            case Let():
                return ops.LetOp.make(self.operands(s.value))
            case Loop():
                attrs = {"axis": s.axis, "extent": s.extent, "kind": s.kind}
                attrs |= {"width": s.width} if s.width != 1 else {}
                attrs |= {"start": s.start} if s.start != 0 else {}
                return ops.LoopOp.make(attrs=attrs, regions=[self.region(s.body)])
            case Bind():
                value = self.operands(s.value)
                return ops.BindOp.make(value, attrs={"axis": s.axis}, regions=[self.region(s.body)])
            case When():
                regions = [self.region(s.body), self.region(s.otherwise)]
                return ops.WhenOp.make(attrs={"guard": s.condition.slack}, regions=regions)
            case Scratch():
                attrs = {"buffer": s.buffer, "size": s.size}
                attrs |= {"space": s.space} if self.states_spaces else {}
                return ops.ScratchOp.make(attrs=attrs, regions=[self.region(s.body)])
            case Barrier():
                return ops.BarrierOp.make(attrs={"buffer": s.buffer.name})
            case Call():
                pointers = [(x.buffer.name, x.offset) for x in s.pointers]
                attrs = {"routine": s.routine, "pointers": pointers, "sizes": s.sizes}
                return ops.CallOp.make(attrs=attrs)


def write_body(kernel: Kernel) -> Region:
    """Only a GPU has more than one memory space, so only its kernels state them."""
    return _Writer({}, kernel.schedule is Schedule.CUDA).region(kernel.body)


def _node(op: ops.Expression, args: list[Scalar], buffers: Mapping[str, Buffer]) -> Scalar:
    attrs = op.attrs
    match op:
        case ops.ApplyOp():
            return Apply(Opcode(attrs["kind"]), op.dtype, args)
        case ops.ConstOp():
            return scalar.const(attrs["value"], op.dtype)
        case ops.IndexOp():
            return Index(attrs["value"])
        case ops.LoadOp():
            return Load(buffers[attrs["buffer"]], attrs["offset"], *args)
        case ops.LoadWordOp():
            return LoadWord(buffers[attrs["buffer"]], attrs["offset"], op.dtype)
        case ops.StoreThroughOp():
            return StoreThrough(args[0], buffers[attrs["buffer"]], attrs["offset"])
        case ops.PrefetchOp():
            return Prefetch(args[0], buffers[attrs["buffer"]], attrs["offset"])
        case ops.ReduceOp():
            return Reduce(ReduceKind(attrs["kind"]), attrs["axes"], args[0], attrs["lanes"])
        case ops.ChooseOp():
            return Choose(Condition(attrs["guard"]), *args)
        case _:
            assert isinstance(op, ops.InterleaveOp)
            return Interleave(args[0], args[1], bool(attrs["high"]))


def read_body(region: Region, buffers: Mapping[str, Buffer], nodes: dict[SSAValue, Scalar]) -> Body:
    """The statements of a region that has been verified."""
    body: list[Statement] = []
    for op in region.block.ops:
        args = [nodes[x] for x in op.operands]
        if isinstance(op, ops.Expression):
            nodes[op.results[0]] = _node(op, args, buffers)
        else:
            assert isinstance(op, Op)
            body.append(_statement(op, args, buffers, nodes))
    return tuple(body)


def _statement(
    op: Op, args: list[Scalar], buffers: Mapping[str, Buffer], nodes: dict[SSAValue, Scalar]
) -> Statement:
    attrs = op.attrs
    match op:
        case ops.StoreOp():
            value, *dynamic = args
            streaming = bool(attrs.get("streaming"))
            return Store(
                buffers[attrs["buffer"]], attrs["offset"], value, *dynamic, streaming=streaming
            )
        case ops.LetOp():
            return Let(*args)
        case ops.LoopOp():
            attrs["kind"] = LoopKind(attrs["kind"])
            return Loop(body=read_body(op.body, buffers, nodes), **attrs)
        case ops.BindOp():
            return Bind(attrs["axis"], args[0], read_body(op.body, buffers, nodes))
        case ops.WhenOp():
            arms = (read_body(region, buffers, nodes) for region in op.regions)
            return When(Condition(attrs["guard"]), *arms)
        case ops.ScratchOp():
            buffer = Buffer(*attrs["buffer"])
            body = read_body(op.body, {**buffers, buffer.name: buffer}, nodes)
            space = MemorySpace(attrs.get("space", MemorySpace.PRIVATE))
            return Scratch(buffer, attrs["size"], body, space)
        case ops.BarrierOp():
            return Barrier(buffers[attrs["buffer"]])
        case _:
            output, *inputs = (Pointer(buffers[name], at) for name, at in attrs["pointers"])
            return Call(attrs["routine"], output, tuple(inputs), attrs["sizes"])
