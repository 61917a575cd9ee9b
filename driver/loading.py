"""Opens a model, whatever its format."""

import os
from pathlib import Path

from ..errors import ModelError
from ..frontend.program import Program
from .input_shapes import Shapes, with_shapes
from .ir_files import read_program


def load(path: str | os.PathLike[str], shapes: Shapes | None = None) -> Program:
    """Reads a Paddle export (or its folder), an `.onnx` file or an `.mlir` file.

    `shapes` gives sizes for inputs, by name: `{"x": ["batch", "seq <= 512", 768]}`. A number fixes
    a size, equal names tie sizes together, and `None` leaves a size as it is.
    """
    program = _read(Path(path))
    return with_shapes(program, shapes) if shapes else program


def _read(path: Path) -> Program:
    try:
        if path.suffix == ".mlir":
            return read_program(path)
        from ..frontend.paddle import import_paddle

        return import_paddle(path)
    except OSError as error:
        raise ModelError(f"{error.filename or path}: {error.strerror}") from None
