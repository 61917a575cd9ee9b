"""Inputs, outputs, weights and control flow."""

from dataclasses import replace
from typing import Any

from xdsl.irdl import irdl_op_definition, operand_def, result_def, var_operand_def, var_result_def

from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim, Shape
from .. import cinn
from ..base import AnyOp, Op, expect
from ..constraints import TENSOR, opt_value_def, value_def
from ..graph import Graph, Tensor
from ..sym import type_of
from .registry import register


@irdl_op_definition
class Data(Op):
    """The input called `name`. `pd-bind-io` makes it an argument of the function."""

    name = "pd_op.data"
    input_name = value_def(str, "name")
    result = result_def(TENSOR)


@irdl_op_definition
class Fetch(Op):
    """The output called `name`, at position `col`. `pd-bind-io` makes the function return it."""

    name = "pd_op.fetch"
    value = operand_def(TENSOR)
    output_name = opt_value_def(str, "name")
    col = opt_value_def(int)


@irdl_op_definition
class MatchShapes(Op):
    """Its operands, which must have `shapes`. It binds the names in `symbols` to make them so.

    Inlining puts it where a function's arguments and results were.
    """

    name = "pd_op.match_shapes"
    values = var_operand_def(TENSOR)
    shapes = value_def(tuple[tuple[Dim | None, ...], ...])
    symbols = value_def(tuple[str, ...])
    outputs = var_result_def(TENSOR)

    def check(self) -> None:
        ranks = list(map(len, self.props.shapes))
        expect([type_of(x).rank for x in self.values] == ranks, "expected a shape for each operand")


def _inherit_definition(kind: type[AnyOp]) -> type[AnyOp]:
    """Gives `kind` the IRDL definition of its base, under its own name."""
    definition = replace(kind.get_irdl_definition(), name=kind.name)  # pyright: ignore
    kind.get_irdl_definition = classmethod(lambda _: definition)  # pyright: ignore
    return kind


@_inherit_definition
class If(cinn.If):
    name = "pd_op.if"


@_inherit_definition
class While(cinn.While):
    name = "pd_op.while"


def parameter(g: Graph, *, name: str, shape: Shape, dtype: DType) -> Tensor:
    """The weight called `name`."""
    return g.emit(cinn.Parameter, name=name, shape=shape, dtype=dtype)


def constant(g: Graph, *, values: tuple[Dim | float, ...], shape: Any, dtype: DType) -> Tensor:
    """Numbers or sizes, in row-major order."""
    return g.constant(values, dtype, shape)


register("parameter", parameter, implied=("shape", "dtype"))
register("constant", constant, implied=("shape", "dtype"))
