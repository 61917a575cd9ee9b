"""The host's side of a GPU program, and the passes that take both sides to the loop dialects."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import device, host, kernel, native, scalar
from ...dialects.base import blaming
from ...dialects.kernel import Kernel
from ...dialects.scalar import Call, Loop, Scratch, Statement
from ...errors import ModelError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import DimExpr
from ..loops.code import BYTES, INDEX, memory_type
from ..loops.host import HostCode
from ..loops.statements import KernelCode
from .plan import X, Y
from .products import GEMM
from .threads import ThreadCode


class LauncherCode(KernelCode):
    """A kernel's function on the host. It picks buckets and launches what `found` is given."""

    def __init__(self, kernel: Kernel, found: Callable[[FuncOp], None], prefix: str) -> None:
        super().__init__(kernel, 1, frozenset())
        self._found, self._prefix, self._count = found, prefix, 0
        results = [x.dtype for x in scalar.written_in(kernel.body) if x in kernel.buffers]
        self._is_rough = all(x.working is not x for x in results)

    def statement(self, s: Statement) -> None:
        match s:
            case Loop(kind="block"):
                self._launch(s)
            case Scratch():
                size = self.size(s.size * s.buffer.dtype.size)
                kind = memory_type(s.buffer.dtype)
                memory = self.call("anyshape_cuda_alloc", self.frame, size, result=kind)
                self.native(native.FailUnless, [self.frame])
                self.buffers[s.buffer] = memory
                self.body(s.body)
                self.call("anyshape_cuda_free", self.frame, memory)
            case Call() if s.routine == GEMM:
                pointers = [self.offset(self.buffers[x], self.size(at)) for x, at in s.pointers]
                self.call("anyshape_cuda_gemm", self.frame, *pointers, *map(self.size, s.sizes))
                self.native(native.FailUnless, [self.frame])
            case Loop(kind="serial") | scalar.When():
                super().statement(s)
            case _:
                raise ModelError("expected a kernel that cuda-schedule has scheduled")

    def _launch(self, s: Loop) -> None:
        body, outside = (s,), {name for x in self.scope.outwards() for name in x.names}
        touched = scalar.written_in(body).union(*(x.buffers for x in scalar.values_in(body)))
        buffers = tuple(x for x in self.buffers if x in touched)
        names = outside & {name for dim in scalar.dims_in(s.body) for name in dx.symbols(dim)}
        sizes = tuple(map(DimExpr.symbol, sorted(names)))
        name, self._count = f"{self._prefix}_k{self._count}", self._count + 1
        self._found(
            ThreadCode(Kernel(name, buffers, sizes, body, "routine"), self._is_rough).build()
        )
        loops = [x for x in scalar.statements(body) if isinstance(x, Loop) and x.kind == "thread"]
        shape = {x.axis: x.extent for x in loops}
        grid = map(self.size, (s.extent, shape.get(X, 1), shape.get(Y, 1)))
        xs = self.frame, *grid, *(self.buffers[x] for x in buffers), *map(self.size, sizes)
        self.native(device.Launch, xs, kernel=name)
        self.native(native.FailUnless, [self.frame])


class DeviceHostCode(HostCode):
    """A call's function, with its buffers on the device."""

    def allocate(self, size: SSAValue) -> SSAValue:
        buffer = self.call("anyshape_cuda_alloc", self.frame, size, result=BYTES)
        self.stop_if_failed()
        return buffer

    def free(self, buffer: SSAValue) -> None:
        self.call("anyshape_cuda_free", self.frame, buffer)

    def copy(self, source: SSAValue, target: SSAValue, size: SSAValue) -> None:
        self.call("anyshape_cuda_copy", self.frame, target, source, size)
        self.stop_if_failed()

    def read(self, buffer: SSAValue, dtype: DType) -> SSAValue:
        size = self.size(dtype.size)
        value = self.call("anyshape_cuda_read", self.frame, buffer, size, result=INDEX)
        self.stop_if_failed()
        return value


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
                prefix = re.sub(r"\W", "_", name := function.attrs["name"], flags=re.ASCII)
                prefixes.add(
                    prefix := prefix if prefix not in prefixes else f"{prefix}_{len(prefixes)}"
                )
                with blaming(name):
                    code = LauncherCode(function.read(), op.body.block.add_op, prefix)
                    Rewriter.replace_op(function, code.build(), safe_erase=False)
