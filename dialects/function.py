"""The `func.func` that holds a graph, and the attributes that name its inputs and outputs."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region, SSAValue

from ..errors import ModelError
from ..runtime.signature import TensorSpec
from . import host
from .sym import Literal, TensorType, literal, type_of

INPUTS = "sym.inputs"
OUTPUTS = "sym.outputs"
TIES = "sym.ties"
"""For each input axis whose size inference has fixed: the input's position, the axis, and why."""
DECLARED = "sym.declared"
"""Marks a function whose inputs have the shapes that a file declares, which `shapes=` overrides."""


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


def lowered_entry(module: ModuleOp) -> FuncOp | None:
    """The function of the loop dialects that a call runs, if there is one."""
    found = [x for x in module.ops if isinstance(x, FuncOp) and "host.inputs" in x.attributes]
    return min(found, key=lambda x: x.sym_name.data != "main", default=None)


def lowered_specs(listed: Any) -> list[TensorSpec]:
    """The tensors of a lowered function, from its list of [name, dtype, shape]."""
    try:
        return [TensorSpec(str(name), dtype.numpy, tuple(shape)) for name, dtype, shape in listed]
    except (TypeError, ValueError, AttributeError):
        raise ModelError(f"expected a list of [name, dtype, shape], found {listed}") from None


def signature(module: ModuleOp) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """The inputs and outputs of the program in `module`, at any stage."""
    sides = "inputs", "outputs"
    if planned := next((x for x in module.ops if isinstance(x, host.Func)), None):
        inputs, outputs = (lowered_specs(planned.attrs[side]) for side in sides)
    elif entry := lowered_entry(module):
        inputs, outputs = (lowered_specs(literal(entry.attributes, f"host.{x}")) for x in sides)
    else:
        inputs, outputs = input_specs(entry := entry_function(module)), output_specs(entry)
    return inputs, outputs
