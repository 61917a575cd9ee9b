"""Turns a scheduled kernel into a function of `scf`, `vector`, `memref` and `arith` ops."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from ...dialects import native, scalar
from ...dialects.kernel import THREADS, Kernel
from ...dialects.scalar import Body, Buffer, Call, Let, Loop, Scratch, Statement, Store, When
from ...runtime import frame
from ...shape_infer import dim_expr as dx
from ...shape_infer.spans import span
from ..schedule.steps import unrolled
from .code import INDEX, WORDS, memory_type
from .values import ValueCode

MAX_STACK_BYTES = 1 << 17


def _is_on_stack(s: Scratch) -> bool:
    return dx.bounds(s.size)[1] * s.buffer.dtype.size <= MAX_STACK_BYTES


def _heap_scratches(body: Body) -> list[Scratch]:
    return [s for s in scalar.statements(body) if isinstance(s, Scratch) and not _is_on_stack(s)]


def _share(scratch: Scratch, loop: Loop) -> dx.Dim:
    """How many elements each thread needs for `scratch`, in any iteration of `loop`."""
    loops = [x for x in scalar.statements((loop,)) if isinstance(x, Loop)]
    ends: dict[dx.DimExpr, dx.Dim] = {}
    for x in loops if scalar.axes_in([scratch.size]) else ():
        if any(s is scratch for s in scalar.statements(x.body)):
            ends[x.axis] = x.start + x.extent
    found = span(scratch.size, ends)
    return dx.ceildiv(dx.maximum(found[1], 0) if found else scratch.size, 64) * 64


class KernelCode(ValueCode):
    """A kernel takes the call's frame, its buffers and its sizes. A routine takes no frame."""

    def __init__(self, kernel: Kernel, native_lanes: int, features: frozenset[str]) -> None:
        own = [] if kernel.schedule == "routine" else [WORDS]
        pointers = [memory_type(x.dtype) for x in kernel.buffers]
        super().__init__([*own, *pointers, *[INDEX] * len(kernel.sizes)], native_lanes, features)
        self.kernel, args = kernel, self.entry.args[len(own) :]
        self.buffers.update(zip(kernel.buffers, args))
        self.scope.names.update(zip(map(str, kernel.sizes), args[len(pointers) :]))
        self._reserved: dict[Buffer, SSAValue] = {}
        if own:
            self.frame = self.entry.args[0]
            self.scope.names[str(THREADS)] = self.load(self.frame, self.size(frame.THREADS))

    def build(self) -> FuncOp:
        self.body(self.kernel.body)
        return self.function(self.kernel.name)

    def body(self, body: Body) -> list[SSAValue]:
        for flat, group in itertools.groupby(body, lambda s: isinstance(s, Store | Let)):
            batch = tuple(group)
            if flat:
                self.prepare(scalar.values_in(batch), scalar.written_in(batch))
            for statement in batch:
                self.statement(statement)
        return []

    def statement(self, s: Statement) -> None:
        match s:
            case Store():
                names = dx.symbols(s.offset) | (
                    frozenset() if s.dynamic is None else s.dynamic.axes
                )
                x = self.value(s.value, self.width(names | s.value.axes))
                self.write(s.buffer, s.offset, x, s.dynamic, s.streaming)
            case Let():
                self.scope.pinned[s.value] = self.value(s.value)
            case When():
                arms = [lambda x=x: self._arm(x) for x in (s.body, s.otherwise)]
                self.branch(self.holds(s.guard), *arms)
            case Scratch():
                self._scratch(s)
            case Call():
                pointers = [self.offset(self.buffers[x], self.size(at)) for x, at in s.pointers]
                self.call(s.routine, *pointers, *map(self.size, s.sizes))
                self.forget(s.pointers[0][0])
            case Loop():
                self.loop_statement(s)

    def _arm(self, body: Body) -> list[SSAValue]:
        self.scope.closed = True
        return self.body(body)

    def loop_statement(self, s: Loop) -> None:
        writes, step = scalar.written_in(s.body), lambda _: self.body(s.body)
        if s.kind == "parallel":
            self._parallel(s)
        elif s.kind in ("unroll", "jam") and isinstance(s.extent, int):
            self.body(unrolled(s))
        elif s.kind == "vector" and isinstance(s.width, int) and s.width > 1:
            for part in self.vector_parts(s.start, s.extent, s.width):
                self.run_vector(s.axis, part, (), step, writes=writes)
        else:
            self.run(s.axis, s.start, s.extent, (), step, writes=writes)

    def _with_memory(self, counts: list[tuple[Scratch, dx.Dim]], then: Callable[[], None]) -> None:
        """Runs `then` with heap memory reserved. If there is none, the frame says so."""
        if not counts:
            then()
            return
        (s, count), *rest = counts
        size = self.size(count * s.buffer.dtype.size)
        memory = self.call("anyshape_alloc", self.frame, size, result=memory_type(s.buffer.dtype))
        self._reserved[s.buffer] = memory

        def use() -> list[SSAValue]:
            self._with_memory(rest, then)
            self.call("anyshape_free", self.frame, memory)
            return []

        address = self.convert("ptrtoint", memory, INDEX)
        self.branch(self.compare("ne", address, self.size(0)), use, list)
        del self._reserved[s.buffer]

    def _scratch(self, s: Scratch) -> None:
        def use() -> None:
            self.buffers[s.buffer] = self._reserved.get(s.buffer) or self.alloca(
                max(int(dx.bounds(s.size)[1]), 1), memory_type(s.buffer.dtype)
            )
            with self.inside(writes=frozenset([s.buffer])):
                self.body(s.body)

        self._with_memory(
            [] if _is_on_stack(s) or s.buffer in self._reserved else [(s, s.size)], use
        )

    def _parallel(self, s: Loop) -> None:
        shares = {x.buffer: (x, _share(x, s)) for x in _heap_scratches(s.body)}
        writes = scalar.written_in(s.body)

        def task(position: SSAValue, _: object) -> list[SSAValue]:
            self.scope.names[str(s.axis)] = position
            return self.body(s.body)

        def launch() -> None:
            block = Block(arg_types=[INDEX] * 3)
            with self.inside(block, closed=True, writes=writes):
                for buffer, (_, share) in shares.items():
                    own = self.op("muli", block.args[2], self.size(share))
                    self._reserved[buffer] = self.offset(self._reserved[buffer], own)
                ends = [self.op("addi", x, self.size(s.start)) for x in block.args[:2]]
                self.loop([*ends, self.size(1)], (), task, writes=writes)
                if any(isinstance(x, Store) and x.streaming for x in scalar.statements(s.body)):
                    self.add(native.Fence, ())
            xs = [self.frame, self.size(s.extent), self.size(s.width)]
            self.structure(native.Parallel, xs, (), block)

        self._with_memory(
            [(x, share * dx.minimum(THREADS, s.extent)) for x, share in shares.values()], launch
        )
