"""Ops that give a function its structure: groups, control flow, checks and derived weights.

A symbol is bound where it first stands alone as a dim: in the arguments of the function or of a
loop, or in the results of `if` and `while`. `bind` names a size that is read from data.
"""

from collections.abc import Iterator
from enum import StrEnum, auto
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.irdl import (
    AnyAttr,
    RangeOf,
    irdl_op_definition,
    operand_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import (
    HasParent,
    IsolatedFromAbove,
    IsTerminator,
    Pure,
    RecursiveMemoryEffect,
)

from ...errors import ModelError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.constraints import Relation, Requirement
from ...shape_infer.dim_expr import Dim
from ..base import Op, blaming, expect, label_of
from ..constraints import TENSOR, Symbol, opt_value_def, value_def
from ..interfaces import PrimitiveInterface, Role, role_of
from ..literals import value_of
from ..sym import symbols_used, type_of
from ..templates import escape
from ..xdsl_internals import ops_in
from .attention import SoftmaxContract
from .reduction import REDUCTIONS


@irdl_op_definition
class Yield(Op):
    name = "cinn_op.yield"
    values = var_operand_def(TENSOR)
    traits = traits_def(IsTerminator(), Pure())


def yielded(region: Region | Block) -> list[SSAValue]:
    last = (region.block if isinstance(region, Region) else region).last_op
    if last is None or not last.has_trait(IsTerminator):
        raise ModelError("a region must end in a yield")
    return list(last.operands)


def _check_scalar(value: SSAValue, dtype: DType) -> None:
    expect(type_of(value).data == ((), dtype), f"expected an operand of {dtype}[]")


class RegionOp(Op):
    """An op whose regions are part of the graph, and end in a `cinn_op.yield`."""

    def check_yields(self, count: int) -> None:
        for region in self.regions:
            ends_well = isinstance(region.block.last_op, Yield)
            expect(ends_well, "a region must end in a cinn_op.yield")
            expect(len(yielded(region)) == count, f"each region must yield {count} values")


def _region_without_arguments() -> Any:
    return region_def("single_block", entry_args=RangeOf(AnyAttr()).of_length(0))


class GroupKind(StrEnum):
    """How a group is lowered. One without a kind is its author's wish, which fusion checks."""

    FUSED = auto()
    """One loop nest over the shape of its results."""
    PINNED = auto()
    """The same, but fusion neither splits it nor joins it to others."""
    ROWS = auto()
    """Stages that share their first `row_axes` loops. A `cinn_op.stage` ends each but the last."""
    BORDERED = auto()
    """It ends in padding, whose border is filled by loops of its own."""
    CHECKED = auto()
    """Its last result says whether all of a tensor of bools, in the others' shape, are true."""


@irdl_op_definition
class Group(RegionOp):
    """Ops that run as one kernel. The region uses outer values directly.

    `why` tells a reader why the group did not join its users. No pass reads it.
    """

    name = "cinn_op.group"
    kind = opt_value_def(GroupKind)
    row_axes = opt_value_def(int)
    why = opt_value_def(str)
    outputs = var_result_def(TENSOR)
    body = _region_without_arguments()
    traits = traits_def(RecursiveMemoryEffect())

    @property
    def group_kind(self) -> GroupKind | None:
        return None if self.kind is None else GroupKind(value_of(self.kind))

    def check(self) -> None:
        self.check_yields(len(self.results))
        has_rows = self.group_kind is GroupKind.ROWS
        expect(has_rows == (self.row_axes is not None), 'row_axes goes with kind = "rows"')


@irdl_op_definition
class Attention(Group):
    """A pinned group that is one attention, however the model spelt it.

    Its region has the product of queries and keys, then any masks, biases and caps, and a
    `cinn_op.softmax_contract` with the values. Each target schedules it whole.
    """

    name = "cinn_op.attention"
    kind = opt_value_def(GroupKind)
    row_axes = opt_value_def(int)
    why = opt_value_def(str)
    outputs = var_result_def(TENSOR)
    body = _region_without_arguments()

    def check(self) -> None:
        super().check()
        expect(self.group_kind is GroupKind.PINNED, 'its kind must be "pinned"')
        count = sum(isinstance(op, SoftmaxContract) for op in self.body.ops)
        expect(count == 1, f"it must hold one {SoftmaxContract.name}")


@irdl_op_definition
class Stage(Op):
    """Ends a stage of a group: its operand passes to later stages through a buffer, row by row."""

    name = "cinn_op.stage"
    value = operand_def(TENSOR)

    def check(self) -> None:
        group = self.parent_op()
        is_placed = isinstance(group, Group) and group.group_kind is GroupKind.ROWS
        expect(is_placed, 'it must stand in a group of kind "rows"')


@irdl_op_definition
class If(RegionOp):
    name = "cinn_op.if"
    condition = operand_def(TENSOR)
    outputs = var_result_def(TENSOR)
    then = _region_without_arguments()
    otherwise = _region_without_arguments()

    def check(self) -> None:
        self.check_yields(len(self.results))


@irdl_op_definition
class While(RegionOp):
    """Takes a condition and first values. The body yields the next condition and next values."""

    name = "cinn_op.while"
    condition = operand_def(TENSOR)
    first = var_operand_def(TENSOR)
    outputs = var_result_def(TENSOR)
    body = region_def("single_block")

    def check(self) -> None:
        self.check_yields(len(self.results) + 1)
        counts = {len(self.first), len(self.body.block.args), len(self.results)}
        expect(len(counts) == 1, "first values, block arguments and results must pair up")


@irdl_op_definition
class Bind(Op):
    """Names the value of an i64 scalar, which must not be negative, `symbol`."""

    name = "cinn_op.bind"
    value = operand_def(TENSOR)
    symbol = value_def(Symbol)

    def check(self) -> None:
        _check_scalar(self.value, DType.i64)


@irdl_op_definition
class Require(Op):
    """Stops the run unless `lhs relation rhs`. `message` says where and why; `notes` follow it."""

    name = "cinn_op.require"
    lhs = value_def(Dim)
    relation = value_def(Relation)
    rhs = value_def(Dim)
    message = opt_value_def(str)
    notes = opt_value_def(str)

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


@irdl_op_definition
class Assert(Op):
    """Stops the run with `message` unless its operand, a bool scalar, is true."""

    name = "cinn_op.assert"
    condition = operand_def(TENSOR)
    message = value_def(str)

    def check(self) -> None:
        _check_scalar(self.condition, DType.bool)


@irdl_op_definition
class Derive(RegionOp):
    """The recipe for the weight `name`, from other weights. It runs once, before the first call.

    With `like`, the region's result goes on through that earlier recipe, in place of the one weight
    which that reads. So equal layers share a long recipe.
    """

    name = "cinn_op.derive"
    weight_name = value_def(str, "name")
    like = opt_value_def(str)
    body = _region_without_arguments()
    traits = traits_def(IsolatedFromAbove(), HasParent(ModuleOp))

    def check(self) -> None:
        self.check_yields(1)
        for op in list(self.body.block.ops)[:-1]:
            with blaming(label_of(op)):
                expect(isinstance(op, PrimitiveInterface), "a recipe holds only primitives")
                expect(not symbols_used(op), "the sizes in a recipe must be fixed")
                expect("later" not in op.properties, "a recipe is no part of a repeat")
        if self.like is not None:
            _, source = self.template()
            is_fitting = source.results[0].type == yielded(self.body)[0].type
            expect(is_fitting, f'the recipe "{self.props.like}" reads a weight of another type')

    def template(self) -> tuple[Block, Operation]:
        """The recipe that `like` names, and its op that reads a weight."""
        op = self.parent.first_op if self.parent else self
        while op is not None and op is not self:
            if isinstance(op, Derive) and op.like is None and op.weight_name == self.like:
                sources = [x for x in op.body.block.ops if role_of(x) is Role.MEMORY]
                expect(len(sources) == 1, f'the recipe "{self.props.like}" must read one weight')
                return op.body.block, sources[0]
            op = op.next_op
        raise ModelError(f'no earlier recipe, which has no like, is called "{self.props.like}"')


def checked_values(group: Group) -> SSAValue | None:
    """The tensor of bools that the last result of `group` is the conjunction of, if it is one."""
    op = yielded(group.body)[-1].owner
    if not isinstance(op, REDUCTIONS["min"]) or op.type.rank or op.type.dtype is not DType.bool:
        return None
    return op.operands[0] if type_of(op.operands[0]).rank else None


def graph_ops(block: Block) -> Iterator[Operation]:
    """The ops of `block` and of its branches, loops and groups, but not of a primitive's body."""
    for op in list(block.ops):
        yield op
        for region in op.regions if isinstance(op, RegionOp) else ():
            yield from graph_ops(region.block)


def outer_operands(op: Operation) -> list[SSAValue]:
    """The values from outside that `op` and its regions use, in order of first use."""
    if not isinstance(op, RegionOp):
        return list(dict.fromkeys(op.operands))
    inside: list[Operation] = [op, *(x for region in op.regions for x in ops_in(region.block))]
    if any(x.regions for x in inside[1:]):
        inside = list(op.walk())
    made: set[Any] = {*inside, *(region.block for x in inside for region in x.regions)}
    return list(dict.fromkeys(x for user in inside for x in user.operands if x.owner not in made))
