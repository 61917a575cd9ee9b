"""Passes that work on one kernel at a time."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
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
        functions = [x for x in op.ops if isinstance(x, Func)]
        names, block = {x.props.name for x in functions}, op.body.block
        for function in (x for x in functions if self.takes(x.signature())):
            first, *routines = through_all([self], function, names)
            block.insert_op_before(first, function)
            block.erase_op(function, safe_erase=False)
            block.add_ops(routines)


def _through(passes: Sequence[KernelPass], x: Kernel | FuncOp, names: set[str]) -> list[Operation]:
    if isinstance(x, FuncOp) or not passes:
        return [x if isinstance(x, FuncOp) else Func.of(x)]
    first, *routines = passes[0].rewrite(x) if passes[0].takes(x) else [x]
    routines = [y for y in routines if isinstance(y, Kernel) and y.name not in names]
    names.update(y.name for y in routines)
    return [op for y in (first, *routines) for op in _through(passes[1:], y, names)]


def through_all(passes: Sequence[KernelPass], function: Func, names: set[str]) -> list[Operation]:
    """What `function` becomes, and then those of its routines that are new to `names`.

    No ops are built between the passes.
    """
    with blaming(kernel_label(function)):
        return _through(passes, function.read(), names)
