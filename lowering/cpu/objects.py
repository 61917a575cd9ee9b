"""Machine code for a module of the loop dialects."""

from typing import Any

import llvmlite.binding as llvm
from xdsl.dialects.builtin import ModuleOp

from ...dialects.function import lowered_entry
from ...errors import ModelError
from ...runtime.linking import target_machine
from ..llvm import Emitter
from .target import Cpu


def llvm_text(module: ModuleOp, cpu: Cpu) -> tuple[str, tuple[tuple[str, str], ...]]:
    """The module as LLVM IR, and the messages of its failures."""
    emitter = Emitter(cpu.features)
    text = emitter.module(module, lowered_entry(module))
    return f'target triple = "{cpu.triple}"\n\n{text}', tuple(emitter.messages)


def _parsed(text: str) -> Any:
    try:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.verify()
    except RuntimeError as error:
        raise ModelError(f"the loops do not make valid LLVM IR: {error}") from None
    return module


def object_code(text: str, cpu: Cpu) -> bytes:
    """The vectors are explicit and the loops are final, so no IR pass runs before code generation."""
    return target_machine(cpu.triple, cpu.model, cpu.flags).emit_object(_parsed(text))


def assembly(text: str, cpu: Cpu) -> str:
    return target_machine(cpu.triple, cpu.model, cpu.flags).emit_assembly(_parsed(text))
