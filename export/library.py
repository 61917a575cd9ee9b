"""The LLVM IR of all that an exported model has beside its own code."""

import re
import string
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from .. import runtime
from ..runtime import frame
from ..runtime.cache import key_of
from ..runtime.system.limits import LIMITS
from .abi import api, calls, files, linux, macos, posix, sessions, wasm, windows, x86_64
from .abi.records import INTERFACE, Interface
from .constants import Constants
from .machines import WASM, Machine
from .translator import Module

_NATIVE, _ABI = Path(runtime.__file__).parent / "native", Path(__file__).parent / "abi"


class _System(NamedTuple):
    modules: tuple[ModuleType, ...]
    file: Path
    constants: dict[str, int]


_SYSTEMS = {
    "linux": _System(
        (files, posix, linux),
        _NATIVE / "posix.ll",
        {"CLOCK": 1, "READ_AND_WRITE": 3, "PRIVATE_PAGES": 0x22, "HUGE_PAGES": 14},
    ),
    "macos": _System(
        (files, posix, macos),
        _NATIVE / "posix.ll",
        {"CLOCK": 6, "READ_AND_WRITE": 3, "PRIVATE_PAGES": 0x1002, "HUGE_PAGES": 0},
    ),
    "windows": _System((files, windows), _NATIVE / "windows.ll", {}),
    "wasm": _System((wasm,), _ABI / "wasm.ll", {}),
}
_PAUSES = {"x86_64": "@llvm.x86.sse2.pause()", "aarch64": "@llvm.aarch64.hint(i32 1)"}
"""LLVM assembles only for the machine that it runs on, so inline assembly will not do."""
_SHARED = re.compile(
    r"^@((?:pool|memory|shared)\.\w+) = internal global (.*?)(, align \d+)?$", re.M
)
_SYMBOL = re.compile(r"^(define|declare) [^@\n]*@([\w.]+)\(.*$", re.M)


def _written_text(machine: Machine) -> str:
    system = _SYSTEMS[machine.system]
    paths = [system.file, _NATIVE / "memory.ll", _ABI / "glue.ll"]
    if machine is not WASM:
        paths += [_NATIVE / "pool.ll", _ABI / f"{machine.processor}.ll"]
    text = "".join(x.read_text("utf-8") for x in paths)
    text = text.replace('asm sideeffect "$PAUSE", ""()', _PAUSES.get(machine.processor, ""))
    return string.Template(text).substitute(vars(frame) | LIMITS | system.constants)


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


def _declared_once(text: str) -> str:
    """Each part declares what it calls, but a module names a function only once."""
    seen = {x[2] for x in _SYMBOL.finditer(text) if x[1] == "define"}

    def kept(found: re.Match[str]) -> str:
        is_repeated = found[1] == "declare" and found[2] in seen
        seen.add(found[2])
        return "" if is_repeated else found[0]

    return _SYMBOL.sub(kept, text)


def library_text(machine: Machine, interface: Interface) -> str:
    """The functions of the C interface are named `api.open` and so on."""
    constants = Constants(4 if machine is WASM else 8)
    constants.define(constants.name_of(INTERFACE), interface)
    modules = [api, calls, sessions, *_SYSTEMS[machine.system].modules]
    modules += [x86_64] if machine.processor == "x86_64" else []
    entries = [
        f"declare void {constants.name_of(x.main)}(ptr, ptr, ptr)" for x in interface.versions
    ]
    written = _written_text(machine)
    text = "\n".join([written, Module(modules, constants).text(), *entries, *constants.lines])
    if machine is not WASM:
        text = _shared_between_models(text, machine, key_of(written)[:8])
    return _declared_once(text)
