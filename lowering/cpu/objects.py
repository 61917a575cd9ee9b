"""Machine code for a module of the loop dialects."""

from collections.abc import Callable
from functools import partial
from typing import Any

import llvmlite.binding as llvm
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ...dialects.function import lowered_entry
from ...errors import ModelError
from ...runtime.headroom import require_room_for_llvm
from ...runtime.linking import target_machine
from ...runtime.llvmlite_internals import emit_to_buffer
from .emitter import CpuEmitter
from .families import Cpu


def llvm_text(module: ModuleOp, cpu: Cpu) -> tuple[str, tuple[tuple[str, str], ...]]:
    """The module as LLVM IR, and the messages of its failures."""
    emitter = CpuEmitter(cpu)
    text = emitter.module(module, lowered_entry(module))
    return f'target triple = "{cpu.triple}"\n\n{text}', tuple(emitter.messages)


class _UnitEmitter(CpuEmitter):
    linkage = ""


def llvm_units(module: ModuleOp, cpu: Cpu) -> tuple[list[str], tuple[tuple[str, str], ...]]:
    """Like `llvm_text`, with a text for each function, to be compiled and cached on its own."""
    texts, messages, entry = [], {}, lowered_entry(module)
    for op in module.ops:
        if isinstance(op, FuncOp) and op.body.blocks:
            emitter = _UnitEmitter(cpu)
            emitter.messages = messages
            emitter.function(op, op is entry)
            texts.append(f'target triple = "{cpu.triple}"\n\n{emitter.text()}')
    return texts, tuple(messages)


def _parsed(text: str) -> Any:
    require_room_for_llvm(len(text))
    try:
        module = llvm.parse_assembly(text, llvm.create_context())
        module.verify()
    except RuntimeError as error:
        raise ModelError(f"the loops do not make valid LLVM IR: {error}") from None
    return module


def code_generator(text: str, cpu: Cpu) -> Callable[[], Any]:
    """The slow step, which any thread may run. `take_bytes` makes an object file of its result.

    Vectors are explicit and loops are final, so no IR pass runs before code generation.
    """
    return partial(emit_to_buffer, target_machine(cpu.triple, cpu.model, cpu.flags), _parsed(text))


def assembly(text: str, cpu: Cpu) -> str:
    return target_machine(cpu.triple, cpu.model, cpu.flags).emit_assembly(_parsed(text))
