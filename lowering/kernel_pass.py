"""Passes that work on one kernel at a time."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..dialects.base import blaming
from ..dialects.kernel import Func, Kernel, kernel_label


@dataclass(frozen=True)
class KernelPass(ModulePass):
    def takes(self, kernel: Kernel) -> bool:
        """It is asked of the kernel without its body."""
        return True

    @abstractmethod
    def rewrite(self, kernel: Kernel) -> Sequence[Kernel | FuncOp]:
        """What takes the kernel's place, and then the routines that it calls."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for _ in each_kernel([self], op):
            pass


def _through(passes: Sequence[KernelPass], x: Kernel | FuncOp, names: set[str]) -> list[Operation]:
    if isinstance(x, FuncOp) or not passes:
        return [x if isinstance(x, FuncOp) else Func.of(x)]
    first, *routines = passes[0].rewrite(x) if passes[0].takes(x) else [x]
    routines = [y for y in routines if isinstance(y, Kernel) and y.name not in names]
    names.update(y.name for y in routines)
    return [op for y in (first, *routines) for op in _through(passes[1:], y, names)]


def each_kernel(passes: Sequence[KernelPass], module: ModuleOp) -> Iterator[list[Operation]]:
    """Takes each kernel through all of `passes` in turn, and gives the ops that it has become.

    So code generation can start on the first kernel, and no ops are built between the passes.
    """
    functions = [x for x in module.ops if isinstance(x, Func)]
    names = {x.props.name for x in functions}
    for function in functions:
        if any(x.takes(function.signature()) for x in passes):
            with blaming(kernel_label(function)):
                first, *routines = _through(passes, function.read(), names)
            module.body.block.insert_op_before(first, function)
            module.body.block.erase_op(function, safe_erase=False)
            module.body.block.add_ops(routines)
            yield [first, *routines]
