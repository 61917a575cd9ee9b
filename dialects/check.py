"""The `check` dialect: the ops of test functions, which `anyshape e2e` carries out itself."""

from typing import Any, ClassVar

from xdsl.ir import Dialect

from ..errors import ModelError, ShapeError
from .base import Op
from .cinn.primitive import same_dtype
from .sym import type_of


class _CheckOp(Op):
    operand_counts: ClassVar[tuple[int, ...] | None] = None
    result_count: ClassVar[int | None] = 0
    takes: ClassVar[dict[str, Any]] = {}
    """The type of each attribute. All are optional."""

    def check(self) -> None:
        if self.operand_counts and len(self.operands) not in self.operand_counts:
            raise ModelError(f"expected {' or '.join(map(str, self.operand_counts))} operands")
        if self.result_count not in (None, len(self.results)):
            raise ModelError(f"expected {self.result_count} results")
        for value in (*self.operands, *self.results):
            type_of(value)
        for name, value in self.attrs.items():
            if not isinstance(value, self.takes.get(name, ())):
                raise ModelError(f"{name} = {value!r} is not an attribute of this op")
            if isinstance(value, int | float) and not value >= 0:
                raise ModelError(f"{name} must not be negative")


class Random(_CheckOp):
    """Whole numbers from `seed`, so small that their sums of products are exact."""

    name = "check.random"
    operand_counts, result_count, takes = (0,), 1, {"seed": int}

    def check(self) -> None:
        super().check()
        if not type_of(self.results[0]).is_static:
            raise ShapeError("the shape must be fixed; check.opaque makes sizes dynamic")


class Opaque(_CheckOp):
    """Its operand, of which the compiler knows only the result's type. Sizes may become symbols."""

    name = "check.opaque"
    operand_counts, result_count = (1,), 1


class Call(_CheckOp):
    """Runs the function `callee`, compiled once, on tensors of any sizes that it accepts."""

    name = "check.call"
    result_count, takes = None, {"callee": str}

    def check(self) -> None:
        super().check()
        if "callee" not in self.attrs:
            raise ModelError("expected the attribute callee")


class ExpectEq(_CheckOp):
    """Takes an actual and an expected tensor. Floats may differ by `delta`, if it is given."""

    name = "check.expect_eq"
    operand_counts, takes = (2,), {"delta": int | float}

    def check(self) -> None:
        super().check()
        same_dtype(*map(type_of, self.operands))


class ExpectMatmul(_CheckOp):
    """Takes an actual result, `lhs`, `rhs` and perhaps `acc`, and expects `lhs @ rhs + acc`."""

    name = "check.expect_matmul"
    operand_counts, takes = (3, 4), {"transpose_lhs": bool, "transpose_rhs": bool}

    def check(self) -> None:
        super().check()
        actual, lhs, rhs, *acc = types = list(map(type_of, self.operands))
        same_dtype(lhs, rhs)
        same_dtype(actual, *acc)
        if any(x.rank != 2 for x in types):
            raise ShapeError("every operand must be a matrix")


def dialect() -> Dialect:
    return Dialect("check", [Random, Opaque, Call, ExpectEq, ExpectMatmul], [])
