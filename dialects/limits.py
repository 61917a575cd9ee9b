"""How large and how deep a program may be. Both limits lie far above any real model."""

from ..errors import UnsupportedError

MAX_OPS = 200_000
MAX_DEPTH = 32
"""Of branches and loops inside each other."""


def check_op_count(count: int) -> None:
    if count > MAX_OPS:
        raise UnsupportedError(f"the program has more than {MAX_OPS:,} ops")


def check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise UnsupportedError(f"control flow is nested more than {MAX_DEPTH} deep")
