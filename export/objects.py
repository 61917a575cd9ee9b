"""Joins a model's code and the library into one object file, or one WebAssembly module."""

import importlib.util
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from ..errors import UnsupportedError
from ..runtime.headroom import require_room_for_llvm
from ..runtime.linking import CLEANUP_PASSES, run_passes
from ..runtime.system.limits import LIMITS
from .machines import WASM, Machine
from .targets import Code

_API = "api."
_CALLED_BY_LLVM = "__multi3"


def _parsed(text: str, machine: Machine, context: Any) -> Any:
    require_room_for_llvm(len(text))
    module = llvm.parse_assembly(re.sub(r"^target triple .*$", "", text, flags=re.M), context)
    module.triple = machine.triple
    return module


def _hide(functions: Iterable[Any]) -> None:
    for function in functions:
        if not function.is_declaration:
            function.linkage = "internal"


def _version(code: Code, machine: Machine, context: Any) -> Any:
    """Each function names its instruction sets, so that several versions fit one object."""
    module = _parsed("", machine, context)
    marked = rf'\1 "target-features"="{code.cpu.flags}" {{'
    for text in dict.fromkeys(code.units):
        module.link_in(
            _parsed(re.sub(r"^(define .*) \{$", marked, text, flags=re.M), machine, context)
        )
    _hide(x for x in module.functions if x.name not in code.entries)
    for old, new in code.entries.items():
        module.get_function(old).name = new
    return module


def object_file(library: str, versions: Sequence[Code], machine: Machine, prefix: str) -> bytes:
    """Its only global functions are those of the C interface, whose names start with `prefix`."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features, reloc = (versions[0].cpu.flags, "static") if machine is WASM else ("", "pic")
    target = llvm.Target.from_triple(machine.triple).create_target_machine(
        features=features, opt=2, reloc=reloc, codemodel="small"
    )
    module = _parsed(library, machine, context := llvm.create_context())
    module.data_layout = str(target.target_data)
    run_passes(module, target, *CLEANUP_PASSES)
    for code in versions:
        other = _version(code, machine, context)
        other.data_layout = module.data_layout
        module.link_in(other)
    _hide(x for x in module.functions if not x.name.startswith((_API, _CALLED_BY_LLVM)))
    run_passes(module, target, "global_dead_code_eliminate")
    for function in module.functions:
        if function.name.startswith(_API):
            function.name = prefix + function.name.removeprefix(_API)
    module.verify()
    return target.emit_object(module)


def require_wasm_linker() -> None:
    if importlib.util.find_spec("ziglang") is None:
        raise UnsupportedError(
            "the target wasm needs the package ziglang\n  help: pip install 'anyshape[wasm]'"
        )


def wasm_module(library: str, versions: Sequence[Code]) -> bytes:
    """The stack lies first, so that its overflow traps."""
    prefix = "model_"
    exports = re.findall(rf"^define \w+ @{re.escape(_API)}(\w+)", library, re.M)
    command = [sys.executable, "-m", "ziglang", "wasm-ld"]
    command += ["--no-entry", "--strip-all", "--compress-relocations", "--stack-first"]
    command += ["-z", f"stack-size={LIMITS['STACK_BYTES']}", f"--max-memory={1 << 32}"]
    command += [f"--export={prefix}{name}" for name in exports]
    with tempfile.TemporaryDirectory() as name:
        source, linked = Path(name, "model.o"), Path(name, "model.wasm")
        source.write_bytes(object_file(library, versions, WASM, prefix))
        done = subprocess.run([*command, source, "-o", linked], capture_output=True, text=True)
        if done.returncode:
            raise UnsupportedError(f"the WebAssembly module does not link: {done.stderr.strip()}")
        return linked.read_bytes()
