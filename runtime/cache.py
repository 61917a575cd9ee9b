"""The disk cache: a file for each key.

Entries appear by rename and are never written again, so it needs no locks, and they may be mapped.
Whatever goes wrong with it counts as a miss.
"""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..errors import InputError
from . import system
from .files import PARTIAL, replacing

DEFAULT_SIZE = "10G"

ENTRY, PROGRAM, MODEL = ".entry", ".program", ".model"
"""The suffixes of checksummed bytes, of executables with their weights, and of copies of models."""

_OWN_FILE = re.compile(rf"[0-9a-f]{{40}}(\{ENTRY}|\{PROGRAM}|\{MODEL}|\.[0-9a-f]+\{PARTIAL})")
_TALLY = "anyshape.tally"
_ABANDONED_SECONDS = 600
"""An unfinished file that has not grown for so long has lost its writer."""
_SLACK = 8
"""The folder is trimmed each time that one part in so many of its limit has been written."""


def key_of(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = str(part).encode(errors="surrogatepass")
        digest.update(b"%d:%b" % (len(data), data))
    return digest.hexdigest()[:40]


def folder() -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(os.environ.get("ANYSHAPE_CACHE_DIR") or f"{caches}/anyshape")


def limit() -> int:
    """The most bytes that the cache may hold. Zero turns it off."""
    text = os.environ.get("ANYSHAPE_CACHE_SIZE") or DEFAULT_SIZE
    if not (found := re.fullmatch(r"\s*([0-9]{1,18})\s*([KMGT]?)I?B?\s*", text.upper())):
        raise InputError(f"ANYSHAPE_CACHE_SIZE must be a size such as 500M or 2G, not {text!r}")
    return int(found[1]) * 1024 ** ["", *"KMGT"].index(found[2])


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def _open(name: str) -> BinaryIO | None:
    """Entries hold code, so one that another user could have written is not read."""
    if not limit():
        return None
    try:
        file = system.open_shared(path := Path(folder(), name))
    except OSError:
        return None
    if not system.is_private(os.fstat(file.fileno())):
        file.close()
        return None
    with suppress(OSError):
        os.utime(path)
    return file


def get(key: str) -> bytes | None:
    if file := _open(key + ENTRY):
        with file, suppress(OSError):
            checksum, data = file.read(32), file.read()
            return data if checksum == _checksum(key, data) else None
    return None


def put(key: str, data: bytes) -> None:
    if len(data) >= (most := limit()):
        return
    with suppress(OSError):
        os.makedirs(home := folder(), 0o700, exist_ok=True)
        with replacing(os.path.join(home, key + ENTRY), private=True) as file:
            file.write(_checksum(key, data) + data)
        # A byte is appended for each KiB written, so that most writes need not list the folder.
        with open(os.path.join(home, _TALLY), "ab", buffering=0) as tally:
            tally.write(bytes(len(data) // 1024 + 1))
            if tally.tell() * 1024 > most // _SLACK:
                tally.truncate(0)
                _trim(most - most // _SLACK)


def open_file(key: str, suffix: str) -> BinaryIO | None:
    """What `put_file` stored. It ends with its key, and the caller checks the rest for damage."""
    if file := _open(key + suffix):
        with suppress(OSError):
            file.seek(-len(key), os.SEEK_END)
            if file.read() == key.encode():
                return file
        file.close()
    return None


def put_file(key: str, suffix: str, size: int, write: Callable[[BinaryIO], None]) -> None:
    """Stores the `size` or so bytes that `write` gives, unless that raises an `OSError`.

    No entry takes more than half of what is free on the disk.
    """
    if size >= (room := limit() - limit() // _SLACK):
        return
    with suppress(OSError):
        os.makedirs(home := folder(), 0o700, exist_ok=True)
        _trim(room - size)
        if 2 * size > shutil.disk_usage(home).free:
            return
        with replacing(os.path.join(home, key + suffix), private=True) as file:
            write(file)
            file.write(key.encode())
        _trim(room)


class File(NamedTuple):
    last_used: float
    size: int
    path: str


def files() -> list[File]:
    """The entries and the unfinished files, and nothing else that lies in the folder."""
    found = []
    for entry in list(os.scandir(home)) if os.path.isdir(home := folder()) else ():
        if _OWN_FILE.fullmatch(entry.name):
            with suppress(FileNotFoundError):
                found.append(File(entry.stat().st_mtime, entry.stat().st_size, entry.path))
    return found


def _trim(room: int) -> None:
    """Keeps the entries that were used last."""
    for last_used, size, path in sorted(files(), reverse=True):
        is_abandoned = path.endswith(PARTIAL) and last_used < time.time() - _ABANDONED_SECONDS
        if is_abandoned or (room := room - size) < 0:
            with suppress(OSError):
                os.unlink(path)


def clear() -> None:
    """Processes that use an entry keep it until they end."""
    for path in [x.path for x in files()] + [os.path.join(folder(), _TALLY)]:
        with suppress(FileNotFoundError):
            os.unlink(path)


def fetch(key: str, make: Callable[[], bytes]) -> bytes:
    if (data := get(key)) is None:
        put(key, data := make())
    return data
