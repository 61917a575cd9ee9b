"""Knows a model's files by their contents. A size and a date can stay when those change."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ...runtime import system
from .background import in_background

PIECE = 4 << 20
"""Pieces are hashed on all cores, and then their digests are."""
_CHUNK = 1 << 18


def _combined(size: int, hash_piece: Callable[[int], bytes]) -> str:
    starts = range(0, size, PIECE)
    with in_background(hash_piece, starts, most=None if len(starts) > 1 else 1) as digests:
        return hashlib.sha256(b"".join(digests)).hexdigest()


def digest_of(data: bytes | memoryview) -> str:
    view = memoryview(data)
    return _combined(len(view), lambda start: hashlib.sha256(view[start : start + PIECE]).digest())


def file_digest(path: Path) -> str:
    """`digest_of` its contents. A pipe is refused, since reading would use it up."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(f"{path} is not a regular file")
    with system.open_shared(path) as file:

        def hash_piece(position: int) -> bytes:
            digest, buffer, end = hashlib.sha256(), memoryview(bytearray(_CHUNK)), position + PIECE
            while count := system.read_at(file, buffer[: end - position], position):
                digest.update(buffer[:count])
                position += count
            return digest.digest()

        return _combined(os.fstat(file.fileno()).st_size, hash_piece)


class _Version(NamedTuple):
    stamp: tuple[int, ...]
    """It tells of a file that was changed and then changed back."""
    digest: str


def _version(path: Path) -> _Version | None:
    if not path.exists():
        return None
    status = path.stat()
    return _Version((status.st_ino, status.st_mtime_ns, status.st_ctime_ns), file_digest(path))


class Sources:
    """Some files as they are now. Raises `OSError` if one exists and cannot be read."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._versions = {path: _version(path) for path in paths}
        self.digests = [x and x.digest for x in self._versions.values()]

    def are_unchanged(self) -> bool:
        """What was made from the files may be stored under their digests only if this holds."""
        try:
            return all(_version(path) == old for path, old in self._versions.items())
        except OSError:
            return False
