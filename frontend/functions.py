"""A `te` function as a program."""

from typing import Any

from .. import te
from ..dialects.graph.program import Program
from ..errors import InputError
from .builder import Builder


def as_program(source: Any) -> Program:
    """`source`, or the program that calls it if it is a `te` function."""
    if isinstance(source, Program):
        return source
    if not isinstance(source, te.Function):
        hint = "\n  help: use anyshape.link" if isinstance(source, te.Module) else ""
        found = type(source).__name__
        raise InputError(f"expected a program, such as `load` gives, not a {found}{hint}")
    builder = Builder(source.name)
    inputs = [builder.input(x.name, x.shape, x.dtype) for x in source.inputs]
    return builder.build(source.emit(builder, inputs), names=[x.name for x in source.outputs])
