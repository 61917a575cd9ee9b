"""The `kernel` dialect: the kernel IR of `scalar/` as ops, so that it prints and parses back.

A statement's expressions stand before it. They name loop axes through their offsets, so where they
stand says nothing of when they run.
"""

from xdsl.ir import Dialect

from . import ops
from .function import Func, kernel_label
from .kernel import THREADS, Kernel, Schedule
from .ops import ScalarType

__all__ = ["THREADS", "Func", "Kernel", "ScalarType", "Schedule", "kernel_label"]


def dialect() -> Dialect:
    return Dialect("kernel", [Func, *ops.EXPRESSIONS, *ops.STATEMENTS], [ScalarType])
