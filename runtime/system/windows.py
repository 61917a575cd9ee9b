"""Windows. `posix.py` says what each function is for."""

import ctypes
import importlib
import os
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, cast

NATIVE_FILE = "windows.ll"
_LIBRARIES = "kernel32", "ntdll", "ucrtbase"
_IMPLICIT = (
    "__chkstk", "memcpy", "memmove", "memset",
    *(name + end for name in ("floor", "ceil", "trunc", "fma", "sqrt") for end in ("", "f")),
)  # fmt: skip
"""What LLVM calls by itself: the stack probe, and what some CPUs have no instruction for."""
_SHARE_ALL = 7
_PF_ARM_V82_DP = 43
_reading = threading.Lock()


def constants() -> dict[str, int]:
    return {}


def symbols(source: str) -> dict[str, int]:
    libraries = list(map(ctypes.CDLL, _LIBRARIES))
    return {
        name: ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0
        for name in [*re.findall(r"^declare \w+ @(\w+)\(", source, re.MULTILINE), *_IMPLICIT]
        for library in libraries
        if hasattr(library, name)
    }


def arm_features() -> set[str]:
    has = ctypes.CDLL("kernel32").IsProcessorFeaturePresent
    return {"dotprod"} if has(_PF_ARM_V82_DP) else set()


def unmap_pages(library: str) -> None:
    pass


def on_fork(**hooks: Callable[[], object]) -> None:
    """There is no fork."""


def usable_cores() -> int:
    """The affinity mask covers one group of 64 cores, and counts only if it leaves some out."""
    own, every, process = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_void_p(-1)
    ctypes.CDLL("kernel32").GetProcessAffinityMask(process, ctypes.byref(own), ctypes.byref(every))
    return own.value.bit_count() if own.value not in (0, every.value) else os.cpu_count() or 1


def is_private(status: os.stat_result) -> bool:
    """A file has no mode to tell by. The profile's folder keeps other users out."""
    return True


def take_owner(path: str, status: os.stat_result) -> None:
    """A new file inherits its folder's access list."""


def open_shared(path: Path) -> BinaryIO:
    """Python's own `open` would keep everyone else from renaming or deleting the file."""
    winapi, runtime = (cast(Any, importlib.import_module(x)) for x in ("_winapi", "msvcrt"))
    handle = winapi.CreateFile(
        str(path), winapi.GENERIC_READ, _SHARE_ALL, 0, winapi.OPEN_EXISTING, 0, 0
    )
    return open(runtime.open_osfhandle(handle, os.O_RDONLY), "rb", buffering=0)


def read_at(file: BinaryIO, memory: memoryview, offset: int) -> int:
    with _reading:
        file.seek(offset)
        return cast(Any, file).readinto(memory)
