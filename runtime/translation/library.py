"""The LLVM IR of the runtime with one of its clients."""

import re
import string
from collections.abc import Iterable, Mapping
from pathlib import Path

from .. import frame, system
from ..abi import keys, python
from ..system.limits import LIMITS
from .constants import Constants
from .translator import Module

NATIVE = Path(__file__).parents[1] / "native"
_SYMBOL = re.compile(r"^(define|declare) [^@\n]*@([\w.]+)\(.*$", re.M)
_PRIVATE = re.compile(r"^define (?!internal)(?![^@\n]*@anyshape_)", re.M)


def written_text(paths: Iterable[Path], constants: Mapping[str, object]) -> str:
    """The parts that are written as LLVM IR, with their numbers filled in."""
    text = "".join(x.read_text("utf-8") for x in paths)
    return string.Template(text).substitute(vars(frame) | LIMITS | dict(constants))


def declared_once(text: str) -> str:
    """Each part declares what it calls, but a module names a function only once."""
    seen = {x[2] for x in _SYMBOL.finditer(text) if x[1] == "define"}

    def kept(found: re.Match[str]) -> str:
        is_repeated = found[1] == "declare" and found[2] in seen
        seen.add(found[2])
        return "" if is_repeated else found[0]

    return _SYMBOL.sub(kept, text)


def text_for_python(triple: str) -> str:
    names = system.NATIVE_FILE, "pool.ll", "memory.ll", "glue.ll"
    own = {"PAUSE": "pause" if triple.startswith("x86_64") else "yield", "PER_THREAD": ""}
    written = written_text([NATIVE / x for x in names], system.constants() | own)
    functions = Module([python, keys], constants := Constants(8)).text()
    text = declared_once("\n".join([written, functions, *constants.lines]))
    return _PRIVATE.sub("define internal ", text)
