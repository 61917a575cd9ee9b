"""`anyshape.compile`: the compiler, with or without the accuracy checker around it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TextIO, overload

from ..dialects.graph.program import Program
from ..driver import compiler
from ..errors import InputError
from ..runtime.executable import Executable
from ..runtime.forking import delaying_fork
from .executable import CheckedExecutable

if TYPE_CHECKING:
    from ..te import Function


@overload
def compile(
    program: Program | Function, target: str = ..., *, check: Literal[False] = ..., **options: Any
) -> Executable: ...
@overload
def compile(
    program: Program | Function,
    target: str = ...,
    *,
    check: Literal[True] | str | os.PathLike[str] | TextIO,
    **options: Any,
) -> CheckedExecutable: ...
@delaying_fork()
def compile(
    program: Program | Function,
    target: str = "cpu",
    *,
    threads: int | None = None,
    passes: Sequence[str] | None = None,
    cpu: str = "host",
    check: bool | str | os.PathLike[str] | TextIO = False,
    **options: Any,
) -> Executable | CheckedExecutable:
    """Native code for every size of the program's dynamic dims.

    `threads` defaults to as many as the process may use. `passes` names optimisation passes to run
    in place of the usual ones. `cpu` holds the code to `"avx512"`, `"avx2"`, `"sse2"` or `"neon"`.

    With `check`, each call also holds every kernel against the reference, and reports its tensors
    to standard error, or to the file or stream that `check` is.
    """
    options |= {"threads": threads, "passes": passes, "cpu": cpu}
    if not check:
        return compiler.compile(program, target, **options)
    if not isinstance(check, bool | str | os.PathLike) and not hasattr(check, "write"):
        raise InputError(f"check must be True, a path or a stream, not {check!r}")
    return CheckedExecutable(program, target, log=check, **options)
