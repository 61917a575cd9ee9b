"""Programs as IR text. The weights of `m.mlir` lie beside it, in `m.safetensors`."""

from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from xdsl.dialects.builtin import ModuleOp
from xdsl.parser import Parser
from xdsl.utils.exceptions import DiagnosticException, ParseError

from ..dialects.cinn.primitive import CHECKED
from ..dialects.function import graph_functions
from ..errors import ModelError
from ..frontend.program import Program
from ..transforms.shapes import BindIOPass, infer_shapes
from .context import new_context


def parse_module(text: str, source: str = "<text>") -> ModuleOp:
    try:
        module = Parser(new_context(), text, source).parse_module()
        module.verify()
    except (ParseError, DiagnosticException) as error:
        raise ModelError(str(error).strip()) from None
    except RecursionError:
        raise ModelError(f"{source}: the IR is nested too deeply") from None
    return module


def parse_program(text: str, source: str = "<text>") -> Program:
    """The program in `text`, at any stage of the pipeline, without its weights."""
    BindIOPass().apply(new_context(), module := parse_module(text, source))
    for function in graph_functions(module):
        if CHECKED not in function.attributes:
            infer_shapes(function)
    return Program(module)


def read_program(path: Path) -> Program:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise ModelError(f"{path}: not UTF-8 text: {error}") from None
    program = parse_program(text, str(path))
    if (weights := path.with_suffix(".safetensors")).exists():
        try:
            program.weights = safetensors.numpy.load_file(weights)
        except (safetensors.SafetensorError, TypeError, ValueError) as error:
            raise ModelError(f"{weights}: {error}") from None
    return program


def write_program(program: Program, path: Path) -> None:
    path.write_text(str(program), "utf-8")
    if program.weights:
        dense = {name: np.require(x, requirements="C") for name, x in program.weights.items()}
        try:
            safetensors.numpy.save_file(dense, path.with_suffix(".safetensors"))
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write the weights of {path}: {error}") from None
