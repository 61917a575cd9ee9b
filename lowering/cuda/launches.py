"""The host's side of a GPU program, and the passes that take both sides to the loop dialects."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import device, host, kernel, native, scalar
from ...dialects.base import blaming
from ...dialects.calls import CUDA_GEMM
from ...dialects.kernel import Kernel, Schedule, kernel_label
from ...dialects.loop_types import BYTES, INDEX, memory_type
from ...dialects.scalar import Call, Loop, LoopKind, Scratch, Statement, When
from ...errors import ModelError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import DimExpr
from ..loops.expressions import Expressions
from ..loops.host import HostCode
from ..loops.profiling import ProfiledHostCode
from ..loops.statements import Statements
from .plan import X, Y
from .threads import ThreadStatements


class Launcher(Statements):
    """A kernel's function on the host. It picks buckets, and gives `found` what it launches."""

    def __init__(self, kernel: Kernel, found: Callable[[FuncOp], None], prefix: str) -> None:
        super().__init__(kernel, partial(Expressions, native_lanes=1, features=frozenset()))
        self._found, self._prefix, self._numbers = found, prefix, itertools.count()
        results = [x.dtype for x in scalar.written_in(kernel.body) if x in kernel.buffers]
        self._allow_approximate = all(x.working is not x for x in results)

    def statement(self, s: Statement) -> None:
        code = self.code
        match s:
            case Loop(kind=LoopKind.BLOCK):
                self._launch(s)
            case Scratch():
                size = self.sizes.value(s.size * s.buffer.dtype.size)
                kind = memory_type(s.buffer.dtype)
                memory = code.call("anyshape_cuda_alloc", self.frame, size, result=kind)
                code.native(native.FailUnless, [self.frame])
                self.memory.buffers[s.buffer] = memory
                self.body(s.body)
                code.call("anyshape_cuda_free", self.frame, memory)
            case Call() if s.routine == CUDA_GEMM:
                args = *map(self.memory.pointer, s.pointers), *map(self.sizes.value, s.sizes)
                code.call("anyshape_cuda_gemm", self.frame, *args)
                code.native(native.FailUnless, [self.frame])
            case Loop(kind=LoopKind.SERIAL) | When():
                super().statement(s)
            case _:
                raise ModelError("expected a kernel that cuda-schedule has scheduled")

    def _launch(self, s: Loop) -> None:
        body, size = (s,), self.sizes.value
        touched = scalar.written_in(body) | scalar.read_in(body)
        buffers = {x: memory for x, memory in self.memory.buffers.items() if x in touched}
        outside = {name for x in self.scopes.current.outwards() for name in x.names}
        names = outside & {name for dim in scalar.dims_in(s.body) for name in dx.symbols(dim)}
        sizes = tuple(map(DimExpr.symbol, sorted(names)))
        name = f"{self._prefix}_k{next(self._numbers)}"
        threads = Kernel(name, tuple(buffers), sizes, body, Schedule.ROUTINE)
        self._found(ThreadStatements(threads, self._allow_approximate).build())
        loops = [x for x in scalar.statements(body) if isinstance(x, Loop)]
        block = {x.axis: x.extent for x in loops if x.kind is LoopKind.THREAD}
        grid = map(size, (s.extent, block.get(X, 1), block.get(Y, 1)))
        xs = self.frame, *grid, *buffers.values(), *map(size, sizes)
        self.code.native(device.Launch, xs, kernel=name)
        self.code.native(native.FailUnless, [self.frame])


class DeviceHostCode(HostCode):
    """A call's function, with its buffers on the device."""

    def allocate(self, size: SSAValue) -> SSAValue:
        buffer = self.code.call("anyshape_cuda_alloc", self.frame, size, result=BYTES)
        self.stop_if_failed()
        return buffer

    def free(self, buffer: SSAValue) -> None:
        self.code.call("anyshape_cuda_free", self.frame, buffer)

    def grow(self, buffer: SSAValue, kept: SSAValue, size: SSAValue) -> SSAValue:
        self.copy(buffer, grown := self.allocate(size), kept)
        self.free(buffer)
        return grown

    def copy(self, source: SSAValue, target: SSAValue, size: SSAValue) -> None:
        self.code.call("anyshape_cuda_copy", self.frame, target, source, size)
        self.stop_if_failed()

    def read(self, buffer: SSAValue, dtype: DType) -> SSAValue:
        size = self.size(dtype.size)
        value = self.code.call("anyshape_cuda_read", self.frame, buffer, size, result=INDEX)
        self.stop_if_failed()
        return value


class ProfiledDeviceCode(ProfiledHostCode, DeviceHostCode):
    def now(self) -> SSAValue:
        """Reading from the device waits for all that has been launched."""
        self.read(buffer := self.allocate(self.size(1)), DType.bool)
        self.free(buffer)
        return super().now()


@dataclass(frozen=True)
class CudaToLoopsPass(ModulePass):
    """Replaces kernels and the `host.func` by functions of loops, for the host and for threads."""

    name = "cuda-to-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        prefixes: set[str] = set()
        for function in list(op.ops):
            if isinstance(function, host.Func):
                Rewriter.replace_op(function, DeviceHostCode().build(function), safe_erase=False)
            elif isinstance(function, kernel.Func):
                prefix = re.sub(r"\W", "_", function.props.name, flags=re.ASCII)
                if prefix in prefixes:
                    prefix = f"{prefix}_{len(prefixes)}"
                prefixes.add(prefix)
                with blaming(kernel_label(function)):
                    code = Launcher(function.read(), op.body.block.add_op, prefix)
                    Rewriter.replace_op(function, code.build(), safe_erase=False)
