"""The passes that take scheduled kernels and the host function to the loop dialects, for a CPU."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import host, kernel
from ...dialects.base import blaming
from ..loops.host import HostCode
from ..loops.statements import KernelCode
from .families import cpu_named


@dataclass(frozen=True)
class KernelToLoopsPass(ModulePass):
    """Replaces each kernel by a function of `scf`, `vector`, `memref` and `arith` ops."""

    name = "kernel-to-loops"

    cpu: str = "host"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        cpu = cpu_named(self.cpu)
        for function in [x for x in op.ops if isinstance(x, kernel.Func)]:
            with blaming(function.attrs["name"]):
                code = KernelCode(function.read(), cpu.lanes(), cpu.features)
                Rewriter.replace_op(function, code.build(), safe_erase=False)


@dataclass(frozen=True)
class HostToLoopsPass(ModulePass):
    """Replaces a `host.func` by the function that a call runs, with checked size arithmetic."""

    name = "host-to-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in [x for x in op.ops if isinstance(x, host.Func)]:
            Rewriter.replace_op(function, HostCode().build(function), safe_erase=False)
