"""macOS."""

from ...runtime.abi.language import NULL, Int32, Pointer, native, scratch
from .tables import Feature


@native("__error")
def errno_location() -> Pointer: ...
@native("sysctlbyname")
def sysctlbyname(
    key: Pointer, value: Pointer, size: Pointer, new: Pointer, new_size: int
) -> Int32: ...


def _setting(key: str) -> int:
    value = scratch(1)
    size = scratch(1)
    size[0] = 4
    sysctlbyname(key, value, size, NULL, 0)
    return value[0]


@native("system.errno")
def errno_address() -> Pointer:
    return errno_location()


@native("system.cores")
def usable_cores() -> int:
    return max(_setting("hw.activecpu"), 1)


@native("system.arm_has")
def arm_has(feature: Feature) -> bool:
    return _setting(feature.key) != 0
