"""Destination-passing style: the caller, and not the runtime, allocates a function's results."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import host
from ...dialects.literals import to_attribute
from ...shape_infer import dim_expr as dx
from ..rewriting import replace


def _convert(function: host.Func) -> None:
    block, inputs = function.regions[0].block, list(function.props.inputs)
    known = frozenset().union(*(dx.symbols(dim) for _, _, shape in inputs for dim in shape))
    terminator = block.last_op
    assert isinstance(terminator, host.Yield)
    outputs, buffers, sizes = [], [], []
    for buffer, (name, dtype, shape) in zip(terminator.operands, function.props.outputs):
        alloc = buffer.owner
        if not isinstance(alloc, host.Alloc) or any(dx.symbols(dim) - known for dim in shape):
            outputs.append((name, dtype, shape))
            buffers.append(buffer)
            sizes += shape
            continue
        for axis, dim in enumerate(shape):
            message = f"axis {axis} of argument {len(inputs)}, for a result, is {{0}}, not {{1}}"
            sides = {"lhs": host.input_size(len(inputs), axis), "relation": "==", "rhs": dim}
            block.insert_op_before(host.Check.make(attrs=sides | {"message": message}), alloc)
        replace(alloc, [block.insert_arg(host.BUFFER, len(inputs))])
        inputs.append((name, dtype, shape))
    terminator.operands = buffers
    terminator.properties["sizes"] = to_attribute(sizes)
    function.properties |= {"inputs": to_attribute(inputs), "outputs": to_attribute(outputs)}


@dataclass(frozen=True)
class ResultsToArgumentsPass(ModulePass):
    """Turns each result whose shape follows from the inputs' into a further input, to be written.

    A result that comes out of a branch or a loop, or whose shape the data decides, stays a result.
    """

    name = "host-results-to-arguments"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in op.ops:
            if isinstance(function, host.Func):
                _convert(function)
