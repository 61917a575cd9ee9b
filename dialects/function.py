"""The `func.func` that holds a graph, and the attributes that name its inputs and outputs."""

from collections.abc import Sequence
from typing import Any, TypeGuard

from xdsl.dialects import builtin
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, Region, SSAValue

from ..errors import ModelError
from ..runtime.signature import TensorSpec
from ..runtime.state import Mode, StateLayout
from . import host
from .constraints import fits
from .host.ops import Tensors
from .literals import Literal, literal
from .sym import TensorType, type_of

INPUTS = "sym.inputs"
OUTPUTS = "sym.outputs"
TIES = "sym.ties"
"""For each input axis whose size inference has fixed: the input's position, the axis, and why."""
DECLARED = "sym.declared"
"""Marks a function whose inputs have the shapes that a file declares, which `shapes=` overrides."""
BUFFERS = "sym.buffers"
"""The [input, output] of each buffer that the model changes, which is state without being asked."""
STATE = "sym.state"
"""On a function that is bound to its state: the `StateLayout`, as lists."""
IN_PLACE = "sym.in_place"
"""The outputs that are written into inputs, which a call does not return."""
NAME_OF_VALUE, SHAPE_OF_VALUE = "anyshape.name", "anyshape.shape"
"""On an argument or a result in upstream MLIR: its name, and its sizes as strings."""
LOWERED_INPUTS, LOWERED_OUTPUTS, LOWERED_WEIGHTS = "host.inputs", "host.outputs", "host.weights"
"""On the function of loops that a call runs: a [name, dtype, shape] for each tensor."""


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


def is_graph_function(op: Operation) -> TypeGuard[FuncOp]:
    """Whether `op` is a function over tensors, as opposed to a lowered one."""
    if not isinstance(op, FuncOp) or not op.body.blocks or LOWERED_INPUTS in op.attributes:
        return False
    types = *op.function_type.inputs, *op.function_type.outputs
    return all(isinstance(x, TensorType | builtin.TensorType) for x in types)


def graph_functions(module: ModuleOp) -> list[FuncOp]:
    return list(filter(is_graph_function, module.ops))


def is_private(function: FuncOp) -> bool:
    return function.sym_visibility == StringAttr("private")


def entry_function(module: ModuleOp, name: str | None = None) -> FuncOp:
    """The function called `name`. By default it is `main`, or the only one that is public."""
    functions = {x.sym_name.data: x for x in graph_functions(module)}
    if found := functions.get(name or "main"):
        return found
    candidates = [x for x in functions.values() if not is_private(x)] or list(functions.values())
    if name is None and len(candidates) == 1:
        return candidates[0]
    cause = "expected one function over tensors, or one called @main"
    cause = cause if name is None else f"there is no function @{name} over tensors"
    listed = ", ".join(functions)
    raise ModelError(cause + (f"\n  help: choose with entry= from {listed}" if functions else ""))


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
    ties = literal(function.attributes, TIES, ())
    if not fits(ties, tuple[tuple[int, int, str], ...]):
        raise ModelError(f"{TIES} must list [input, axis, reason] triples")
    return {(position, axis): reason for position, axis, reason in ties}


def state_layout(function: FuncOp) -> StateLayout | None:
    if (listed := literal(function.attributes, STATE)) is None:
        return None
    tensors = tuple[tuple[str, str, tuple[int | str, ...]], ...]
    fields = str, str, Mode, int | None, str | None
    states = tuple[tuple[*fields] | tuple[*fields, bool, bool, bool], ...]  # pyright: ignore
    if not fits(listed, tuple[states, tensors, tensors]):
        raise ModelError(f"{STATE} must list the states, the inputs and the outputs")
    return StateLayout.of(listed)


def lowered_entry(module: ModuleOp) -> FuncOp | None:
    """The function of the loop dialects that a call runs, if there is one."""
    found = [x for x in module.ops if isinstance(x, FuncOp) and LOWERED_INPUTS in x.attributes]
    return min(found, key=lambda x: x.sym_name.data != "main", default=None)


def lowered_specs(listed: Any) -> list[TensorSpec]:
    """The tensors of a lowered function, from its list of [name, dtype, shape]."""
    if not fits(listed, Tensors):
        raise ModelError(f"expected a list of [name, dtype, shape], found {listed}")
    return [TensorSpec(name, dtype.numpy, shape) for name, dtype, shape in listed]


def signature(module: ModuleOp) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """The inputs and outputs of the program in `module`, at any stage."""
    sides = "inputs", "outputs"
    if planned := next((x for x in module.ops if isinstance(x, host.Func)), None):
        inputs, outputs = (lowered_specs(planned.attrs[side]) for side in sides)
    elif entry := lowered_entry(module):
        inputs, outputs = (
            lowered_specs(literal(entry.attributes, x)) for x in (LOWERED_INPUTS, LOWERED_OUTPUTS)
        )
    else:
        inputs, outputs = input_specs(entry := entry_function(module)), output_specs(entry)
    return inputs, outputs
