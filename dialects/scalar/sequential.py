"""What algorithms with data-dependent loops are written in: variables, scratch arrays, branches."""

from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim, DimExpr
from .bodies import Bind, Body, Loop, Scratch, Statement, Store, Stored, When
from .conditions import above
from .expressions import Buffer, Operandish, Scalar, axis, const
from .opcodes import LoopKind


def array(name: str, dtype: DType, size: Dim) -> Stored:
    """A vector that `with_scratch` gives memory to."""
    return Stored(Buffer(name, dtype), (size,))


class Variable:
    """One element of scratch memory."""

    def __init__(self, name: str, dtype: DType) -> None:
        self.stored = array(name, dtype, 1)
        self.value = self.stored[[0]]

    def set(self, value: Operandish) -> Store:
        value = value if isinstance(value, Scalar) else const(value, self.stored.dtype)
        return self.stored.write([0], value)


def with_scratch(arrays: list[Stored | Variable], *body: Statement) -> Body:
    for x in reversed(arrays):
        stored = x.stored if isinstance(x, Variable) else x
        body = (Scratch(stored.buffer, stored.shape[0], body),)
    return body


def in_turn(name: DimExpr, extent: Dim, *body: Statement, start: Dim = 0) -> Loop:
    return Loop(name, extent, body, LoopKind.SERIAL, start=start)


def in_lanes(name: DimExpr, extent: Dim, *body: Statement) -> Loop:
    """Independent iterations that stay on one thread."""
    return Loop(name, extent, body, LoopKind.VECTOR, width=0)


def bind(name: DimExpr, value: Scalar, *body: Statement) -> Bind:
    return Bind(name, value.to(DType.i64), body)


def if_true(name: str, holds: Scalar, *body: Statement) -> Bind:
    """A branch on data. `name` is that of the axis which holds the answer."""
    return bind(axis(name), holds, When(above(axis(name), 0), body))
