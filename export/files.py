"""Compiles a program for other machines, and writes all of its files or none."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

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
from ..runtime.files import AnyPath, WriteError, replacing_together
from . import bindings, objects
from .library import library_text
from .machines import WASM, Machine
from .tables import interface_of, model_signature
from .targets import code_for
from .weights import WeightsFile


@dataclass(frozen=True)
class Destination:
    """`stem` is the path of the files, without their suffixes."""

    stem: Path
    machine: Machine
    cpus: list[Cpu]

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
        if target == "cpu":
            machine = Machine.named(triple)
            return Destination(Path(path), machine, machine.cpus(cpu, usual or cpu_named()))
        if target != "wasm":
            raise UnsupportedError(
                f"cannot export for the target {target!r}: choose from cpu, wasm"
            )
        if triple is not None or cpu is not None:
            raise UnsupportedError("a triple and a CPU do not apply to the target wasm")
        objects.require_wasm_linker()
        return Destination(Path(path), WASM, [wasm.CPU])


def _write(stem: Path, contents: dict[str, bytes], weights: WeightsFile) -> list[Path]:
    paths = [stem.with_name(stem.name + suffix) for suffix in (*contents, ".weights")]
    try:
        stem.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WriteError(f"{stem.parent}: {error.strerror}") from None
    for path in paths:
        if path.exists() and not path.is_file():
            raise WriteError(f"{path}: it exists, and is no plain file")
    with replacing_together(*paths) as partials:
        for partial, data in zip(partials, contents.values()):
            Path(partial).write_bytes(data)
        with open(partials[-1], "wb") as file:
            weights.write(file)
    return paths


def export_program(
    program: Program, to: Destination, options: Target, threads: int | None, seed: int | None
) -> list[Path]:
    """`options` has the precision and the state. Gives the paths of the files."""
    thread_count(threads)
    with compiler.compiling():
        versions = [code_for(program, cpu, options) for cpu in to.cpus]
        image, required = versions[0].image, [x.text for x in constraints(program)]
        weights = WeightsFile([x.weights for x in versions], repr(model_signature(image)))
        library = library_text(
            to.machine, interface_of(versions, to.machine, weights, threads, seed)
        )
        if to.machine is WASM:
            contents = {
                ".mjs": bindings.es_module(to.stem.name, image, weights).encode(),
                ".d.mts": bindings.typescript_types(image, required).encode(),
                ".wasm": objects.wasm_module(library, versions),
            }
        else:
            name = bindings.c_name(to.stem.name)
            built_for = f"{to.machine.triple} with {' or '.join(x.name for x in to.cpus)}"
            contents = {
                ".h": bindings.header(name, image, required, built_for).encode(),
                ".o": objects.object_file(library, versions, to.machine, f"{name}_"),
            }
    return _write(to.stem, contents, weights)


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
