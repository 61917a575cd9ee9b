"""Machine code for a module of the loop dialects."""

import ctypes
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ...dialects.function import lowered_entry
from ...errors import ModelError
from ...runtime.linking import target_machine
from ..llvm.emitter import Emitter
from .families import Cpu


def llvm_text(module: ModuleOp, cpu: Cpu) -> tuple[str, tuple[tuple[str, str], ...]]:
    """The module as LLVM IR, and the messages of its failures."""
    emitter = Emitter(cpu.features)
    text = emitter.module(module, lowered_entry(module))
    return f'target triple = "{cpu.triple}"\n\n{text}', tuple(emitter.messages)


class _UnitEmitter(Emitter):
    linkage = ""


def llvm_units(module: ModuleOp, cpu: Cpu) -> tuple[list[str], tuple[tuple[str, str], ...]]:
    """Like `llvm_text`, with a text for each function, to be compiled and cached on its own."""
    texts, messages, entry = [], {}, lowered_entry(module)
    for op in module.ops:
        if isinstance(op, FuncOp) and op.body.blocks:
            emitter = _UnitEmitter(cpu.features)
            emitter.messages = messages
            emitter.function(op, op is entry)
            texts.append(f'target triple = "{cpu.triple}"\n\n{emitter.text()}')
    return texts, tuple(messages)


def _parsed(text: str) -> Any:
    try:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.verify()
    except RuntimeError as error:
        raise ModelError(f"the loops do not make valid LLVM IR: {error}") from None
    return module


def object_code(text: str, cpu: Cpu) -> bytes:
    """Vectors are explicit and loops are final, so no IR pass runs before code generation."""
    machine, module = target_machine(cpu.triple, cpu.model, cpu.flags), _parsed(text)
    # This is `emit_object` without llvmlite's global lock: the machine and context are ours alone.
    emit = getattr(locked := ffi.lib.LLVMPY_TargetMachineEmitToMemory, "_cfn", locked)
    with ffi.OutputString() as error:
        if not (buffer := emit(machine, module, 1, error)):
            raise ModelError(f"LLVM made no machine code: {error}")
    size = ffi.lib.LLVMPY_GetBufferSize(buffer)
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), size)
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def assembly(text: str, cpu: Cpu) -> str:
    return target_machine(cpu.triple, cpu.model, cpu.flags).emit_assembly(_parsed(text))
