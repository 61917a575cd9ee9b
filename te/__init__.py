"""Tensor expressions: say what each element is, and if you like, in which loops to compute it.

A = te.placeholder(("batch", 15), "float32", name="A")
B = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
(b,) = anyshape.compile(te.lower("cal_B", [A, B]))(a)
"""

from .collective import reduce, scan, scatter
from .expr import Axis, Expr, select
from .function import Function, Module, ModuleBuilder, call, lower
from .maths import (
    cast,
    ceil,
    cos,
    erf,
    exp,
    extern,
    floor,
    log,
    max,
    maximum,
    min,
    minimum,
    prod,
    sin,
    sqrt,
    sum,
    tanh,
)
from .schedule import Schedule, ScheduleError, Stage
from .tensor import Tensor, compute, placeholder, reduce_axis

__all__ = [
    "Axis", "Expr", "Function", "Module", "ModuleBuilder", "Schedule", "ScheduleError", "Stage",
    "Tensor", "call", "cast", "ceil", "compute", "cos", "erf", "exp", "extern", "floor", "log",
    "lower", "max", "maximum", "min", "minimum", "placeholder", "prod", "reduce", "reduce_axis",
    "scan", "scatter", "select", "sin", "sqrt", "sum", "tanh",
]  # fmt: skip
