"""A kernel in memory."""

from dataclasses import dataclass
from enum import StrEnum, auto

from ...shape_infer.dim_expr import DimExpr
from ..scalar import Body, Buffer

THREADS = DimExpr.symbol("threads")
"""A size that every kernel but a routine knows without being given it."""


class Schedule(StrEnum):
    """Whose schedule a kernel has."""

    CPU = auto()
    CUDA = auto()
    ROUTINE = auto()
    """It is scheduled already, is called by other kernels, and takes no frame."""


@dataclass(frozen=True)
class Kernel:
    name: str
    buffers: tuple[Buffer, ...]
    sizes: tuple[DimExpr, ...]
    body: Body
    schedule: Schedule | None = None
    config: str = ""
    """The strategy of each loop nest with its parameters, as in `gemm{mr=4},pointwise`.

    On a kernel without a schedule, it overrides the defaults.
    """
    declined: tuple[str, ...] = ()
    """Why faster strategies did not apply."""
