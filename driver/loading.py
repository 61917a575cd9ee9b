"""Opens a model, whatever its format."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..dialects.graph.program import Program
from ..errors import Error, InputError, ModelError, ShapeError, UnsupportedError
from ..frontend.model_files import MLIR_SUFFIXES
from ..frontend.stated_shapes import Shapes
from ..runtime.artifact import is_artifact
from . import jax_export
from .hosted_models import is_live_paddle, refuse_checkpoint
from .input_shapes import with_shapes
from .ir.files import read_program

_FORMATS = (
    "anyshape reads ONNX (.onnx), torch.export (.pt2), its own IR, linalg and StableHLO (.mlir), "
    "and Paddle exports (their .json or .pdmodel file, prefix or folder)"
)


def load_program(
    source: Any, shapes: Shapes | None, entry: str | None, input_spec: Any = None
) -> Program:
    is_path = isinstance(source, str | os.PathLike)
    if entry is not None and not (is_path and Path(source).suffix.lower() in MLIR_SUFFIXES):
        raise InputError("entry picks a function of an .mlir file; other models have only one")
    if is_live_paddle(source):
        from ..frontend.paddle.live import import_live

        program = _overridden(partial(import_live, source, input_spec), shapes or {})
    elif input_spec is not None:
        raise InputError("input_spec describes a live Paddle model; other models take shapes=")
    elif is_path:
        refuse_checkpoint(Path(source))
        program = _overridden(lambda stated: _read(Path(source), stated, entry), shapes or {})
    else:
        program = _adopt(source, shapes or {})
    return with_shapes(program, shapes) if shapes else program


def _overridden(read: Callable[[Shapes], Program], shapes: Shapes) -> Program:
    """The model with `shapes` in place of those that it declares, if its ops allow them."""
    try:
        return read(shapes)
    except (ShapeError, UnsupportedError):
        if shapes:
            with suppress(Error):
                return read({})  # `with_shapes` says which size the model needs.
        raise


def _adopt(model: Any, shapes: Shapes) -> Program:
    is_proto = "onnx" in sys.modules and isinstance(model, sys.modules["onnx"].ModelProto)
    if is_proto or isinstance(model, bytes | bytearray | memoryview):
        from ..frontend.onnx import import_model, parse_model

        model = model if is_proto else parse_model(bytes(model), "the given bytes")
        return _overridden(partial(import_model, model), shapes)
    if "jax.export" in sys.modules and isinstance(model, sys.modules["jax.export"].Exported):
        return jax_export.import_exported(model)
    if "torch" not in sys.modules or not isinstance(
        model, sys.modules["torch"].export.ExportedProgram
    ):
        expected = "a path, an ONNX model or its bytes, or a torch.export or jax.export program"
        raise ModelError(f"expected {expected}, not {type(model).__name__}")
    from ..frontend.torch.exported import import_exported

    return import_exported(model)


def _read(path: Path, shapes: Shapes, entry: str | None) -> Program:
    try:
        if is_artifact(path):
            raise ModelError(f"{path}: this is a saved executable, not a model; it can only be run")
        if (suffix := path.suffix.lower()) == ".pt2":
            if find_spec("torch") is None:
                raise UnsupportedError(f"{path}: this needs PyTorch: pip install torch")
            from ..frontend.torch.exported import read_exported

            return read_exported(path)
        if suffix in MLIR_SUFFIXES:
            return read_program(path, entry)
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
