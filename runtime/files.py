"""Writes files whole or not at all, and finds those that belong together."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from ..errors import Error
from . import system

AnyPath: TypeAlias = str | os.PathLike[str]

PARTIAL = ".partial"


class WriteError(Error, OSError):
    """A file could not be written."""


def companion(path: Path, suffix: str) -> Path:
    """The file beside `path` that has `suffix` for its own, in lower or upper case."""
    lower, upper = path.with_suffix(suffix), path.with_suffix(suffix.upper())
    return upper if upper.exists() and not lower.exists() else lower


def is_stream(path: AnyPath) -> bool:
    """Whether `path` is a device or a pipe, or anything else that a file cannot replace."""
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def _naming(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(f"{os.fspath(path)}: {error.strerror or error}") from None


def _scratch_name(final: str) -> str:
    folder, name = os.path.split(final)
    return os.path.join(folder, f"{name[:40]}.{os.urandom(6).hex()}{PARTIAL}")


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


def _take_access(path: str, model: str) -> None:
    """Gives `path` the group, the permissions, the ACL and, if it may, the owner of `model`."""
    system.take_owner(path, os.stat(model))
    shutil.copystat(model, path)
    os.utime(path)


def _flush(path: str) -> None:
    with open(path, "r+b") as file:
        os.fsync(file.fileno())


def _move_together(moves: list[tuple[str, str]]) -> None:
    """Renames each new file to its final name. If one fails, the earlier ones are undone."""
    with ExitStack() as cleanup, ExitStack() as undo:
        for new, final in moves[:-1]:
            if os.path.exists(final):
                os.replace(final, backup := _scratch_name(final))
                undo.callback(os.replace, backup, final)
                cleanup.push(lambda failure, *_, old=backup: None if failure else _remove(old))
            else:
                undo.callback(_remove, final)
            os.replace(new, final)
        os.replace(*moves[-1])
        undo.pop_all()


@contextmanager
def replacing_together(*paths: AnyPath, private: bool = False) -> Iterator[list[str]]:
    """The names of new files, which all take the places of `paths` once they are complete.

    They reach the disk first, and keep the permissions of the files that they replace. A file that
    is new takes those of the last of `paths`. A `private` file is its owner's alone, and is not
    flushed.
    """
    finals = [os.path.realpath(path) for path in paths]
    partials = list(map(_scratch_name, finals))
    guarded = private or any(map(os.path.exists, finals))
    try:
        with _naming(paths[-1]):
            for partial in partials:
                os.close(
                    os.open(
                        partial, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600 if guarded else 0o666
                    )
                )
            yield partials
            for partial, final in zip(partials, finals) if not private else ():
                _flush(partial)
                models = final, finals[-1], *finals, partials[-1]
                _take_access(partial, next(filter(os.path.exists, models)))
            _move_together(list(zip(partials, finals)))
    finally:
        for partial in partials:
            _remove(partial)


@contextmanager
def replacing(path: AnyPath, private: bool = False) -> Iterator[BinaryIO]:
    """One file of `replacing_together`, open for writing. A device or pipe is written directly."""
    if is_stream(path):
        with open(path, "wb") as file:
            yield file
        return
    with replacing_together(path, private=private) as (partial,), open(partial, "wb") as file:
        yield file
