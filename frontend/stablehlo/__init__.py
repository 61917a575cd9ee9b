"""Reads a module of StableHLO in MLIR's generic form."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ...dialects.base import blaming, label_of
from ...dialects.function import is_private
from ...dialects.graph.program import Program
from ...dialects.sym import TensorType, tensor_type
from ...errors import ModelError
from ...shape_infer.dim_expr import Shape
from ..mlir.reader import distinct, read_function
from . import control_flow, elementwise, indexing, movement, reductions  # noqa: F401  (Handlers.)
from .reader import StableHloReader


def _entry(module: ModuleOp, name: str | None) -> FuncOp:
    functions = {x.sym_name.data: x for x in module.ops if isinstance(x, FuncOp) and x.body.blocks}
    public = [x for x in functions.values() if not is_private(x)]
    if found := functions.get(name or "main", public[0] if len(public) == 1 and not name else None):
        return found
    raise ModelError(f"there is no function @{name or 'main'}, only: {', '.join(functions)}")


def import_stablehlo(
    module: ModuleOp, entry: str | None, names: Sequence[str], shapes: Sequence[Shape] = ()
) -> Program:
    """`shapes` and the last of `names` are those of the inputs, if they are known."""
    function = _entry(module, entry)
    with blaming(label_of(function)):
        types = list(map(tensor_type, function.function_type.inputs))
    if shapes:
        types = [TensorType.of(shape, t.dtype) for shape, t in zip(shapes, types, strict=True)]
    known = [*[None] * len(types), *names][len(names) :]
    inputs = dict(zip(distinct(known, "arg"), types))
    outputs = distinct([None] * len(function.function_type.outputs), "out_")
    made = read_function(StableHloReader, function, inputs, outputs, weights := {})
    made.sym_visibility = None
    return Program(ModuleOp([made]), weights)
