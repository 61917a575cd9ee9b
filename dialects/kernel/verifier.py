"""What a kernel's ops cannot check alone: the scopes of names, and where each op may stand."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from typing import Any

from xdsl.ir import Block, Operation, Region, SSAValue

from ...errors import ModelError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from .. import scalar
from ..base import Op, blaming, expect, label_of
from ..literals import op_symbols, symbols_in
from ..scalar import ACROSS, ATOMICS, LoopKind, MemorySpace, Opcode, ReduceKind
from ..scalar.structured import RowGuard
from . import ops
from .kernel import THREADS, Kernel, Schedule
from .signatures import is_arithmetic

MAX_STACK_BYTES = 1 << 17
"""A larger scratch buffer comes from the heap, through the call's frame."""
MAX_SHARED_BYTES = 48 << 10

_ONLY_STORED = frozenset([*ATOMICS, Opcode.ONLY_IF])
_FOUR_VALUED = frozenset(
    [Opcode.MMA_F16, Opcode.MMA_BF16, Opcode.FRAGMENTS, Opcode.FLIPPED_FRAGMENTS]
)
_ON_GPU = (
    _ONLY_STORED
    | _FOUR_VALUED
    | {*ACROSS, Opcode.PACK_F16, Opcode.PACK_BF16, Opcode.ELEMENT, Opcode.FLUSHED_EXP2}
)
_LAST_OPERANDS: dict[Opcode | None, Container[int]] = {
    Opcode.PANEL: range(1, ops.MAX_WIDTH + 1),
    Opcode.CODE: (2, 4, 8),
    Opcode.SCORED: range(len(RowGuard)),
}
THREAD_AXES = tuple(map(scalar.axis, ("block", "x", "y")))
"""The axes of a GPU's block loop and thread loops."""


@dataclass(frozen=True)
class _Scope:
    """What is known at a statement."""

    names: frozenset[str]
    buffers: Mapping[str, DType]
    loops: frozenset[LoopKind] = frozenset()
    """The kinds of the loops around it."""
    lanes: frozenset[str] = frozenset()
    """The axis of the vector loop around it, if there is one."""


def _opcode(op: Operation | Block) -> Opcode | None:
    return Opcode(op.props.kind) if isinstance(op, ops.ApplyOp) else None


