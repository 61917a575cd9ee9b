"""Ops that give a function its structure: groups, control flow, checks and derived weights.

A symbol is bound where it first stands alone as a dim: in the arguments of the function or of a
loop, or in the results of `if` and `while`. `bind` names a size that is read from data.
"""

from xdsl.ir import Block, Region, SSAValue
from xdsl.irdl import traits_def
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoTerminator, Pure, RecursiveMemoryEffect

from ...errors import ModelError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.constraints import RELATIONS, Requirement
from ..base import Op
from ..sym import type_of


class Yield(Op):
    name = "cinn_op.yield"
    traits = traits_def(IsTerminator(), Pure())


def yielded(region: Region | Block) -> list[SSAValue]:
    last = (region.block if isinstance(region, Region) else region).last_op
    if last is None or not last.has_trait(IsTerminator):
        raise ModelError("a region must end in a yield")
    return list(last.operands)


def _expect(condition: bool, message: str) -> None:
    if not condition:
        raise ModelError(message)


def _check_scalar(op: Op, dtype: DType) -> None:
    found = type_of(op.operands[0]) if op.operands else None
    _expect(found is not None and found.data == ((), dtype), f"expected an operand of {dtype}[]")


class RegionOp(Op):
    """An op whose regions each yield its results, after `extra` leading values."""

    extra = 0

    def check(self) -> None:
        count = len(self.results) + self.extra
        for region in self.regions:
            _expect(len(yielded(region)) == count, f"each region must yield {count} values")


class Group(RegionOp):
    """Ops that run as one kernel. The region uses outer values directly."""

    name = "cinn_op.group"
    region_count = 1
    traits = traits_def(RecursiveMemoryEffect())


class If(RegionOp):
    name = "cinn_op.if"
    region_count = 2

    def check(self) -> None:
        super().check()
        _expect(len(self.operands) == 1, "expected one operand, the condition")


class While(RegionOp):
    """Takes a condition and first values. The body yields the next condition and next values."""

    name = "cinn_op.while"
    region_count = 1
    extra = 1

    def check(self) -> None:
        super().check()
        counts = {len(self.operands) - 1, len(self.regions[0].block.args), len(self.results)}
        _expect(len(counts) == 1, "first values, block arguments and results must pair up")


class Bind(Op):
    """Names the value of an i64 scalar, which must not be negative, `symbol`."""

    name = "cinn_op.bind"

    def check(self) -> None:
        _check_scalar(self, DType.i64)
        _expect(dx.is_symbol(self.attrs.get("symbol")), "expected a symbol")


class Require(Op):
    """Stops the run unless `lhs relation rhs`. `message` says where and why; `notes` follow it."""

    name = "cinn_op.require"

    def check(self) -> None:
        attrs = self.attrs
        _expect(attrs.get("relation") in RELATIONS, f"relation must be one of {list(RELATIONS)}")
        for side in ("lhs", "rhs"):
            _expect(isinstance(attrs.get(side), int | dx.DimExpr), f"{side} must be a size")

    @property
    def requirement(self) -> Requirement:
        attrs = self.attrs
        return Requirement(attrs["lhs"], attrs["relation"], attrs["rhs"], attrs.get("message", ""))

    @property
    def template(self) -> str:
        """The error's text, to be formatted with the values of both sides."""
        need = self.requirement
        sides = [
            f"{d} = {{{n}}}" if isinstance(d, dx.DimExpr) else d
            for n, d in enumerate((need.lhs, need.rhs))
        ]
        verb = {"==": "is not", ">=": "is below"}.get(need.relation, "does not fit")
        reason, notes = (escape(str(text)) for text in (need.reason, self.attrs.get("notes", "")))
        return f"{reason}, but {sides[0]} {verb} {sides[1]}{notes}"


def escape(text: str) -> str:
    """`text` as part of a template for `str.format`."""
    return text.replace("{", "{{").replace("}", "}}")


class Assert(Op):
    """Stops the run with `message` unless its operand, a bool scalar, is true."""

    name = "cinn_op.assert"

    def check(self) -> None:
        _check_scalar(self, DType.bool)
        _expect(isinstance(self.attrs.get("message"), str), "expected a message")


class Derive(Op):
    """The recipe for the weight `name`, from other weights. It runs once, before the first call."""

    name = "cinn_op.derive"
    region_count = 1
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    def check(self) -> None:
        _expect(isinstance(self.attrs.get("name"), str), "expected a name")
        _expect(len(yielded(self.regions[0])) == 1, "the region must yield one value")
