"""The passes that take scheduled kernels and the host function to the loop dialects, for a CPU."""

from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import host, native
from ...dialects.function import is_graph_function
from ...dialects.kernel import Kernel, Schedule
from ...dialects.loop_types import bits_of, lanes_of
from ...errors import UnsupportedError
from ..kernel_pass import KernelPass
from ..loops.code import Code
from ..loops.expressions import Expressions
from ..loops.host import HostCode
from ..loops.portable import half_in, portable_form
from ..loops.ragged import RaggedHostCode
from ..loops.statements import Statements
from .families import Cpu, cpu_named


@dataclass(frozen=True)
class KernelToLoopsPass(KernelPass):
    """Replaces each kernel by a function of `scf`, `vector`, `memref` and `arith` ops."""

    name = "kernel-to-loops"

    cpu: str = "host"

    def rewrite(self, kernel: Kernel) -> list[FuncOp]:
        if kernel.schedule is Schedule.CUDA:
            raise UnsupportedError("this kernel is scheduled for a GPU, and not for a CPU")
        cpu = cpu_named(self.cpu)
        expressions = partial(Expressions, native_lanes=cpu.lanes(), features=cpu.features)
        return [Statements(kernel, expressions).build()]


@dataclass(frozen=True)
class HostToLoopsPass(ModulePass):
    """Replaces a `host.func` by the function that a call runs, with checked size arithmetic."""

    name = "host-to-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in [x for x in op.ops if isinstance(x, host.Func)]:
            entries = [(alone := HostCode()).build(function)]
            if any(isinstance(x, host.Merged) for x in function.body.ops):
                entries.append(RaggedHostCode(alone).build(function))
            Rewriter.replace_op(function, entries, safe_erase=False)


def _lacks(cpu: Cpu, op: Operation) -> bool:
    if isinstance(op, native.Dot):
        return not cpu.has_dot(op.props.kind, lanes_of(op.lhs) * bits_of(op.lhs) // 8)
    if isinstance(op, native.Scale):
        return "scale" not in cpu.features or lanes_of(op.value).bit_count() > 1
    return (half := half_in(op)) is not None and half.name not in cpu.features


@dataclass(frozen=True)
class LegalizePass(ModulePass):
    """In loops that were lowered for another CPU, expands what `cpu` has no instruction for."""

    name = "cpu-legalize"

    cpu: str = "host"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        cpu = cpu_named(self.cpu)
        functions = [x for x in op.ops if isinstance(x, FuncOp) and not is_graph_function(x)]
        for found in [x for function in functions for x in function.walk() if _lacks(cpu, x)]:
            result = portable_form(code := Code([]), found)
            Rewriter.replace_op(found, code.ops(), [result])
