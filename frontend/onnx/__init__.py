"""Reads ONNX models. The `onnx` package parses them, and defines the ops that are functions."""

from pathlib import Path

from ...errors import UnsupportedError

try:
    import onnx
except ImportError:
    raise UnsupportedError(
        "ONNX models need the onnx package: pip install 'anyshape[onnx]'"
    ) from None

from ..program import Program
from .files import read_model
from .importer import Importer
from .inputs import Stated

__all__ = ["import_model", "import_onnx"]


def import_onnx(path: Path, shapes: Stated | None = None) -> Program:
    """The program in a file. The ranks and the numbers in `shapes` hold from the start."""
    return Importer(read_model(path), path).program(shapes or {})


def import_model(model: onnx.ModelProto) -> Program:
    """The program of a model in memory, which has no external data."""
    return Importer(model, None).program({})
