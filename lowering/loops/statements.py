"""Turns a scheduled kernel into a function of `scf`, `vector`, `memref` and `arith` ops."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from ...dialects import native, scalar
from ...dialects.kernel import THREADS, Kernel, Schedule
from ...dialects.kernel.verifier import MAX_STACK_BYTES
from ...dialects.loop_types import INDEX, WORDS, memory_type
from ...dialects.scalar import (
    Barrier,
    Bind,
    Body,
    Buffer,
    Call,
    Let,
    Loop,
    LoopKind,
    Opcode,
    Scratch,
    Statement,
    Store,
    When,
)
from ...errors import UnsupportedError
from ...runtime import frame
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ...shape_infer.spans import span
from ..schedule.steps import unrolled
from .code import Code
from .expressions import Expressions
from .memory import Address
from .ranges import run_range, run_vectors, vector_ranges
from .scopes import Scopes
from .sizes import Sizes


def _is_on_stack(s: Scratch) -> bool:
    return dx.bounds(s.size)[1] * s.buffer.dtype.size <= MAX_STACK_BYTES


def _is_few_stores(s: Loop) -> bool:
    """Whether scalar stores beat the masked one that the vector loop `s` would be."""
    return s.extent in (1, 3) and all(isinstance(x, Store) and not x.value.axes for x in s.body)


def _is_repeatable(s: Loop) -> bool:
    """Whether running an iteration of `s` a second time changes nothing."""
    is_plain = all(isinstance(x, Store) and x.dynamic is None and not x.streaming for x in s.body)
    return is_plain and not scalar.written_in(s.body) & scalar.read_in(s.body)


def _interleaved(batch: Body, axis: DimExpr) -> list[Store]:
    """The first stores of `batch`, if together they fill a run of memory, each every few places."""
    first = batch[0]
    stride = dx.stride_along(first.offset, axis) if isinstance(first, Store) else None
    if not isinstance(first, Store) or not isinstance(stride, int) or not 2 <= stride <= len(batch):
        return []
    stores = [
        s for n, s in enumerate(batch[:stride])
        if isinstance(s, Store) and (s.buffer, s.offset) == (first.buffer, first.offset + n)
        and s.dynamic is None and s.buffer not in s.value.buffers
    ]  # fmt: skip
    return stores if len(stores) == stride else []


def _share(scratch: Scratch, loop: Loop) -> Dim:
    """How many elements each thread needs for `scratch`, in any iteration of `loop`."""
    loops = [x for x in scalar.statements((loop,)) if isinstance(x, Loop)]
    ends: dict[DimExpr, Dim] = {}
    for x in loops if scalar.axes_in([scratch.size]) else ():
        if any(s is scratch for s in scalar.statements(x.body)):
            ends[x.axis] = x.start + x.extent
    found = span(scratch.size, ends)
    return dx.ceildiv(dx.maximum(found[1], 0) if found else scratch.size, 64) * 64


class Statements:
    """A kernel takes the call's frame, its buffers and its sizes. A routine takes no frame.

    `make_expressions` gives the target's `Expressions`. A target with statements of its own
    overrides `statement`.
    """

    def __init__(self, kernel: Kernel, make_expressions: Callable[[Sizes], Expressions]) -> None:
        has_frame = kernel.schedule is not Schedule.ROUTINE
        types = [*(memory_type(x.dtype) for x in kernel.buffers), *[INDEX] * len(kernel.sizes)]
        self.kernel, self.code = kernel, Code([WORDS, *types] if has_frame else types)
        self.scopes = Scopes(self.code)
        self.sizes = Sizes(self.scopes)
        self.expressions = make_expressions(self.sizes)
        self.memory = self.expressions.memory
        self._reserved: dict[Buffer, SSAValue] = {}
        """The heap memory of scratch buffers, which is allocated outside parallel loops."""
        args, names = iter(self.code.entry.args), self.scopes.current.names
        if has_frame:
            self.frame = next(args)
            names[str(THREADS)] = self.code.load(self.frame, self.sizes.value(frame.THREADS))
        self.memory.buffers.update(zip(kernel.buffers, args))
        names.update(zip(map(str, kernel.sizes), args))

    def build(self) -> FuncOp:
        self.body(self.kernel.body)
        return self.code.function(self.kernel.name)

    def body(self, body: Body) -> list[SSAValue]:
        for is_flat, group in itertools.groupby(body, lambda s: isinstance(s, Store | Let)):
            batch = tuple(group)
            if is_flat:
                roots, written = scalar.values_in(batch), scalar.written_in(batch)
                self.expressions.reductions.prepare(roots, written)
            lanes = self.scopes.current.lanes
            may_shuffle = is_flat and lanes and not lanes.mask and self.memory.max_shuffled_stride
            while may_shuffle and lanes and batch and (stores := _interleaved(batch, lanes.axis)):
                xs = [self.expressions.value(s.value, lanes.width) for s in stores]
                self.memory.store_interleaved(stores[0].buffer, stores[0].offset, xs)
                batch = batch[len(stores) :]
            for statement in batch:
                self.statement(statement)
        return []

    def statement(self, s: Statement) -> None:
        match s:
            case Store():
                names = dx.symbols(s.offset) | s.value.axes
                names |= frozenset() if s.dynamic is None else s.dynamic.axes
                x = self.expressions.value(s.value, self.scopes.width(names))
                self.memory.store(Address(s.buffer, s.offset, s.dynamic), x, s.streaming)
            case Let():
                self.scopes.current.pinned[s.value] = self.expressions.value(s.value)
            case When():
                arms = [partial(self.arm, x) for x in (s.body, s.otherwise)]
                self.scopes.branch(self.sizes.holds(s.condition), *arms)
            case Bind():
                value = self.expressions.value(scalar.apply(Opcode.MAXIMUM, s.value, 0))
                names = {str(s.axis): self.code.convert("index", value, INDEX)}
                with self.scopes.inside(names=names, writes=scalar.written_in(s.body)):
                    self.body(s.body)
            case Scratch():
                self._scratch(s)
            case Call():
                pointers = list(map(self.memory.pointer, s.pointers))
                self.code.call(s.routine, *pointers, *map(self.sizes.value, s.sizes))
                self.scopes.forget(s.output.buffer)
            case Loop():
                self._loop(s)
            case Barrier():
                raise UnsupportedError("a barrier needs a GPU")

    def arm(self, body: Body) -> list[SSAValue]:
        """The body of a branch, out of which nothing is hoisted."""
        self.scopes.current.closed = True
        return self.body(body)

    def _loop(self, s: Loop) -> None:
        writes, step = scalar.written_in(s.body), lambda _: self.body(s.body)
        if s.kind is LoopKind.PARALLEL:
            self._parallel(s)
        elif s.kind in (LoopKind.UNROLL, LoopKind.JAM) and isinstance(s.extent, int):
            self.body(unrolled(s))
        elif (
            s.kind is LoopKind.VECTOR
            and isinstance(s.width, int)
            and s.width > 1
            and not _is_few_stores(s)
        ):
            may_repeat = self.memory.max_shuffled_stride and _is_repeatable(s)
            first = s.start if may_repeat else None
            for part in vector_ranges(s.start, s.extent, s.width, self.expressions.native_lanes):
                run_vectors(self.sizes, s.axis, part, step, writes=writes, repeatable_from=first)
        else:
            run_range(self.sizes, s.axis, s.start, s.extent, step, writes=writes)

    def _with_heap(self, counts: list[tuple[Buffer, Dim]], then: Callable[[], None]) -> None:
        """Runs `then` with memory reserved for each buffer. If there is none, the frame says so."""
        if not counts:
            then()
            return
        code, ((buffer, count), *rest) = self.code, counts
        size = self.sizes.value(count * buffer.dtype.size)
        memory = code.call("anyshape_alloc", self.frame, size, result=memory_type(buffer.dtype))
        self._reserved[buffer] = memory

        def use() -> list[SSAValue]:
            self._with_heap(rest, then)
            code.call("anyshape_free", self.frame, memory)
            return []

        address = code.convert("ptrtoint", memory, INDEX)
        self.scopes.branch(code.compare("ne", address, code.constant(0)), use, list)
        del self._reserved[buffer]

    def _scratch(self, s: Scratch) -> None:
        def use() -> None:
            memory = self._reserved.get(s.buffer)
            if memory is None:
                most = max(int(dx.bounds(s.size)[1]), 1)
                memory = self.code.alloca(most, memory_type(s.buffer.dtype))
            self.with_buffer(s, memory)

        has_memory = _is_on_stack(s) or s.buffer in self._reserved
        self._with_heap([] if has_memory else [(s.buffer, s.size)], use)

    def with_buffer(self, s: Scratch, memory: SSAValue) -> None:
        self.memory.buffers[s.buffer] = memory
        with self.scopes.inside(writes=frozenset([s.buffer])):
            self.body(s.body)

    def _parallel(self, s: Loop) -> None:
        code, size, inside = self.code, self.sizes.value, list(scalar.statements(s.body))
        on_heap = [x for x in inside if isinstance(x, Scratch) and not _is_on_stack(x)]
        shares = {x.buffer: _share(x, s) for x in on_heap}
        writes = scalar.written_in(s.body)

        def task(position: SSAValue, _: object) -> list[SSAValue]:
            self.scopes.current.names[str(s.axis)] = position
            return self.body(s.body)

        def launch() -> None:
            block = Block(arg_types=[INDEX] * 3)
            start, stop, thread = block.args
            with self.scopes.inside(block, closed=True, writes=writes):
                for buffer, share in shares.items():
                    own = code.op("muli", thread, size(share))
                    self._reserved[buffer] = code.offset(self._reserved[buffer], own)
                ends = [code.op("addi", x, size(s.start)) for x in (start, stop)]
                self.scopes.loop([*ends, size(1)], (), task, writes=writes)
                if any(isinstance(x, Store) and x.streaming for x in inside):
                    code.add(native.Fence, ())
            code.structure(native.Parallel, [self.frame, size(s.extent), size(s.width)], (), block)

        threads = dx.minimum(THREADS, s.extent)
        self._with_heap([(buffer, share * threads) for buffer, share in shares.items()], launch)
