"""Asks for memory ahead of native code that aborts the process when it gets none, as LLVM does."""

import mmap

from ..errors import ExecutionError

_LLVM_BYTES = 48 << 20
_LLVM_BYTES_PER_CHARACTER = 256


def has_headroom(size: int) -> bool:
    """Whether the process may grow by `size` bytes. No page is touched."""
    try:
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except OSError:
        return False
    return True


def require_room_for_llvm(characters: int = 0) -> None:
    """Before LLVM links, or compiles IR of this length."""
    if not has_headroom(size := _LLVM_BYTES + _LLVM_BYTES_PER_CHARACTER * characters):
        raise ExecutionError(f"out of memory: LLVM needs {size:,} bytes")
