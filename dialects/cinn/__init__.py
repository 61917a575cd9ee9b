"""The `cinn_op` dialect: the primitives that every framework op decomposes into."""

from xdsl.ir import Dialect

from .elementwise import ELEMENTWISE, Bitcast, Cast, Elementwise, Select
from .fallback import FiniteOrConvolve
from .indexing import Gather, Scatter
from .movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose, Window
from .primitive import Primitive, Role
from .reduction import REDUCTIONS, Contract, Reduce, Scan
from .sources import Constant, Fill, GenerateShape, Iota, Parameter
from .structure import Assert, Bind, Derive, Group, If, Require, While, Yield

__all__ = [
    "ELEMENTWISE", "REDUCTIONS", "Assert", "Bind", "Bitcast", "Broadcast", "Cast", "Concat",
    "Constant", "Contract", "Derive", "Elementwise", "Fill", "FiniteOrConvolve", "Gather",
    "GenerateShape", "Group", "If", "Iota", "Pad", "Parameter", "Primitive", "Reduce", "Require",
    "Reshape", "Role", "Scan", "Scatter", "Select", "Slice", "Transpose", "While", "Window",
    "Yield",
]  # fmt: skip


def dialect() -> Dialect:
    ops = [
        *(Parameter, Constant, Fill, Iota, GenerateShape),
        *(*ELEMENTWISE.values(), Select, Cast, Bitcast),
        *(Reshape, Transpose, Broadcast, Slice, Window, Concat, Pad, Gather, Scatter),
        *(*REDUCTIONS.values(), Scan, Contract, FiniteOrConvolve),
        *(Group, Yield, If, While, Bind, Require, Assert, Derive),
    ]
    return Dialect("cinn_op", ops, [])
