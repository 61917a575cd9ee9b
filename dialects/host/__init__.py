"""The `host` dialect: what one call does between kernels.

`host.launch` works on tensors. Memory planning turns a function of launches into a `host.func`,
in which buffers are allocated and freed, and every size is an expression over named symbols.
"""

from xdsl.ir import Dialect

from .function import Func
from .merged import Merged
from .ops import (
    BUFFER,
    Alloc,
    Assert,
    Bind,
    BufferType,
    Call,
    Check,
    Copy,
    Free,
    Grow,
    If,
    Launch,
    Let,
    Test,
    Weight,
    While,
    Yield,
    input_size,
)

__all__ = [
    "BUFFER", "Alloc", "Assert", "Bind", "Call", "Check", "Copy", "Free", "Func", "Grow", "If",
    "Launch", "Let", "Merged", "Test", "Weight", "While", "Yield", "input_size",
]  # fmt: skip


def dialect() -> Dialect:
    ops = [Launch, Func, Let, Check, Weight, Alloc, Free, Copy, Call, Bind, Assert, Test, If, While]
    return Dialect("host", [*ops, Grow, Merged, Yield], [BufferType])
