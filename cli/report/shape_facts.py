"""What inference has found out about a program's sizes."""

import io

from xdsl.printer import Printer

from ...dialects import cinn
from ...dialects.base import label_of
from ...dialects.function import entry_function, tie_reasons
from ...dialects.graph.input_sizes import input_axes
from ...dialects.graph.program import Program
from ...dialects.sym import TensorType
from ...driver.pipeline import run_passes, to_primitives
from ...runtime.signature import TensorSpec


def constraints(program: Program) -> list[tuple[str, str]]:
    """What a call's sizes must satisfy, each with its reason."""
    function = entry_function(run_passes(to_primitives(), program.module.clone()))
    ties = tie_reasons(function)
    found = {
        f"{x.name}.shape[{x.axis}] == {x.dim}": ties[x.position, x.axis]
        for x in input_axes(function)
        if (x.position, x.axis) in ties
    }
    for op in function.walk():
        if isinstance(op, cinn.Require):
            found.setdefault(str(op.requirement), op.requirement.reason)
    return list(found.items())


def values(program: Program) -> list[tuple[TensorSpec, str, str]]:
    """Each result under its name in the IR, with its op and that op's place in the model."""
    (printer := Printer(io.StringIO())).print_op(program.module)
    return [
        (
            TensorSpec(f"%{printer.print_ssa_value(x)}", x.type.dtype.numpy, x.type.shape),
            op.name,
            label_of(op),
        )
        for op in entry_function(program.module).walk()
        for x in op.results
        if isinstance(x.type, TensorType)
    ]
