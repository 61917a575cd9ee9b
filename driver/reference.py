"""Runs a program on the NumPy reference."""

from typing import Any

import numpy as np
from xdsl.context import Context

from ..dialects.function import entry_function
from ..dialects.graph.program import Program
from ..frontend.functions import as_program
from ..reference import run_function
from ..runtime.signature import as_input, order_arguments
from ..te import Function
from ..transforms.shapes.passes import DecomposePass


def interpret(
    program: Program | Function, /, *args: Any, **named: Any
) -> tuple[np.ndarray[Any, Any], ...]:
    """The outputs of `program`, from NumPy. Each op works in f64 and rounds its result once."""
    program = as_program(program)
    inputs = program.inputs
    arrays = list(map(as_input, inputs, order_arguments(inputs, args, named)))
    DecomposePass().apply(Context(), module := program.module.clone())
    return run_function(entry_function(module), program.weights, arrays)
