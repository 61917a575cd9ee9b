"""Every use of llvmlite's private API. `pyproject.toml` bounds the version."""

import ctypes
from typing import Any

from llvmlite.binding import ffi

from ..errors import ModelError

LOCK = ffi.lib._lock
"""llvmlite takes it around each call into LLVM, on any thread that frees an executable too."""


def emit_to_buffer(machine: Any, module: Any) -> Any:
    """`machine.emit_object` without that lock, for a machine and a context that no one shares.

    It is a single call, since each return from LLVM may wait milliseconds for the GIL.
    """
    error = ctypes.c_char_p()
    if not (
        buffer := ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(
            machine, module, 1, ctypes.byref(error)
        )
    ):
        raise ModelError(f"LLVM made no machine code: {(error.value or b'').decode()}")
    return buffer


def take_bytes(buffer: Any) -> bytes:
    """The contents of that buffer, which is freed."""
    size = ffi.lib.LLVMPY_GetBufferSize(buffer)
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), size)
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code
