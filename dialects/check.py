"""The `check` dialect: the ops of test functions, which `anyshape e2e` carries out itself."""

from xdsl.ir import Dialect
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    result_def,
    var_operand_def,
    var_result_def,
)

from ..errors import ShapeError
from .base import Op, expect
from .cinn.primitive import same_dtype
from .constraints import TENSOR, opt_value_def, value_def
from .sym import type_of


@irdl_op_definition
class Random(Op):
    """Whole numbers from `seed`, so small that their sums of products are exact."""

    name = "check.random"
    seed = opt_value_def(int)
    result = result_def(TENSOR)

    def check(self) -> None:
        expect(self.attrs.get("seed", 0) >= 0, "seed must not be negative")
        if not type_of(self.result).is_static:
            raise ShapeError("the shape must be fixed; check.opaque makes sizes dynamic")


@irdl_op_definition
class Opaque(Op):
    """Its operand, of which the compiler knows only the result's type. Sizes may become symbols."""

    name = "check.opaque"
    value = operand_def(TENSOR)
    result = result_def(TENSOR)


@irdl_op_definition
class Call(Op):
    """Runs the function `callee`, compiled once, on tensors of any sizes that it accepts."""

    name = "check.call"
    values = var_operand_def(TENSOR)
    callee = value_def(str)
    outputs = var_result_def(TENSOR)


@irdl_op_definition
class ExpectEq(Op):
    """Floats may differ by `delta`, if it is given."""

    name = "check.expect_eq"
    actual = operand_def(TENSOR)
    expected = operand_def(TENSOR)
    delta = opt_value_def(float)

    def check(self) -> None:
        expect(self.attrs.get("delta", 0) >= 0, "delta must not be negative")
        same_dtype(*map(type_of, self.operands))


@irdl_op_definition
class ExpectMatmul(Op):
    """Expects `actual` to be `lhs @ rhs + acc`."""

    name = "check.expect_matmul"
    actual = operand_def(TENSOR)
    lhs = operand_def(TENSOR)
    rhs = operand_def(TENSOR)
    acc = opt_operand_def(TENSOR)
    transpose_lhs = opt_value_def(bool)
    transpose_rhs = opt_value_def(bool)

    def check(self) -> None:
        actual, lhs, rhs, *acc = types = list(map(type_of, self.operands))
        same_dtype(lhs, rhs)
        same_dtype(actual, *acc)
        if any(x.rank != 2 for x in types):
            raise ShapeError("every operand must be a matrix")


def dialect() -> Dialect:
    return Dialect("check", [Random, Opaque, Call, ExpectEq, ExpectMatmul], [])
