"""What tells this compiler from any other, for the cache."""

import os
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import llvmlite
import numpy
import sympy
import xdsl

from ...runtime import IMPORTED_AT
from ...runtime.cache import key_of
from ...runtime.linking import runtime_version


def _sources(package: str) -> Iterator[os.DirEntry[str]]:
    for entry in sorted(os.scandir(package), key=lambda x: x.name):
        if entry.name.endswith(".py"):
            yield entry
        elif os.path.exists(f"{entry.path}/__init__.py"):
            yield from _sources(entry.path)


@cache
def fingerprint() -> str:
    """It changes with any source file, and with any library that the compiler works through."""
    files = [(x.path, x.stat()) for x in _sources(str(Path(__file__).parents[2]))]
    files += [(path := str(xdsl.__file__), os.stat(path))]  # Its version is slow to look up.
    # After an edit, the files no longer say what this process runs, so it shares nothing.
    edited = any(IMPORTED_AT <= x.st_ctime <= time.time() for _, x in files)
    return key_of(
        [(path, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for path, x in files],
        [library.__version__ for library in (llvmlite, numpy, sympy)],
        runtime_version(),
        edited and IMPORTED_AT,
    )
