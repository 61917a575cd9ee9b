"""Linux, with glibc or musl."""

from typing import cast

from . import system
from .language import Array, Bytes, Int32, Pointer, address, native, scratch
from .records import Feature

MASK_WORDS = 128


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


def _read_numbers(path: str, numbers: Array[int]) -> None:
    """The first two of a file. One that is missing, or is "max", is 0."""
    text = cast(Bytes, scratch(8))
    if file := system.fopen(path, "rb"):
        system.fread(text, 1, 63, file)
        system.fclose(file)
    rest = scratch(1)
    numbers[0] = strtoll(text, rest, 10)
    numbers[1] = strtoll(rest[0], 0, 10)


@native("system.cores")
def usable_cores() -> int:
    """Those that the process may run on, or fewer if a container's quota pays for fewer."""
    mask = scratch(MASK_WORDS)
    sched_getaffinity(0, 8 * MASK_WORDS, mask)
    cores = 0
    for n in range(64 * MASK_WORDS):
        cores += mask[n // 64] >> n % 64 & 1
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
