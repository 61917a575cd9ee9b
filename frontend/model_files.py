"""Finds the files that make up a model. It imports no importer, so the cache can ask it first."""

from pathlib import Path

from ..errors import ModelError
from ..runtime.files import companion

MLIR_SUFFIXES = (".mlir", ".mlirbc", ".stablehlo")


class OtherFormat(ModelError):
    """The path was only tried as a Paddle export because nothing else fits it."""


def is_old(path: Path) -> bool:
    """Whether it is a program in Paddle 2's format."""
    return path.suffix.lower() == ".pdmodel"


def _beside(path: Path) -> Path:
    """The program with the stem of `path`. Paddle 3's format comes first."""
    new, old = (companion(path, suffix) for suffix in (".json", ".pdmodel"))
    return old if old.exists() and not new.exists() else new


def find_program(path: Path) -> Path:
    """The program of the Paddle export that `path` names: that file, its prefix or its folder."""
    if path.suffix.lower() == ".pdiparams":
        return _beside(path)
    if not path.is_dir():
        prefixed = _beside(path.with_name(f"{path.name}.json"))
        return prefixed if not path.exists() and prefixed.exists() else path
    files = [x for x in sorted(path.iterdir()) if x.is_file()]
    found = [x for x in files if x.suffix.lower() == ".json" and b'"base_code"' in x.read_bytes()]
    if len(found := found or list(filter(is_old, files))) != 1:
        names = ", ".join(x.name for x in found) or "none"
        error = ModelError if found else OtherFormat
        raise error(f"{path}: expected one Paddle program in this folder, found {names}")
    return found[0]


def joint_parameters(program: Path) -> Path | None:
    """The file with all of a Paddle program's weights. None means that each has its own."""
    joint = companion(program, ".pdiparams")
    return None if program.name.lower() == "__model__.json" and not joint.exists() else joint


def external_data(model: Path, location: str) -> Path:
    """The file at an ONNX tensor's `location`.

    Links may also lead to the folder that the model's file leads to, as in a hub's cache.
    """
    path = (model.parent / location).resolve()
    if not any(map(path.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        raise ModelError(f'the external data "{location}" is outside the model\'s folder')
    if not path.is_file():
        raise ModelError(f'the external data "{location}" is not in {model.parent}')
    return path


def files_of(path: Path) -> list[Path]:
    """All that loading `path` may read, the program first. Some need not exist.

    An ONNX model's external data is left out, since only parsing it finds that.
    """
    if (suffix := path.suffix.lower()) in (".onnx", ".pt2"):
        return [path]
    if suffix in MLIR_SUFFIXES:
        return [path, companion(path, ".safetensors")]
    if joint := joint_parameters(program := find_program(path)):
        return [program, joint]
    return [program, *(x for x in sorted(program.parent.iterdir()) if x.is_file())]
