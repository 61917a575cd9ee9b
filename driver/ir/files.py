"""Programs as IR text. The weights of `m.mlir` lie beside it, in `m.safetensors`.

The IR and the weights' metadata both hold a digest of the weights. The first tells a pair that does
not match, and the second tells a file that anyshape wrote from one of the user's.
"""

import hashlib
import importlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from xdsl.dialects.builtin import ModuleOp, StringAttr

from ...dialects.function import lowered_entry
from ...dialects.graph.program import Program, print_module
from ...dialects.verifier import verify
from ...errors import ModelError
from ...frontend.mlir import import_functions
from ...frontend.mlir.loops import wrap_plain_function
from ...frontend.weights import MIN_DEFERRED, Weights, safetensors_views
from ...runtime.files import WriteError, companion, is_stream, replacing, replacing_together
from ...transforms.shapes.inlining import keep_only
from ...transforms.shapes.passes import BindIOPass, InferShapesPass
from ..builds.weights import Array
from .context import new_context
from .stablehlo import BYTECODE, is_stablehlo, parse_stablehlo, read_bytecode
from .text import Source

DIGEST = "sym.weights"
"""The module's attribute for the digest of the weights that were written with it."""
_OWN_DIGEST, _OWN_IR = "anyshape.weights", "anyshape.ir"
"""Keys of the metadata: the digest, and the name of the IR file that the weights are for."""


def parse_program(text: str, source: str = "<text>", entry: str | None = None) -> Program:
    """The program in `text`, at any stage of the pipeline. Its weights are its large constants."""
    if is_stablehlo(text):
        return parse_stablehlo(text, source, entry)
    with (found := Source(text, source)).quoting():
        verify(module := found.parse())
        import_functions(module, weights := {}, entry)
        wrap_plain_function(module, weights, entry)
        BindIOPass().apply(context := new_context(), module)
        if entry is not None and not lowered_entry(module):
            keep_only(module, entry)
        InferShapesPass().apply(context, module)
    return Program(module, weights)


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise ModelError(f"{path}: not UTF-8 text: {error}") from None


def _digest(weights: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        array = np.require(weights[name], requirements="C")
        digest.update(ascii((name, array.dtype.name, array.shape)).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:32]


def _load(path: Path) -> Weights:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            if any(file.get_slice(name).get_dtype() == "BF16" for name in file.keys()):  # noqa: SIM118
                importlib.import_module("ml_dtypes")  # safetensors asks NumPy for the type by name.
        if path.stat().st_size >= MIN_DEFERRED:
            return safetensors_views(path)
        return Weights(safetensors.numpy.load_file(path))
    except (safetensors.SafetensorError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(f"{path}: {error}") from None


def read_weights(path: Path, module: ModuleOp) -> Weights:
    """The weights beside the file `path`, which holds `module`."""
    expected = module.attributes.get(DIGEST)
    if not (file := companion(path, ".safetensors")).exists():
        return Weights()
    weights = _load(file)
    if expected is not None and expected != StringAttr(_digest(weights)):
        raise ModelError(
            f"{file}: these are not the weights that {path.name} was written with\n"
            f"  help: import the model again; or, to use other weights, remove {DIGEST} from the IR"
        )
    module.attributes.pop(DIGEST, None)
    return weights


def read_program(path: Path, entry: str | None = None) -> Program:
    with path.open("rb") as file:
        if file.seekable() and file.read(len(BYTECODE)) == BYTECODE:
            return read_bytecode(path, entry)
    program = parse_program(read_text(path), str(path), entry)
    program.weights = read_weights(path, program.module) | dict(program.weights)
    return program


def program_text(program: Program, digest: str | None = None) -> str:
    """The IR, with the digest of the program's weights if it has any."""
    if not program.weights:
        return str(program)
    module = program.module.clone()
    module.attributes[DIGEST] = StringAttr(digest or _digest(program.weights))
    return print_module(module)


def _is_replaceable(file: Path, ir: Path, digest: str) -> bool:
    """Whether `file` is as anyshape wrote it for `ir`, or has nothing but the weights `digest`."""
    try:
        held = _digest(_load(file))
        with safetensors.safe_open(file, "numpy") as opened:
            metadata = opened.metadata() or {}
    except (ModelError, OSError):
        return False
    if metadata.get(_OWN_DIGEST) != held:
        return held == digest and not metadata
    is_paired = ir.is_file() and held.encode() in ir.read_bytes()
    return is_paired or held == digest or metadata.get(_OWN_IR) == ascii(ir.name)


def write_program(program: Program, path: Path) -> None:
    """Writes both files or neither. A device or a pipe gets the IR alone."""
    if not program.weights or is_stream(path):
        with replacing(path) as file:
            file.write(program_text(program).encode())
        return
    weights = {name: np.require(x, requirements="C") for name, x in program.weights.items()}
    file, digest = companion(path, ".safetensors"), _digest(weights)
    if file.resolve() == path.resolve():
        raise WriteError(f"{path}: this is the name that the weights take; end the IR's in .mlir")
    if file.exists() and not (file.is_file() and _is_replaceable(file, path, digest)):
        raise WriteError(
            f"{file}: the weights of {path.name} would replace this file, which anyshape did not "
            "write for it\n  help: choose another name or folder for the IR, or move that file"
        )
    with replacing_together(file, path) as (new_weights, new_ir):
        Path(new_ir).write_bytes(program_text(program, digest).encode())
        try:
            metadata = {_OWN_DIGEST: digest, _OWN_IR: ascii(path.name)}
            safetensors.numpy.save_file(weights, new_weights, metadata)
        except safetensors.SafetensorError as error:
            raise WriteError(f"{file}: {error}") from None
