"""`host.launch`, and the ops inside a `host.func`."""

from typing import Any, TypeAlias

from xdsl.ir import ParametrizedAttribute, TypeAttribute
from xdsl.irdl import (
    RangeOf,
    base,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsTerminator

from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.constraints import Relation
from ...shape_infer.dim_expr import Dim, DimExpr
from ..base import Op, expect
from ..constraints import Symbol, value_def
from ..sym import TensorType
from ..templates import check_template


@irdl_attr_definition
class BufferType(ParametrizedAttribute, TypeAttribute):
    name = "host.buffer"


BUFFER = BufferType()
Sizes: TypeAlias = tuple[Dim, ...]
Symbols: TypeAlias = tuple[Symbol, ...]
Tensors: TypeAlias = tuple[tuple[str, DType, Sizes], ...]
"""A [name, dtype, shape] for each."""


def input_size(position: int, axis: int) -> DimExpr:
    """The symbol that a `host.func` binds to the size of an axis of an input."""
    return DimExpr.symbol(f"_{position}_{axis}")


def body_def() -> Any:
    return region_def("single_block", entry_args=RangeOf(base(BufferType)))


@irdl_op_definition
class Launch(Op):
    """Runs `kernel` on its operands, then its new results, then `sizes`.

    One without results changes its last operand, which is why nothing may move past it.
    """

    name = "host.launch"
    inputs = var_operand_def(TensorType)
    kernel = value_def(str)
    sizes = value_def(Sizes)
    outputs = var_result_def(TensorType)


@irdl_op_definition
class Let(Op):
    name = "host.let"
    symbol = value_def(Symbol)
    value = value_def(Dim)


@irdl_op_definition
class Check(Op):
    """Fails with `message`, a template for both sides' values, unless `lhs relation rhs`."""

    name = "host.check"
    lhs = value_def(Dim)
    relation = value_def(Relation)
    rhs = value_def(Dim)
    message = value_def(str)

    def check(self) -> None:
        check_template(self.props.message)


@irdl_op_definition
class Weight(Op):
    name = "host.weight"
    weight_name = value_def(str, "name")
    shape = value_def(tuple[int, ...])
    dtype = value_def(DType)
    result = result_def(BufferType)


@irdl_op_definition
class Alloc(Op):
    name = "host.alloc"
    bytes = value_def(Dim)
    result = result_def(BufferType)

    def check(self) -> None:
        expect(dx.bounds(self.props.bytes)[1] >= 0, "the size must not be negative")


@irdl_op_definition
class Grow(Op):
    """Takes over a buffer, and gives one of `bytes` that starts with its first `kept` bytes."""

    name = "host.grow"
    buffer = operand_def(BufferType)
    kept = value_def(Dim)
    bytes = value_def(Dim)
    result = result_def(BufferType)


@irdl_op_definition
class Free(Op):
    name = "host.free"
    buffer = operand_def(BufferType)


@irdl_op_definition
class Copy(Op):
    name = "host.copy"
    source = operand_def(BufferType)
    target = operand_def(BufferType)
    bytes = value_def(Dim)


@irdl_op_definition
class Call(Op):
    """Runs `kernel` on buffers and `sizes`."""

    name = "host.call"
    buffers = var_operand_def(BufferType)
    kernel = value_def(str)
    sizes = value_def(Sizes)


@irdl_op_definition
class Bind(Op):
    """Names the i64 in its operand `symbol`."""

    name = "host.bind"
    buffer = operand_def(BufferType)
    symbol = value_def(Symbol)


@irdl_op_definition
class Assert(Op):
    """Fails with `message` unless the bool in its operand is true."""

    name = "host.assert"
    buffer = operand_def(BufferType)
    message = value_def(str)


@irdl_op_definition
class Test(Op):
    """Names the bool in its operand `symbol`, as 0 or 1."""

    name = "host.test"
    buffer = operand_def(BufferType)
    symbol = value_def(Symbol)


@irdl_op_definition
class If(Op):
    """Runs a region by the size `condition`. `symbols` get the sizes that the region yields."""

    name = "host.if"
    condition = value_def(Dim)
    symbols = value_def(Symbols)
    outputs = var_result_def(BufferType)
    then = body_def()
    otherwise = body_def()

    def check(self) -> None:
        expect(not any(x.block.args for x in self.regions), "a branch takes no arguments")


@irdl_op_definition
class While(Op):
    """Carries buffers and sizes. `first` and the yield both give the condition, then the sizes.

    The sizes are called `carried` in the body, and `symbols` after the loop.
    """

    name = "host.while"
    buffers = var_operand_def(BufferType)
    first = value_def(Sizes)
    carried = value_def(Symbols)
    symbols = value_def(Symbols)
    outputs = var_result_def(BufferType)
    body = body_def()

    def check(self) -> None:
        attrs = self.attrs
        counts = {len(self.buffers), len(self.body.block.args), len(self.outputs)}
        expect(len(counts) == 1, "operands, block arguments and results must pair up")
        counts = {len(attrs["first"]) - 1, len(attrs["carried"]), len(attrs["symbols"])}
        expect(
            len(counts) == 1, "first, after the condition, must pair up with carried and symbols"
        )


@irdl_op_definition
class Yield(Op):
    """Hands over buffers that its region owns, with `sizes`: for a function, the outputs' dims."""

    name = "host.yield"
    buffers = var_operand_def(BufferType)
    sizes = value_def(Sizes)
    traits = traits_def(IsTerminator())
