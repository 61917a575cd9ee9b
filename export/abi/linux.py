"""Linux, with glibc or musl."""

from typing import cast

from ...runtime.abi import system
from ...runtime.abi.language import Array, Bytes, Int32, Pointer, address, native, scratch
from ...runtime.abi.messages import write_number
from . import platform
from .tables import Feature

MASK_WORDS = 128
CPU_PATH, SIBLINGS = "/sys/devices/system/cpu/cpu", "/topology/thread_siblings_list"
CPU_PATH_BYTES, SIBLINGS_BYTES = len(CPU_PATH), len(SIBLINGS)


@native("__errno_location")
def errno_location() -> Pointer: ...
@native("sched_getaffinity")
def sched_getaffinity(process: Int32, size: int, mask: Pointer) -> Int32: ...
@native("strtoll")
def strtoll(text: Pointer, end: Pointer, base: Int32) -> int: ...
@native("getauxval")
def getauxval(kind: int) -> int: ...


@native("system.errno")
def errno_address() -> Pointer:
    return errno_location()


def _read_numbers(path: str, numbers: Array[int]) -> bool:
    """Whether the file exists. Of its first two, one that is missing or is "max" is 0."""
    text = cast(Bytes, scratch(8))
    if file := platform.fopen(path, "rb"):
        platform.fread(text, 1, 63, file)
        platform.fclose(file)
    rest = scratch(1)
    numbers[0] = strtoll(text, rest, 10)
    numbers[1] = strtoll(rest[0], 0, 10)
    return file != 0


def _first_sibling(cpu: int) -> int:
    """The lowest of the hardware threads of its core."""
    path = cast(Bytes, scratch(16))
    system.move(path, CPU_PATH, CPU_PATH_BYTES)
    end = write_number(path, CPU_PATH_BYTES, cpu, False)
    system.move(address(path) + end, SIBLINGS, SIBLINGS_BYTES)
    numbers = scratch(2)
    return numbers[0] if _read_numbers(cast(str, path), numbers) else cpu


@native("system.cores")
def usable_cores() -> int:
    """The physical cores that the process may run on, or fewer if a container's quota says so."""
    mask = scratch(MASK_WORDS)
    seen = scratch(MASK_WORDS)
    sched_getaffinity(0, 8 * MASK_WORDS, mask)
    cores = 0
    for n in range(64 * MASK_WORDS):
        if mask[n // 64] >> n % 64 & 1:
            core = _first_sibling(n) & 64 * MASK_WORDS - 1
            cores += 1 - (seen[core // 64] >> core % 64 & 1)
            seen[core // 64] |= 1 << core % 64
    quota = scratch(3)
    _read_numbers("/sys/fs/cgroup/cpu.max", quota)
    if not quota[0]:
        _read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota)
        _read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us", cast(Array[int], address(quota) + 8))
    if quota[0] > 0 and quota[1] > 0:
        cores = min(cores, quota[0] // quota[1])
    return max(cores, 1)


@native("system.arm_has")
def arm_has(feature: Feature) -> bool:
    return getauxval(feature.query) >> feature.bit & 1 == 1
