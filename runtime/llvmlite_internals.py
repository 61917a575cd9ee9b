"""Every use of llvmlite's private API. `pyproject.toml` bounds the version."""

import ctypes
from typing import Any

from llvmlite.binding import ffi

from ..errors import ModelError

LOCK = ffi.lib._lock
"""llvmlite takes it around each call into LLVM, on any thread that frees an executable too."""


def emit_object(machine: Any, module: Any) -> bytes:
    """`machine.emit_object` without that lock, for a machine and a context that no one shares."""
    emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
    with ffi.OutputString() as error:
        if not (buffer := emit(machine, module, 1, error)):
            raise ModelError(f"LLVM made no machine code: {error}")
    size = ffi.lib.LLVMPY_GetBufferSize(buffer)
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), size)
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code
