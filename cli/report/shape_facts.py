"""What inference has found out about a program's sizes."""

import io

from xdsl.printer import Printer

from ...dialects.base import label_of
from ...dialects.function import entry_function
from ...dialects.graph.program import Program
from ...dialects.sym import TensorType
from ...runtime.signature import TensorSpec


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
