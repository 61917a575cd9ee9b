"""Turns the body of one launch into the function that each GPU thread runs."""

from __future__ import annotations

import itertools
from functools import partial

from xdsl.dialects import gpu
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ...dialects import device, scalar
from ...dialects.kernel import Kernel
from ...dialects.loop_types import INDEX
from ...dialects.scalar import (
    ATOMICS,
    Apply,
    Barrier,
    Body,
    Let,
    Loop,
    LoopKind,
    MemorySpace,
    Opcode,
    Scratch,
    Statement,
    Store,
)
from ...shape_infer import dim_expr as dx
from ..loops.memory import Address
from ..loops.scopes import Values
from ..loops.statements import Statements
from .expressions import ThreadExpressions, shared_memory
from .plan import BLOCK, X, Y


class ThreadStatements(Statements):
    """`allow_approximate` says that results are rounded to halves, which hides an ulp of f32."""

    def __init__(self, kernel: Kernel, allow_approximate: bool) -> None:
        super().__init__(kernel, partial(ThreadExpressions, allow_approximate=allow_approximate))
        places = {BLOCK: (gpu.BlockIdOp, "x"), X: (gpu.ThreadIdOp, "x"), Y: (gpu.ThreadIdOp, "y")}
        self._ids = {
            axis: self.code.add(
                kind, (), INDEX, dimension=gpu.DimensionAttr(gpu.DimensionEnum(name))
            )
            for axis, (kind, name) in places.items()
        }

    def build(self) -> FuncOp:
        written, (launch,) = scalar.written_in(self.kernel.body), self.kernel.body
        assert isinstance(launch, Loop)
        reads = [n for n, x in enumerate(self.kernel.buffers) if x not in written]
        self.body(self.kernel.body)
        facts = {device.KERNEL: reads, device.MOST_THREADS: launch.width}
        return self.code.function(self.kernel.name, **facts)

    def body(self, body: Body) -> list[SSAValue]:
        # A `Let` may wait for other threads, so it must come before what uses it is prepared.
        for _, run in itertools.groupby(body, lambda s: isinstance(s, Let) and s):
            super().body(tuple(run))
        return []

    def statement(self, s: Statement) -> None:
        match s:
            case Loop(kind=LoopKind.BLOCK | LoopKind.THREAD):
                value = self.sizes.value(0) if s.extent == 1 else self._ids[s.axis]
                with self.scopes.inside(names={str(s.axis): value}):
                    self.body(s.body)
            case Scratch(space=MemorySpace.SHARED):
                most = int(dx.bounds(s.size)[1])
                self.with_buffer(s, shared_memory(self.code, most, s.buffer.dtype))
            case Barrier():
                self.code.add(gpu.BarrierOp, ())
            case Store() if s.value.opcode is Opcode.ONLY_IF:
                condition, x = s.value.args
                store = partial(self.arm, (Store(s.buffer, s.offset, x, s.dynamic),))
                self.scopes.branch(self.expressions.value(condition), store, list)
            case Store(value=Apply(opcode=opcode)) if opcode in ATOMICS:
                self._atomic(s, ATOMICS[opcode])
            case _:
                super().statement(s)

    def _atomic(self, s: Store, combiner: Opcode) -> None:
        dtype = s.buffer.dtype
        if combiner is Opcode.ADD:
            kind = "fadd" if dtype.is_float else "add"
        else:
            kind = ("" if dtype.is_signed else "u") + (
                "max" if combiner is Opcode.MAXIMUM else "min"
            )
        x = self.expressions.value(s.value.args[0])

        def update(base: SSAValue, at: SSAValue) -> Values:
            self.code.native(device.Atomic, (x, base, at), kind=kind)
            return []

        self.memory.access(Address(s.buffer, s.offset, s.dynamic), 0, update)
