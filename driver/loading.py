"""Opens a model, whatever its format."""

import os
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..dialects.graph.program import Program
from ..errors import Error, ModelError, ShapeError, UnsupportedError
from ..frontend.stated_shapes import Shapes
from ..runtime.artifact import is_artifact
from ..runtime.forking import delaying_fork
from .collector import without_collection
from .input_shapes import with_shapes
from .ir.files import read_program

if TYPE_CHECKING:
    from torch.export import ExportedProgram

_FORMATS = (
    "anyshape reads ONNX (.onnx), torch.export (.pt2), its own IR (.mlir), and Paddle 3 exports "
    "(their .json file, prefix or folder)"
)


@delaying_fork()
@without_collection()
def load(path: "str | os.PathLike[str] | ExportedProgram", shapes: Shapes | None = None) -> Program:
    """Reads a Paddle export (or its folder), an `.onnx` or `.mlir` file, or a `torch.export`
    program (or its `.pt2` file).

    `shapes` gives sizes for inputs, by name: `{"x": ["batch", "seq <= 512", 768]}`. A number fixes
    a size, equal names tie sizes together, and `None` leaves a size as it is. They override
    what an ONNX or Paddle file declares, unless the model's ops need that.
    """
    program = (
        _overridden(Path(path), shapes or {})
        if isinstance(path, str | os.PathLike)
        else _adopt(path)
    )
    return with_shapes(program, shapes) if shapes else program


def _overridden(path: Path, shapes: Shapes) -> Program:
    """The model with `shapes` in place of those that it declares, if its ops allow them."""
    try:
        return _read(path, shapes)
    except (ShapeError, UnsupportedError):
        if shapes:
            with suppress(Error):
                return _read(path, {})  # `with_shapes` says which size the model needs.
        raise


def _adopt(model: Any) -> Program:
    if "torch" not in sys.modules or not isinstance(
        model, sys.modules["torch"].export.ExportedProgram
    ):
        raise ModelError(f"expected a path or a torch.export program, not {type(model).__name__}")
    from ..frontend.torch.exported import import_exported

    return import_exported(model)


def _read(path: Path, shapes: Shapes) -> Program:
    try:
        if is_artifact(path):
            raise ModelError(f"{path}: this is a saved executable, not a model; it can only be run")
        if (suffix := path.suffix.lower()) == ".pt2":
            if find_spec("torch") is None:
                raise UnsupportedError(f"{path}: this needs PyTorch: pip install 'anyshape[torch]'")
            from ..frontend.torch.exported import read_exported

            return read_exported(path)
        if suffix == ".mlir":
            return read_program(path)
        if suffix == ".onnx":
            from ..frontend.onnx import import_onnx

            return import_onnx(path, shapes)
        from ..frontend.paddle import OtherFormat, import_paddle

        try:
            return import_paddle(path, shapes)
        except OtherFormat as error:
            raise ModelError(f"{error}\n  help: {_FORMATS}") from None
    except OSError as error:
        raise ModelError(f"{error.filename or path}: {error.strerror}") from None
