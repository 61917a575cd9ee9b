"""Linux and macOS."""

import ctypes
import math
import mmap
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

NATIVE_FILE = "posix.ll"
CGROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
CPUS = Path("/sys/devices/system/cpu")
MAPPINGS = Path("/proc/self/maps")
_AT_HWCAP, _AT_HWCAP2 = 16, 26
_LINUX_FEATURES = {"dotprod": (_AT_HWCAP, 1 << 20), "bf16": (_AT_HWCAP2, 1 << 14)}
_MACOS_FEATURES = {"dotprod": b"hw.optional.arm.FEAT_DotProd", "bf16": b"hw.optional.arm.FEAT_BF16"}
_MAX_READ = 1 << 30
"""macOS refuses a read of 2 GiB or more."""


def constants() -> dict[str, int]:
    """The numbers that `NATIVE_FILE` leaves open."""
    return {
        "CLOCK": int(time.CLOCK_MONOTONIC),
        "READ_AND_WRITE": mmap.PROT_READ | mmap.PROT_WRITE,
        "PRIVATE_PAGES": mmap.MAP_PRIVATE | mmap.MAP_ANON,
        "HUGE_PAGES": getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL),
    }


def symbols(source: str) -> dict[str, int]:
    """The addresses of what the linker does not find in the process by itself."""
    return {}


def arm_features() -> set[str]:
    """LLVM's names of the extensions that this AArch64 CPU has, which LLVM does not report."""
    libc = ctypes.CDLL(None)
    if sys.platform == "darwin":

        def is_set(key: bytes) -> bool:
            value, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
            nothing = None, ctypes.c_size_t(0)
            libc.sysctlbyname(key, ctypes.byref(value), ctypes.byref(size), *nothing)
            return bool(value.value)

        return {name for name, key in _MACOS_FEATURES.items() if is_set(key)}
    word = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", libc))
    return {name for name, (kind, bit) in _LINUX_FEATURES.items() if word(kind) & bit}


def unmap_pages(library: str) -> None:
    """On Linux, takes a library's code and constants out of memory until they are next needed.

    The read-only mapping before its writable one stays, since the loader has relocated that.
    """
    text = MAPPINGS.read_text(errors="replace") if MAPPINGS.exists() else ""
    pattern = rf"^(\w+)-(\w+) r-[x-]p [^/\n]*(.*/{re.escape(library)})\n(?=\2-\w+ .-.p .*\3$)"
    for start, stop, _ in re.findall(pattern, text, re.MULTILINE):
        place = ctypes.c_void_p(int(start, 16)), ctypes.c_size_t(int(stop, 16) - int(start, 16))
        ctypes.CDLL(None).madvise(*place, mmap.MADV_DONTNEED)


def on_fork(**hooks: Callable[[], object]) -> None:
    os.register_at_fork(**hooks)


def _quotas() -> Iterator[float]:
    """In cores, of the process's control groups and those around them, in versions 2 and 1."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = Path(path.lstrip("/"))
        for folder in (CGROUPS / controllers / x for x in (group, *group.parents)):
            with suppress(OSError, ValueError):  # No limit is "max" or -1.
                quota, period = map(int, " ".join((folder / x).read_text() for x in names).split())
                yield quota / period if quota > 0 else math.inf


def _physical_core(cpu: int) -> str:
    """Equal for the hardware threads of one core."""
    path = CPUS / f"cpu{cpu}" / "topology" / "thread_siblings_list"
    return path.read_text() if path.exists() else str(cpu)


def usable_cores() -> int:
    """The physical cores that the process may run on, or fewer if a container's quota says so.

    Two threads on one core would share its FMA units, and one that spins would slow the other.
    """
    cores = os.cpu_count()
    if hasattr(os, "sched_getaffinity"):
        cores = len(set(map(_physical_core, os.sched_getaffinity(0))))
    return max(int(min([cores or 1, *_quotas()])), 1)


def is_private(status: os.stat_result) -> bool:
    """Whether only this user can have written the file."""
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def take_owner(path: str, status: os.stat_result) -> None:
    """As far as this user may."""
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(PermissionError):
            os.chown(path, owner, group)


def open_shared(path: Path) -> BinaryIO:
    """For reading, while the file may be renamed or deleted."""
    return path.open("rb")


def read_at(file: BinaryIO, memory: memoryview, offset: int) -> int:
    """Reads some bytes, and says how many. Threads and forked processes may share `file`."""
    return os.preadv(file.fileno(), [memory[:_MAX_READ]], offset)
