"""What Linux and macOS have in common."""

from ...runtime.abi.language import NULL, Int32, Pointer, native, scratch, symbol
from . import platform

FORKED = symbol("anyshape_forked", int)


@native("pthread_atfork")
def pthread_atfork(prepare: Pointer, parent: Pointer, child: Pointer) -> Int32: ...
@native("getentropy")
def getentropy(memory: Pointer, size: int) -> Int32: ...
@native("fseeko")
def fseeko(file: Pointer, offset: int, whence: Int32) -> Int32: ...
@native("ftello")
def ftello(file: Pointer) -> int: ...


@native("system.watch_forks")
def watch_forks() -> None:
    pthread_atfork(NULL, NULL, FORKED)


@native("system.entropy")
def entropy() -> int:
    word = scratch(1)
    getentropy(word, 8)
    return word[0]


@native("system.open")
def open_file(path: str) -> Pointer:
    return platform.fopen(path, "rb")


@native("system.seek")
def seek(file: Pointer, offset: int, whence: int) -> int:
    return -1 if fseeko(file, offset, whence) else ftello(file)
