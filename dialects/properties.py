"""Typed access to an op's properties as Python values: `op.props.perm` is a tuple of ints.

The accessors that IRDL generates, such as `op.perm`, give xDSL attributes.
"""

from typing import TYPE_CHECKING, Any

from xdsl.ir import Operation

from ..runtime.dtypes import DType
from ..shape_infer.dim_expr import Dim, DimExpr
from .literals import value_of


class Props:
    """A name has one type in all of anyshape's ops. Those of other names are unchecked."""

    __slots__ = ("_op",)

    if TYPE_CHECKING:
        axes: tuple[Any, ...]  # Axis numbers; in the kernel dialects, pairs of index and extent.
        axis: int
        callee: str
        combine: str
        dtype: DType
        flipped: bool
        follow: tuple[int | None, ...]
        high: tuple[Dim, ...]
        kernel: str
        kind: str
        low: tuple[Dim, ...]
        message: str
        name: str
        perm: tuple[int, ...]
        predicate: str
        row_axes: int
        shape: tuple[Dim, ...]
        spec: str
        start: tuple[Dim, ...]
        step: tuple[int, ...]
        stride: tuple[int, ...]
        symbol: DimExpr

    def __init__(self, op: Operation) -> None:
        self._op = op

    def __getattr__(self, name: str) -> Any:
        op = self._op
        if (attribute := op.properties.get(name)) is not None:
            return value_of(attribute)
        if name in getattr(op, "implied", ()):
            return getattr(op.results[0].type, name)
        raise AttributeError(f"{op.name} has no property {name}")
