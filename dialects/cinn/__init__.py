"""The `cinn_op` dialect: the primitives that every framework op decomposes into."""

from xdsl.ir import Dialect

from ..interfaces import Role
from .attention import KeyRange, SoftmaxContract
from .elementwise import ELEMENTWISE, Bitcast, Cast, Elementwise, Fma, Select
from .encoded import BlockProduct, Decode, Panels
from .fallback import FiniteOrConvolve, WinogradTaps
from .in_place import Grow, InPlace, Overwrite, ScatterInPlace, Update
from .indexing import Gather, Scatter
from .marks import GradientMark, StopGradient, WithGradient, WithPullback
from .merged import Merged
from .movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose, Window
from .primitive import Primitive
from .randomness import KEY_TYPE, NewKey, Threefry
from .reduction import REDUCTIONS, Contract, Reduce
from .repeats import EndRepeat, Repeat
from .scan import Scan
from .selection import Suppress, TruePositions
from .sorting import ArgSort
from .sources import Constant, Fill, GenerateShape, Iota, Parameter
from .structure import (
    Assert,
    Attention,
    Bind,
    Derive,
    Group,
    GroupKind,
    If,
    Require,
    Stage,
    While,
    Yield,
)

__all__ = [
    "ELEMENTWISE",
    "KEY_TYPE",
    "REDUCTIONS",
    "ArgSort",
    "Assert",
    "Attention",
    "Bind",
    "Bitcast",
    "BlockProduct",
    "Broadcast",
    "Cast",
    "Concat",
    "Constant",
    "Contract",
    "Decode",
    "Derive",
    "Elementwise",
    "EndRepeat",
    "Fill",
    "FiniteOrConvolve",
    "Fma",
    "Gather",
    "GenerateShape",
    "GradientMark",
    "Group",
    "GroupKind",
    "Grow",
    "If",
    "InPlace",
    "Iota",
    "KeyRange",
    "Merged",
    "NewKey",
    "Overwrite",
    "Pad",
    "Panels",
    "Parameter",
    "Primitive",
    "Reduce",
    "Repeat",
    "Require",
    "Reshape",
    "Role",
    "Scan",
    "Scatter",
    "ScatterInPlace",
    "Select",
    "Slice",
    "SoftmaxContract",
    "Stage",
    "StopGradient",
    "Suppress",
    "Threefry",
    "Transpose",
    "TruePositions",
    "Update",
    "While",
    "Window",
    "WinogradTaps",
    "WithGradient",
    "WithPullback",
    "Yield",
]  # fmt: skip


_FAMILIES = {kind.__name__: kind for kind in (*ELEMENTWISE.values(), *REDUCTIONS.values())}


def __getattr__(name: str) -> type[Primitive]:
    """The classes that come from tables, such as `cinn.Add` and `cinn.ReduceSum`."""
    if name not in _FAMILIES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _FAMILIES[name]


def __dir__() -> list[str]:
    return sorted([*__all__, *_FAMILIES])


def dialect() -> Dialect:
    ops = [
        *(Parameter, Constant, Fill, Iota, GenerateShape),
        *(*ELEMENTWISE.values(), Select, Fma, Cast, Bitcast),
        *(KeyRange, SoftmaxContract, Panels, Update, Overwrite, Grow, ScatterInPlace),
        *(Reshape, Transpose, Broadcast, Slice, Window, Concat, Pad, Gather, Scatter),
        *(*REDUCTIONS.values(), Scan, Contract, Decode, BlockProduct),
        *(FiniteOrConvolve, WinogradTaps),
        *(ArgSort, TruePositions, Suppress, Threefry, StopGradient, WithPullback),
        *(Group, Attention, Stage, Yield, If, While, Merged, Bind, Require, Assert, Derive),
        *(Repeat, EndRepeat),
    ]
    return Dialect("cinn_op", ops, [])
