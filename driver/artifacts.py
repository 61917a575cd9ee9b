"""Opens saved and pickled executables, and rebuilds those that cannot run here as they are.

Only a rebuild imports the compiler.
"""

import copyreg
import io
import os
import warnings
from typing import Any, BinaryIO

from ..errors import InputError, ModelError
from ..runtime import artifact
from ..runtime.executable import Executable
from ..runtime.forking import delaying_fork
from ..runtime.linking import only_linking


def load_executable(
    path: str | os.PathLike[str], *, threads: int | None = None, mmap: bool = False
) -> Executable:
    """Opens what `Executable.save` wrote. That is native code, so it must be from a trusted source.

    Code for another CPU or another release is compiled again from its IR, with a warning.

    With `mmap` the weights stay in the file, and processes share them. The file may then be
    replaced or deleted, but must not be written to while the executable lives.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a path, not a {type(path).__name__}")
    try:
        with open(path, "rb") as file:
            return _open(file, os.fspath(path), threads, mmap)
    except OSError as error:
        raise ModelError(f"{os.fspath(path)}: {error.strerror or error}") from None


@delaying_fork()
@only_linking()
def _open(
    file: BinaryIO, name: str, threads: int | None = None, mapped: bool = False
) -> Executable:
    image, weights, saved_threads, seed = found = artifact.read(file, name, mapped)
    threads = saved_threads if threads is None else threads
    if not (obstacle := image.obstacle()):
        return Executable(image, weights, threads, seed)
    warnings.warn(f"{name} {obstacle}, so it is being compiled again", stacklevel=3)
    from .builds.portable import program_of
    from .compiler import executable_of
    from .targets import target_named

    executable = executable_of(program_of(found, name), target_named(image.target), threads)
    executable.reseed(seed)
    return executable


def _unpickle(data: bytes) -> Executable:
    return _open(io.BytesIO(data), "a pickled executable")


def _pickle(executable: Executable) -> Any:
    artifact.write(file := io.BytesIO(), executable._artifact)
    return _unpickle, (file.getvalue(),)


# This is no `__reduce__`, since the runtime does not know of the compiler that may be needed.
copyreg.pickle(Executable, _pickle)
