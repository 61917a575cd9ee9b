"""The LLVM IR of all that an exported model has beside its own code."""

import re
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from ..runtime.abi.language import NULL, Symbol
from ..runtime.cache import key_of
from ..runtime.tables import Tables
from ..runtime.translation.constants import Constants
from ..runtime.translation.library import NATIVE, declared_once, written_text
from ..runtime.translation.translator import Module
from .abi import api, files, linux, macos, posix, wasm, windows, x86_64
from .abi.tables import EXPORT, Build, Export
from .machines import WASM, Machine
from .targets import Code
from .weights import WeightsFile

_ABI = Path(__file__).parent / "abi"


class _System(NamedTuple):
    modules: tuple[ModuleType, ...]
    file: Path
    constants: dict[str, int]


_SYSTEMS = {
    "linux": _System(
        (files, posix, linux),
        NATIVE / "posix.ll",
        {"CLOCK": 1, "READ_AND_WRITE": 3, "PRIVATE_PAGES": 0x22, "HUGE_PAGES": 14},
    ),
    "macos": _System(
        (files, posix, macos),
        NATIVE / "posix.ll",
        {"CLOCK": 6, "READ_AND_WRITE": 3, "PRIVATE_PAGES": 0x1002, "HUGE_PAGES": 0},
    ),
    "windows": _System((files, windows), NATIVE / "windows.ll", {}),
    "wasm": _System((wasm,), _ABI / "wasm.ll", {}),
}
_PAUSES = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.hint(i32 1)"}
"""LLVM assembles only for the machine that it runs on, so inline assembly will not do."""
_SHARED = re.compile(
    r"^@((?:pool|memory|shared)\.\w+) = internal global (.*?)(, align \d+)?$", re.M
)


def _written_text(machine: Machine) -> str:
    system = _SYSTEMS[machine.system]
    paths = [system.file, NATIVE / "memory.ll", NATIVE / "glue.ll"]
    if machine is not WASM:
        paths += [NATIVE / "pool.ll", _ABI / f"{machine.processor}.ll"]
    text = written_text(paths, system.constants | {"PAUSE": "pause", "PER_THREAD": "thread_local"})
    return text.replace('asm sideeffect "pause", ""()', _PAUSES.get(machine.processor, ""))


def _shared_between_models(text: str, machine: Machine, digest: str) -> str:
    """Lets the linker merge the pool's and the allocator's globals with those of other models.

    Their names have a `digest` of the code, so a model from another release keeps its own.
    """
    prefix = f"anyshape_{digest}."

    def merged(found: re.Match[str]) -> str:
        name, value, align = found[1], found[2], found[3] or ""
        if machine.system != "macos":
            return f"${prefix}{name} = comdat any\n@{name} = weak_odr global {value}, comdat{align}"
        is_zero = value.endswith((" 0", " false", " zeroinitializer"))
        return f"@{name} = {'common' if is_zero else 'weak_odr'} global {value}{align}"

    names = "|".join(re.escape(x[1]) for x in _SHARED.finditer(text))
    return re.sub(rf"@({names})\b(?!\.)", rf"@{prefix}\1", _SHARED.sub(merged, text))


def described(
    versions: Sequence[Code],
    machine: Machine,
    file: WeightsFile,
    threads: int | None,
    seed: int | None,
) -> Export:
    tables, builds = Tables(versions[0].image), []
    for code, weights in zip(versions, file.places):
        main, *ragged = map(Symbol, code.entries.values())
        version = tables.version(code.image, main, ragged[0] if ragged else NULL)
        builds.append(Build(version, machine.features(code.cpu), weights))
    digits = "" if seed is None else str(seed)
    return Export(file.identity, file.size, tables.interface(), builds, threads or 0, digits)


def library_text(machine: Machine, export: Export) -> str:
    """The functions of the C interface are named `api.open` and so on."""
    constants = Constants(4 if machine is WASM else 8)
    constants.define(constants.name_of(EXPORT), export)
    modules = [api, *_SYSTEMS[machine.system].modules]
    modules += [x86_64] if machine.processor == "x86_64" else []
    functions = (y for x in export.builds for y in (x.version.main, x.version.ragged) if y)
    entries = [f"declare void {constants.name_of(x)}(ptr, ptr, ptr)" for x in functions]
    written = _written_text(machine)
    text = "\n".join([written, Module(modules, constants).text(), *entries, *constants.lines])
    if machine is not WASM:
        text = _shared_between_models(text, machine, key_of(written)[:8])
    return declared_once(text)
