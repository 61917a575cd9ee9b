"""Windows, with the C runtime of MSVC or of MinGW."""

from ...runtime.abi import system
from ...runtime.abi.language import NULL, Int32, Pointer, address, native, scratch
from . import platform
from .tables import Feature

UTF8, REFUSE_INVALID = 65001, 8
ALL_GROUPS = 0xFFFF
WIDE_RB = (ord("r") | ord("b") << 16,)


@native("_errno")
def errno_location() -> Pointer: ...
@native("rand_s")
def rand_s(number: Pointer) -> Int32: ...
@native("_wfopen")
def wfopen(path: Pointer, mode: Pointer) -> Pointer: ...
@native("_fseeki64")
def fseek(file: Pointer, offset: int, whence: Int32) -> Int32: ...
@native("_ftelli64")
def ftell(file: Pointer) -> int: ...
@native("GetActiveProcessorCount")
def processor_count(group: Int32) -> Int32: ...
@native("IsProcessorFeaturePresent")
def is_present(feature: Int32) -> Int32: ...
@native("MultiByteToWideChar")
def widen(
    page: Int32, flags: Int32, text: Pointer, size: Int32, wide: Pointer, room: Int32
) -> Int32: ...


@native("system.errno")
def errno_address() -> Pointer:
    return errno_location()


@native("system.watch_forks")
def watch_forks() -> None:
    """There is no fork."""


@native("system.cores")
def usable_cores() -> int:
    return max(processor_count(ALL_GROUPS), 1)


@native("system.entropy")
def entropy() -> int:
    word = scratch(1)
    rand_s(word)
    rand_s(address(word) + 4)
    return word[0]


@native("system.open")
def open_file(path: str) -> Pointer:
    """A path that is not UTF-8 is in the process's code page, as those of `argv` are."""
    length = widen(UTF8, REFUSE_INVALID, path, -1, NULL, 0)
    if not length or not (wide := system.malloc(2 * length)):
        return platform.fopen(path, "rb")
    widen(UTF8, REFUSE_INVALID, path, -1, wide, length)
    file = wfopen(wide, WIDE_RB)
    system.free(wide)
    return file


@native("system.seek")
def seek(file: Pointer, offset: int, whence: int) -> int:
    return -1 if fseek(file, offset, whence) else ftell(file)


@native("system.arm_has")
def arm_has(feature: Feature) -> bool:
    return is_present(feature.query) != 0
