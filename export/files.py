"""Compiles a program for other machines, and writes all of its files or none."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..dialects.function import graph_functions
from ..dialects.graph.program import Program
from ..driver import compiler
from ..driver.builds import portable
from ..driver.constraints import constraints
from ..driver.targets import Target, target_named
from ..errors import InputError, UnsupportedError
from ..lowering.cpu import wasm
from ..lowering.cpu.families import NAMES, Cpu, cpu_named
from ..runtime.artifact import Artifact
from ..runtime.executable import thread_count
from ..runtime.files import AnyPath, WriteError, is_stream, replacing_together
from ..runtime.tables import model_signature
from . import bindings, objects
from .library import described, library_text
from .machines import WASM, Machine
from .targets import code_for
from .weights import WeightsFile

_OBJECT_SUFFIXES = ".h", ".o", ".weights"
_MODULE_SUFFIXES = ".mjs", ".d.mts", ".wasm", ".weights"
_MARKS = b"A model that anyshape exported", b"the weights of an exported model", b"anyshape\x01"


@dataclass(frozen=True)
class Destination:
    """`stem` is the path of the files, without their suffixes."""

    stem: Path
    machine: Machine
    cpus: list[Cpu]

    @property
    def paths(self) -> list[Path]:
        suffixes = _MODULE_SUFFIXES if self.machine is WASM else _OBJECT_SUFFIXES
        return [self.stem.with_name(self.stem.name + x) for x in suffixes]

    @staticmethod
    def of(
        path: AnyPath, target: str, triple: str | None, cpu: str | None, usual: Cpu | None = None
    ) -> Destination:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"expected a path, not a {type(path).__name__}")
        if os.path.basename(path) in ("", ".", ".."):
            raise InputError(
                f'"{os.fspath(path)}" names no files\n  help: end it in a name, as build/net'
            )
        stem = Path(path)
        if stem.suffix in (*_OBJECT_SUFFIXES, *_MODULE_SUFFIXES):
            stem = stem.with_suffix("")
        if target == "cpu":
            machine = Machine.named(triple)
            return Destination(stem, machine, machine.cpus(cpu, usual or cpu_named()))
        if target != "wasm":
            raise UnsupportedError(
                f"cannot export for the target {target!r}: choose from cpu, wasm"
            )
        if triple is not None or cpu is not None:
            raise UnsupportedError("a triple and a CPU do not apply to the target wasm")
        objects.require_wasm_linker()
        return Destination(stem, WASM, [wasm.CPU])


def _is_exported(path: Path) -> bool:
    """Also if it is empty. Code has the text of the library's messages."""
    with path.open("rb") as file:
        data = file.read(-1 if path.suffix in (".o", ".wasm") else 64)
    return not data or any(mark in data for mark in _MARKS)


def _check_replaceable(paths: Sequence[Path]) -> None:
    """The first file, if it is from an export, vouches for the others."""
    for path in paths:
        if is_stream(path):
            raise WriteError(f"{path}: it exists, and is no plain file")
    if paths[0].exists() and _is_exported(paths[0]):
        return
    for path in paths:
        if path.exists() and not _is_exported(path):
            raise WriteError(
                f"{path}: it exists, and is not from an export\n"
                "  help: delete it, or choose another name"
            )


@contextmanager
def _naming_the_file() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not error.filename:
            raise
        raise WriteError(f"{error.filename}: {error.strerror}") from None


def _write(paths: Sequence[Path], contents: Sequence[bytes], weights: WeightsFile) -> None:
    with _naming_the_file():
        paths[0].parent.mkdir(parents=True, exist_ok=True)
    with replacing_together(*paths) as partials:
        for partial, data in zip(partials, contents):
            Path(partial).write_bytes(data)
        with open(partials[-1], "wb") as file:
            weights.write(file)


def export_program(
    program: Program, to: Destination, options: Target, threads: int | None, seed: int | None
) -> list[Path]:
    """`options` has the precision and the state. Gives the paths of the files."""
    thread_count(threads)
    with _naming_the_file():
        _check_replaceable(to.paths)
    with compiler.compiling():
        versions = [code_for(program, cpu, options) for cpu in to.cpus]
        image, is_lowered = versions[0].image, not graph_functions(program.module)
        required = [] if is_lowered else [x.text for x in constraints(program)]
        weights = WeightsFile([x.weights for x in versions], repr(model_signature(image)))
        library = library_text(to.machine, described(versions, to.machine, weights, threads, seed))
        if to.machine is WASM:
            contents = [
                bindings.es_module(to.stem.name, image, weights).encode(),
                bindings.typescript_types(image, required).encode(),
                objects.wasm_module(library, versions),
            ]
        else:
            name = bindings.c_name(to.stem.name)
            built_for = f"{to.machine.triple} with {' or '.join(x.name for x in to.cpus)}"
            contents = [
                bindings.header(name, image, required, built_for).encode(),
                objects.object_file(library, versions, to.machine, f"{name}_"),
            ]
    _write(to.paths, contents, weights)
    return to.paths


def export_artifact(
    artifact: Artifact, path: AnyPath, target: str, triple: str | None, cpu: str | None
) -> list[Path]:
    """Compiles the IR that an executable keeps, by default for the CPU that its code is for."""
    families = map(cpu_named, NAMES)
    usual = next((x for x in families if x.flags == artifact.image.features), None)
    to = Destination.of(path, target, triple, cpu, usual)
    with compiler.compiling():
        program = portable.program_of(artifact, "the executable")
    return export_program(program, to, target_named(), artifact.threads, artifact.seed)
