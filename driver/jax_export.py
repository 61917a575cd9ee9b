"""Imports what `jax.export` makes, with the gradient that JAX has for it."""

import itertools
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp

from ..dialects import cinn
from ..dialects.cinn.structure import graph_ops
from ..dialects.function import INPUTS, entry_function, input_specs
from ..dialects.graph import Graph
from ..dialects.graph.program import Program
from ..dialects.literals import Literal, to_attribute
from ..dialects.sym import TensorType, type_of
from ..errors import UnsupportedError
from ..runtime.dtypes import DType
from ..shape_infer.dim_expr import Shape
from ..shape_infer.parser import parse_dim
from ..transforms.rewriting import replace
from .ir.stablehlo import parse_stablehlo

_numbers = itertools.count()


def import_exported(exported: Any) -> Program:
    """A `jax.export.Exported`. Inputs that it does not use are not in its module."""
    name = f"jax.export of {exported.fun_name}"
    if len(exported.platforms) > 1 or exported.ordered_effects or exported.nr_devices > 1:
        raise UnsupportedError(f"{name}: it must be for one platform and device, without effects")
    shapes = [tuple(parse_dim(str(dim)) for dim in x.shape) for x in exported.in_avals]
    kept = list(exported.module_kept_var_idx)
    program = parse_stablehlo(exported.mlir_module(), name, None, [shapes[n] for n in kept])
    unused = {n: (shapes[n], x.dtype) for n, x in enumerate(exported.in_avals) if n not in kept}
    _add_unused_inputs(function := entry_function(program.module), unused)
    if exported.has_vjp():
        key = f"{exported.fun_name}.{next(_numbers)}"
        program.pullbacks[key] = cache(partial(_pullback, exported, program.weights))
        _mark_outputs(function, key)
    return program


def _add_unused_inputs(function: FuncOp, unused: dict[int, tuple[Shape, Any]]) -> None:
    """The gradient of an integer has JAX's `float0`, which it lowers to bool."""
    names = [spec.name for spec in input_specs(function)]
    for position, (shape, dtype) in unused.items():
        element = DType.of(dtype) if dtype.itemsize else DType.bool
        function.body.block.insert_arg(TensorType.of(shape, element), position)
        names.insert(position, f"unused{position}")
    function.attributes[INPUTS] = Literal.of(names)
    function.update_function_type()


def _mark_outputs(function: FuncOp, key: str) -> None:
    last = function.body.block.last_op
    assert last is not None
    graph = Graph.before_op(last)
    for position, value in enumerate(last.operands):
        if type_of(value).dtype.is_float:
            xs = map(graph.wrap, (value, *function.args))
            y = graph.emit(cinn.WithPullback, *xs, pullback=key, output=position)
            last.operands[position] = graph.value(y)


def _pullback(exported: Any, weights: Mapping[str, Any]) -> Program | None:
    """JAX's gradient, on the `weights` of the function itself. It has none for a `while_loop`."""
    try:
        backward = exported.vjp()
    except (ValueError, NotImplementedError):
        return None
    program = import_exported(backward)
    for op in list(graph_ops(entry_function(program.module).body.block)):
        if isinstance(op, cinn.Parameter):
            array = program.weights[op.props.name]
            if name := next((k for k, x in weights.items() if _is_same(x, array)), None):
                op.properties["name"] = to_attribute(name)
            else:
                graph = Graph.before_op(op)
                values = graph.constant(array.ravel().tolist(), op.type.dtype, array.shape)
                replace(op, [graph.value(values)])
    program.weights.clear()
    program.weights.update(weights)
    return program


def _is_same(a: Any, b: Any) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype) and np.array_equal(a.view("u1"), b.view("u1"))
