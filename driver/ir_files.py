"""Programs as IR text. The weights of `m.mlir` lie beside it, in `m.safetensors`."""

import importlib
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ..dialects.cinn.primitive import CHECKED
from ..dialects.function import graph_functions
from ..errors import ModelError
from ..frontend.program import Program
from ..runtime.files import WriteError, replacing
from ..transforms.shapes import BindIOPass, infer_shapes
from .context import new_context
from .ir_text import Source, verify


def parse_program(text: str, source: str = "<text>") -> Program:
    """The program in `text`, at any stage of the pipeline, without its weights."""
    with (found := Source(text, source)).quoting():
        verify(module := found.parse())
        BindIOPass().apply(new_context(), module)
        for function in graph_functions(module):
            if CHECKED not in function.attributes:
                infer_shapes(function)
    return Program(module)


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise ModelError(f"{path}: not UTF-8 text: {error}") from None


def read_weights(path: Path, text: str) -> dict[str, np.ndarray[Any, Any]]:
    """The weights beside the file `path`, which holds `text`."""
    if not (weights := path.with_suffix(".safetensors")).exists():
        return {}
    if "bf16" in text:
        importlib.import_module("ml_dtypes")  # safetensors asks NumPy for the type by name.
    try:
        return safetensors.numpy.load_file(weights)
    except (safetensors.SafetensorError, TypeError, ValueError) as error:
        raise ModelError(f"{weights}: {error}") from None


def read_program(path: Path) -> Program:
    program = parse_program(text := read_text(path), str(path))
    program.weights = read_weights(path, text)
    return program


def write_program(program: Program, path: Path) -> None:
    with replacing(path) as file:
        file.write(str(program).encode())
    if program.weights:
        dense = {name: np.require(x, requirements="C") for name, x in program.weights.items()}
        try:
            safetensors.numpy.save_file(dense, weights := path.with_suffix(".safetensors"))
        except safetensors.SafetensorError as error:
            raise WriteError(f"cannot write the weights of {path}: {error}") from None
        shutil.copymode(path, weights)  # safetensors makes its file private.