class _Verifier:
    def __init__(self, schedule: Schedule | None) -> None:
        self.schedule = schedule
        self.free: dict[SSAValue, dict[str, Operation]] = {}
        """The symbols that each value depends on, each with an op that names it."""

    def block(self, block: Block, scope: _Scope) -> None:
        for op in block.ops:
            with blaming(label_of(op)):
                if isinstance(op, ops.Expression):
                    self.expression(op, scope)
                elif isinstance(op, ops.STATEMENTS):
                    self.statement(op, scope)
                else:
                    raise ModelError("this op cannot stand in a kernel")

    def buffer(self, name: str, scope: _Scope, dtype: DType | None = None) -> None:
        expect(name in scope.buffers, f'there is no buffer "{name}" here')
        held = scope.buffers[name]
        expect(dtype in (None, held), f'the buffer "{name}" holds {held}, not {dtype}')

    def expression(self, op: ops.Expression, scope: _Scope) -> None:
        attrs = op.attrs
        free: dict[str, Operation] = dict.fromkeys(op_symbols(op), op)
        for x in op.operands:
            free = self.free[x] | free
        if isinstance(op, ops.ReduceOp):
            for symbol, _ in attrs["axes"]:
                del free[str(symbol)]
        self.free[op.result] = free
        opcode = _opcode(op)
        _check_structure(op, opcode)
        if isinstance(op, ops.ReduceOp) or (opcode and is_arithmetic(opcode)):
            dtype = ops.element_type_of(op.operands[0])
            expect(dtype.working is dtype, f"arithmetic on {dtype} is done in {dtype.working}")
        if isinstance(op, ops.LoadOp | ops.StoreThroughOp):
            self.buffer(attrs["buffer"], scope, op.dtype)
        elif isinstance(op, ops.LoadWordOp):
            self.buffer(attrs["buffer"], scope)
            held = scope.buffers[attrs["buffer"]]
            expect(held.size < op.dtype.size, f"a {op.dtype} does not hold several {held}")
            expect(self.schedule is not Schedule.CUDA, "a GPU's kernel cannot load words")
        elif isinstance(op, ops.PrefetchOp):
            self.buffer(attrs["buffer"], scope)
        elif isinstance(op, ops.InterleaveOp):
            is_vector = all(scope.lanes & self.free[x].keys() for x in op.operands)
            expect(is_vector, "both operands must depend on the axis of a vector loop around it")
        elif opcode and opcode in _ON_GPU:
            expect(LoopKind.BLOCK in scope.loops, f"{opcode} must stand in a GPU's block loop")
            _check_gpu_operation(op, opcode)

    def bound(self, free: Mapping[str, Operation], scope: _Scope) -> None:
        for name in sorted(free.keys() - scope.names):
            what = "axis" if name.startswith(scalar.AXIS_SIGIL) else "size"
            with blaming(label_of(free[name])):
                raise ModelError(f"the {what} {name} is not bound where this op is used")

    def statement(self, op: Op, scope: _Scope) -> None:
        attrs = op.attrs
        used = symbols_in(tuple(x for name, x in attrs.items() if name != "axis"))
        self.bound(dict.fromkeys(used, op), scope)
        for x in op.operands:
            self.bound(self.free[x], scope)
        if not isinstance(op, ops.StoreOp):
            expect(not used & scope.lanes, "only a store's offset may depend on a vector axis")
        in_launch = LoopKind.BLOCK in scope.loops
        match op:
            case ops.StoreOp() | ops.LetOp():
                on_host = self.schedule is Schedule.CUDA and not in_launch
                expect(not on_host, "on a GPU, this op must stand in a block loop")
                if isinstance(op, ops.StoreOp):
                    self.buffer(attrs["buffer"], scope, ops.element_type_of(op.value))
            case ops.LoopOp():
                self.block(op.body.block, self.loop(attrs, scope))
            case ops.BindOp():
                on_host = self.schedule is Schedule.CUDA and not in_launch
                expect(not on_host, "on a GPU, this op must stand in a block loop")
                is_uniform = not scope.lanes & self.free[op.value].keys()
                expect(is_uniform, "the value must not depend on a vector axis")
                names = attrs["axis"].symbols
                inner = replace(scope, names=scope.names | names, lanes=scope.lanes - names)
                self.block(op.body.block, inner)
            case ops.WhenOp():
                for region in op.regions:
                    self.block(region.block, scope)
            case ops.ScratchOp():
                self.block(op.body.block, self.scratch(attrs, scope))
            case ops.BarrierOp():
                expect(in_launch, "a barrier must stand in a GPU's block loop")
                self.buffer(attrs["buffer"], scope)
            case _:
                expect(not in_launch, "a GPU's threads cannot call a routine")
                for name, _ in attrs["pointers"]:
                    self.buffer(name, scope)

    def loop(self, attrs: Mapping[str, Any], scope: _Scope) -> _Scope:
        kind, axis = LoopKind(attrs["kind"]), attrs["axis"]
        is_cuda, in_launch = self.schedule is Schedule.CUDA, LoopKind.BLOCK in scope.loops
        if kind in (LoopKind.BLOCK, LoopKind.THREAD):
            expect(is_cuda, f'a {kind} loop needs schedule = "cuda"')
            is_nested_well = in_launch == (kind is LoopKind.THREAD)
            expect(is_nested_well, "thread loops stand in a block loop, and block loops do not")
            block, *threads = THREAD_AXES
            axes = [block] if kind is LoopKind.BLOCK else threads
            expect(axis in axes, f"the axis of a {kind} loop is {' or '.join(map(str, axes))}")
        elif is_cuda:
            is_allowed = kind is LoopKind.SERIAL or (in_launch and kind is not LoopKind.PARALLEL)
            expect(is_allowed, f"a {kind} loop cannot stand here in a GPU's kernel")
        if kind is LoopKind.PARALLEL:
            expect(self.schedule is not Schedule.ROUTINE, "a routine cannot have a parallel loop")
        if kind in (LoopKind.PARALLEL, LoopKind.VECTOR):
            for outer in {kind, LoopKind.VECTOR} & scope.loops:
                raise ModelError(f"a {kind} loop cannot stand in a {outer} loop")
        is_vector = kind is LoopKind.VECTOR and attrs.get("width", 1) != 1
        lanes = axis.symbols if is_vector else scope.lanes - axis.symbols
        return _Scope(scope.names | axis.symbols, scope.buffers, scope.loops | {kind}, lanes)

    def scratch(self, attrs: Mapping[str, Any], scope: _Scope) -> _Scope:
        name, dtype = attrs["buffer"]
        expect(name not in scope.buffers, f'there is a buffer "{name}" already')
        most = dx.bounds(attrs["size"])[1] * dtype.size
        expect(most >= 0, "the size must not be negative")
        in_launch = LoopKind.BLOCK in scope.loops
        if attrs.get("space") == MemorySpace.SHARED:
            expect(in_launch, "shared memory must stand in a GPU's block loop")
            expect(most <= MAX_SHARED_BYTES, f"shared memory has {MAX_SHARED_BYTES} bytes at most")
        elif in_launch or self.schedule is Schedule.ROUTINE:
            expect(most <= MAX_STACK_BYTES, f"here a buffer has {MAX_STACK_BYTES} bytes at most")
        return replace(scope, buffers={**scope.buffers, name: dtype})


