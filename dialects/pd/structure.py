"""Inputs, outputs, weights and control flow."""

from typing import Any

from ...errors import ModelError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Shape
from .. import cinn
from ..base import Op
from ..graph import Graph, Tensor
from .registry import register


class Data(Op):
    """The input called `name`. `pd-bind-io` makes it an argument of the function."""

    name = "pd_op.data"

    def check(self) -> None:
        if self.operands or len(self.results) != 1 or not isinstance(self.attrs.get("name"), str):
            raise ModelError("expected a name, one result and no operand")


class Fetch(Op):
    """The output called `name`, at position `col`. `pd-bind-io` makes the function return it."""

    name = "pd_op.fetch"

    def check(self) -> None:
        if len(self.operands) != 1 or self.results or not isinstance(self.attrs.get("col", 0), int):
            raise ModelError("expected one operand, no result, and an integer col")


class If(cinn.If):
    name = "pd_op.if"


class While(cinn.While):
    name = "pd_op.while"


def parameter(g: Graph, *, name: str, shape: Shape, dtype: DType) -> Tensor:
    """The weight called `name`."""
    return g.emit(cinn.Parameter, name=name, shape=shape, dtype=dtype)


def constant(g: Graph, *, values: tuple[Any, ...], shape: Any, dtype: DType) -> Tensor:
    """Numbers or sizes, in row-major order."""
    return g.constant(values, dtype, shape)


register("parameter", parameter, implied=("shape", "dtype"))
register("constant", constant, implied=("shape", "dtype"))
