"""Opens a model, whatever its format."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import ModelError
from ..frontend.program import Program
from ..shape_infer.dim_expr import Dim
from .ir_files import read_program


def load(
    path: str | os.PathLike[str], shapes: Mapping[str, Sequence[Dim | str | None]] | None = None
) -> Program:
    """Reads a Paddle export (or its folder), an `.onnx` file or an `.mlir` file."""
    path = Path(path)
    try:
        if path.suffix == ".mlir":
            return read_program(path)
        from ..frontend.paddle import import_paddle

        return import_paddle(path)
    except OSError as error:
        raise ModelError(f"{error.filename or path}: {error.strerror}") from None
