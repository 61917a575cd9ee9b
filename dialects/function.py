"""The `func.func` that holds a graph, and the attributes that name its inputs and outputs."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region, SSAValue

from ..errors import ModelError
from ..runtime.signature import TensorSpec
from .sym import Literal, TensorType, literal, type_of

INPUTS = "sym.inputs"
OUTPUTS = "sym.outputs"
TIES = "sym.ties"
"""For each input axis whose size inference has fixed: the input's position, the axis, and why."""


def make_function(
    name: str,
    body: Block,
    results: Sequence[SSAValue],
    inputs: Sequence[str],
    outputs: Sequence[str],
) -> FuncOp:
    body.add_op(ReturnOp(*results))
    function = FuncOp(name, (body.arg_types, [x.type for x in results]), Region(body))
    function.attributes |= {INPUTS: Literal.of(list(inputs)), OUTPUTS: Literal.of(list(outputs))}
    return function


def graph_functions(module: ModuleOp) -> list[FuncOp]:
    """The functions over tensors, as opposed to lowered ones."""
    return [
        op
        for op in module.ops
        if isinstance(op, FuncOp)
        and op.body.blocks
        and not any(name.startswith(("host.", "kernel.")) for name in op.attributes)
        and all(
            isinstance(t, TensorType) for t in (*op.function_type.inputs, *op.function_type.outputs)
        )
    ]


def entry_function(module: ModuleOp) -> FuncOp:
    """The only function, or else the one called `main`."""
    found = graph_functions(module)
    if len(found) > 1:
        found = [function for function in found if function.sym_name.data == "main"]
    if not found:
        raise ModelError("expected one function over tensors, or one called @main")
    return found[0]


def returned(function: FuncOp) -> list[SSAValue]:
    last = function.body.blocks[0].last_op
    if len(function.body.blocks) != 1 or not isinstance(last, ReturnOp):
        raise ModelError(f"@{function.sym_name.data} must be one block that ends in a return")
    return list(last.operands)


def _specs(values: Sequence[SSAValue], names: Any, defaults: list[str]) -> list[TensorSpec]:
    names = defaults if names is None else names
    if not isinstance(names, tuple | list) or len(names) != len(values):
        raise ModelError(f"expected {len(values)} names, found {names}")
    types = map(type_of, values)
    return [TensorSpec(str(name), t.dtype.numpy, t.shape) for name, t in zip(names, types)]


def input_specs(function: FuncOp) -> list[TensorSpec]:
    args = function.body.blocks[0].args
    defaults = [arg.name_hint or f"arg{arg.index}" for arg in args]
    if len(set(defaults)) < len(defaults):
        defaults = [f"arg{arg.index}" for arg in args]
    return _specs(args, literal(function.attributes, INPUTS), defaults)


def output_specs(function: FuncOp) -> list[TensorSpec]:
    values = returned(function)
    defaults = [f"out_{n}" for n in range(len(values))]
    return _specs(values, literal(function.attributes, OUTPUTS), defaults)


def tie_reasons(function: FuncOp) -> dict[tuple[int, int], str]:
    """Why an input's axis has the size that it has, by the input's position and the axis."""
    match literal(function.attributes, TIES, ()):
        case tuple(ties) if all(isinstance(tie, tuple) and len(tie) == 3 for tie in ties):
            return {(position, axis): str(reason) for position, axis, reason in ties}
        case _:
            raise ModelError(f"{TIES} must list [input, axis, reason] triples")
