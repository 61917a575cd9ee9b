"""`kernel.func`, which holds one kernel."""

from __future__ import annotations

from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.irdl import irdl_op_definition, traits_def
from xdsl.traits import HasParent, IsolatedFromAbove, NoTerminator

from ...runtime.dtypes import DType
from ..base import Op, expect, label_of
from ..constraints import Symbol, opt_value_def, value_def
from ..scalar import Buffer
from . import ops
from .conversion import read_body, write_body
from .kernel import Kernel, Schedule
from .verifier import verify_body


@irdl_op_definition
class Func(Op):
    """A pass takes the kernel out with `read`, and puts a new one in its place with `of`."""

    name = "kernel.func"
    kernel_name = value_def(str, "name")
    buffers = value_def(tuple[tuple[str, DType], ...])
    sizes = value_def(tuple[Symbol, ...])
    schedule = opt_value_def(Schedule)
    config = opt_value_def(str)
    declined = opt_value_def(tuple[str, ...])
    body = ops.body_def()
    traits = traits_def(NoTerminator(), IsolatedFromAbove(), HasParent(ModuleOp))

    @staticmethod
    def of(kernel: Kernel) -> Func:
        attrs = {"name": kernel.name, "buffers": kernel.buffers, "sizes": kernel.sizes}
        choices = {name: getattr(kernel, name) for name in ("schedule", "config", "declined")}
        attrs |= {name: value for name, value in choices.items() if value}
        return Func.make(attrs=attrs, regions=[write_body(kernel)])

    def signature(self) -> Kernel:
        """The kernel without its body."""
        attrs = self.attrs
        buffers = tuple(Buffer(*pair) for pair in attrs["buffers"])
        schedule = Schedule(attrs["schedule"]) if "schedule" in attrs else None
        choices = attrs.get("config", ""), attrs.get("declined", ())
        return Kernel(attrs["name"], buffers, attrs["sizes"], (), schedule, *choices)

    def read(self) -> Kernel:
        kernel = self.signature()
        return replace(kernel, body=read_body(self.body, {x.name: x for x in kernel.buffers}, {}))

    def written(self) -> set[str]:
        """The names of the buffers that the body may write."""
        names = set()
        for op in self.body.walk():
            if isinstance(op, ops.StoreOp | ops.StoreThroughOp):
                names.add(op.props.buffer)
            elif isinstance(op, ops.CallOp):
                (output, _), *_ = op.props.pointers
                names.add(output)
        return names

    def check(self) -> None:
        kernel = self.signature()
        verify_body(kernel, self.body)
        if kernel.schedule is Schedule.ROUTINE:
            others = self.written() & {x.name for x in kernel.buffers[1:]}
            expect(not others, "a routine may write only its first buffer")


def kernel_label(function: Func) -> str:
    """Where the kernel stands in a text, or else its name."""
    return function.props.name if label_of(function) == function.name else label_of(function)
