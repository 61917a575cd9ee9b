"""Writes files whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from ..errors import Error

PARTIAL = ".partial"


class WriteError(Error, OSError):
    """A file could not be written."""


@contextmanager
def replacing(
    path: str | os.PathLike[str], mode: int = 0o666, durable: bool = True
) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once it is complete.

    If it is `durable`, that also holds through a power cut. A device or pipe is written directly.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as file:
            yield file
        return
    folder, name = os.path.split(final := os.path.realpath(path))
    partial = os.path.join(folder, f"{name[:40]}.{os.urandom(6).hex()}{PARTIAL}")
    try:
        with open(partial, "xb", opener=lambda x, flags: os.open(x, flags, mode)) as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, final)
    except OSError as error:
        raise WriteError(f"{os.fspath(path)}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            os.unlink(partial)
