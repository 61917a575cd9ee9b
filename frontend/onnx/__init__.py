"""Reads ONNX models. The `onnx` package parses them, and defines the ops that are functions."""

from pathlib import Path

from ...errors import UnsupportedError

try:
    import onnx
except ImportError:
    raise UnsupportedError("ONNX models need the onnx package: pip install onnx") from None

from ...dialects.graph.program import Program
from ..stated_shapes import Shapes
from .files import parse_model, read_model
from .importer import translate
from .wire import ParsedModel

__all__ = ["import_model", "import_onnx", "parse_model", "read_model"]


def import_onnx(path: Path, shapes: Shapes | None = None) -> Program:
    """The program in a file, with `shapes` in place of those that it declares."""
    return translate(read_model(path), path, shapes or {})


def import_model(
    model: onnx.ModelProto | ParsedModel, shapes: Shapes | None = None, path: Path | None = None
) -> Program:
    """The program of a model in memory. External data needs the `path` that it was read from."""
    parsed = model if isinstance(model, ParsedModel) else ParsedModel(model, [])
    return translate(parsed, path, shapes or {})
