"""What tells this compiler from any other, for the cache."""

import os
import time
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

import llvmlite
import numpy

from ...runtime import IMPORTED_AT
from ...runtime.cache import key_of
from ...runtime.linking import runtime_version


def _sources(package: str) -> Iterator[os.DirEntry[str]]:
    for entry in sorted(os.scandir(package), key=lambda x: x.name):
        if entry.name.endswith(".py"):
            yield entry
        elif os.path.exists(f"{entry.path}/__init__.py"):
            yield from _sources(entry.path)


def _origin(package: str) -> str | None:
    """Importing a library is slow, and so is looking its version up."""
    spec = PathFinder.find_spec(package) or find_spec(package)
    return spec and spec.origin


@cache
def installed(package: str) -> tuple[object, ...]:
    """It changes when `package` is installed again."""
    if (path := _origin(package)) is None:
        return ()
    return path, (status := os.stat(path)).st_mtime_ns, status.st_ctime_ns


@cache
def fingerprint() -> str:
    """It changes with any source file, and with any library that the compiler works through."""
    files = [(x.path, x.stat()) for x in _sources(str(Path(__file__).parents[2]))]
    files += [(path, os.stat(path)) for path in filter(None, map(_origin, ("sympy", "xdsl")))]
    # After an edit, the files no longer say what this process runs, so it shares nothing.
    edited = any(IMPORTED_AT <= x.st_ctime <= time.time() for _, x in files)
    return key_of(
        [(path, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for path, x in files],
        [library.__version__ for library in (llvmlite, numpy)],
        runtime_version(),
        edited and IMPORTED_AT,
    )
