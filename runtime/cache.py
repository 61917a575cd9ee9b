"""The disk cache: a file of checksummed bytes for each key.

Entries appear by rename, so it needs no locks. Whatever goes wrong with it counts as a miss.
"""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress

from ..errors import InputError
from . import system
from .files import PARTIAL, replacing

DEFAULT_SIZE = "512M"

_SUFFIX = ".entry"
_OWN_FILE = re.compile(rf"[0-9a-f]{{40}}(\{_SUFFIX}|\.[0-9a-f]+\{PARTIAL})")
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


def get(key: str) -> bytes | None:
    """Entries hold code, so one that another user could have written is not read."""
    if not limit():
        return None
    try:
        with open(os.path.join(folder(), key + _SUFFIX), "rb") as file:
            if not system.is_private(os.fstat(file.fileno())):
                return None
            checksum, data = file.read(32), file.read()
            with suppress(OSError):
                os.utime(file.name)
    except OSError:
        return None
    return data if checksum == _checksum(key, data) else None


def put(key: str, data: bytes) -> None:
    if len(data) >= (most := limit()):
        return
    with suppress(OSError):
        os.makedirs(home := folder(), 0o700, exist_ok=True)
        with replacing(os.path.join(home, key + _SUFFIX), private=True) as file:
            file.write(_checksum(key, data) + data)
        # A byte is appended for each KiB written, so that most writes need not list the folder.
        with open(os.path.join(home, "anyshape.tally"), "ab", buffering=0) as tally:
            tally.write(bytes(len(data) // 1024 + 1))
            if tally.tell() * 1024 > most // _SLACK:
                tally.truncate(0)
                _trim(home, most - most // _SLACK)


def _trim(home: str, room: int) -> None:
    """Keeps the entries that were used last."""
    found = []
    for entry in list(os.scandir(home)):
        if _OWN_FILE.fullmatch(entry.name):
            with suppress(FileNotFoundError):
                found.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    for _, size, path in sorted(found, reverse=True):
        if (room := room - size) < 0:
            with suppress(OSError):
                os.unlink(path)


def fetch(key: str, make: Callable[[], bytes]) -> bytes:
    if (data := get(key)) is None:
        put(key, data := make())
    return data