def _is_attention(op: Operation) -> bool:
    return isinstance(op, ops.ReduceOp) and op.props.kind == ReduceKind.ATTEND


def _check_structure(op: ops.Expression, opcode: Opcode | None) -> None:
    if allowed := _LAST_OPERANDS.get(opcode):
        last = op.operands[-1].owner
        is_allowed = isinstance(last, ops.ConstOp) and last.props.value in allowed
        expect(is_allowed, f"the last operand of {opcode} must be a constant in {allowed}")
    if opcode is Opcode.CODE:
        is_size = isinstance(op.operands[1].owner, ops.ConstOp | ops.IndexOp)
        expect(is_size, "the position of a code must be a constant or an index")
    if opcode is Opcode.SCORED:
        is_term = all(_is_attention(x.operation) for x in op.result.uses)
        expect(is_term, 'scored can only be the body of a reduction of kind "attend"')
    if _is_attention(op):
        is_whole = _opcode(op.operands[0].owner) is Opcode.SCORED and len(op.props.axes) == 1
        expect(is_whole, "an attention runs over one axis, and its body must be scored")


def _check_gpu_operation(op: ops.Expression, opcode: Opcode) -> None:
    users, owners = [x.operation for x in op.result.uses], [x.owner for x in op.operands]
    if opcode in _ONLY_STORED:
        is_stored = all(isinstance(x, ops.StoreOp) and x.dynamic is not op.result for x in users)
        expect(is_stored, f"{opcode} can only be the value of a store")
    if opcode in _FOUR_VALUED:
        is_unpacked = all(_opcode(x) is Opcode.ELEMENT for x in users)
        expect(is_unpacked, f"{opcode} gives four values, which only element can take")
    if opcode in (Opcode.FRAGMENTS, Opcode.FLIPPED_FRAGMENTS):
        expect(isinstance(owners[0], ops.LoadOp), "the operand must be a load")
    if opcode is Opcode.ELEMENT:
        source, position = owners
        expect(_opcode(source) in _FOUR_VALUED, "the first operand must have four values")
        is_fixed = isinstance(position, ops.ConstOp) and position.props.value in range(4)
        expect(is_fixed, "the position must be a constant from 0 to 3")
    if opcode in ACROSS:
        is_size = isinstance(owners[1], ops.ConstOp | ops.IndexOp)
        expect(is_size, "the number of threads must be a constant or an index")


def verify_body(kernel: Kernel, body: Region) -> None:
    """`kernel` gives the signature. Each op of `body` has been verified on its own."""
    buffers, names = {x.name: x.dtype for x in kernel.buffers}, frozenset(map(str, kernel.sizes))
    expect(len(buffers) == len(kernel.buffers), "two buffers have one name")
    expect(len(names) == len(kernel.sizes), "two sizes have one name")
    if kernel.schedule is not Schedule.ROUTINE:
        names |= THREADS.symbols
    _Verifier(kernel.schedule).block(body.block, _Scope(names, buffers))
