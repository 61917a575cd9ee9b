"""StableHLO from `jax.export` or from a file.

xDSL has no such dialect, and reads only the generic form. `jaxlib` prints that from the custom form
and from bytecode, and each op keeps the line that it had.
"""

from __future__ import annotations

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from xdsl.dialects.builtin import FileLineColLoc
from xdsl.dialects.func import FuncOp

from ...dialects.base import location_of
from ...dialects.function import INPUTS, entry_function, input_specs
from ...dialects.graph.program import Program
from ...dialects.literals import Literal
from ...dialects.sym import TensorType
from ...dialects.verifier import verify
from ...errors import ModelError, UnsupportedError
from ...frontend.mlir.reader import name_of
from ...frontend.stablehlo import import_stablehlo
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Shape
from ...shape_infer.parser import parse_dim
from ...transforms.shapes.passes import InferShapesPass
from .context import new_context
from .text import Source, without_locations

BYTECODE = b"ML\xefR"
_OP = re.compile(r'(?:^|[=({])\s*("?)(?:stablehlo|chlo)\.\w+\1[\s(]', re.MULTILINE)
_ARGUMENT = re.compile(r'%arg\d+: [^%]*?loc\("((?:[^"\\]|\\.)*)"\)')


def is_stablehlo(text: str) -> bool:
    return "hlo." in text and _OP.search(text) is not None


def _printed(source: str | bytes, name: str, generic: bool) -> str:
    if find_spec("jaxlib") is None:
        cause = "StableHLO needs JAX, unless it is text in the generic form: pip install jax"
        raise UnsupportedError(f"{name}: {cause}")
    from jax.interpreters import mlir
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo

    with mlir.make_ir_context() as context:
        try:
            if isinstance(source, bytes) and b"vhlo" in source:
                module = stablehlo.deserialize_portable_artifact(context, source)
            else:
                module = ir.Module.parse(source)
        except (ir.MLIRError, ValueError) as error:
            cause = re.sub(r'(?:error: )?"-":(\d+):(\d+):', r"line \1:", str(error))
            raise ModelError(f"{name}: {' '.join(cause.split())}") from None
        return cast(Any, module).operation.get_asm(
            print_generic_op_form=generic, enable_debug_info=True, use_local_scope=generic
        )


def _argument_names(text: str, entry: str | None) -> list[str]:
    """JAX gives them as locations. With symbolic sizes, `main` wraps a function that has them."""
    for name in [entry] if entry else ["_wrapped_jax_export_main", "main"]:
        if head := re.search(rf"func\.func (?:\w+ )?@{re.escape(name)}\(.*", text):
            return [x.replace("\\22", "'") for x in _ARGUMENT.findall(head[0])]
    return []


def parse_stablehlo(
    text: str, name: str, entry: str | None = None, shapes: list[Shape] | None = None
) -> Program:
    """`shapes` has the inputs' symbolic shapes, which the text does not hold."""
    source, context = Source(without_locations(text), name), new_context()
    context.allow_unregistered = True
    if '"func.func"' in text:
        with source.quoting():
            module = source.parse(context)
    else:
        with (generic := Source(_printed(source.text, name, generic=True), name)).quoting():
            module = generic.parse(context)
        for op in module.walk():
            if isinstance(at := op.location, FileLineColLoc):
                line, column = at.line.data, at.column.data
                op.location = location_of(label := f"{name}:{line}:{column}: {name_of(op)}")
                source.places[label] = source.position(line, column)
    with source.quoting():
        program = import_stablehlo(module, entry, _argument_names(text, entry), shapes or ())
        verify(program.module)
        InferShapesPass().apply(context, program.module)
    return program


def read_bytecode(path: Path, entry: str | None) -> Program:
    return parse_stablehlo(_printed(path.read_bytes(), str(path), generic=False), str(path), entry)


def import_exported(exported: Any) -> Program:
    """A `jax.export.Exported`. Inputs that it does not use are not in its module."""
    name = f"jax.export of {exported.fun_name}"
    if len(exported.platforms) > 1 or exported.ordered_effects or exported.nr_devices > 1:
        raise UnsupportedError(f"{name}: it must be for one platform and device, without effects")
    shapes = [tuple(parse_dim(str(dim)) for dim in x.shape) for x in exported.in_avals]
    kept = list(exported.module_kept_var_idx)
    program = parse_stablehlo(exported.mlir_module(), name, None, [shapes[n] for n in kept])
    unused = {n: (shapes[n], x.dtype) for n, x in enumerate(exported.in_avals) if n not in kept}
    _add_unused_inputs(entry_function(program.module), unused)
    return program


def _add_unused_inputs(function: FuncOp, unused: dict[int, tuple[Shape, Any]]) -> None:
    names = [spec.name for spec in input_specs(function)]
    for position, (shape, dtype) in unused.items():
        function.body.block.insert_arg(TensorType.of(shape, DType.of(dtype)), position)
        names.insert(position, f"unused{position}")
    function.attributes[INPUTS] = Literal.of(names)
    function.update_function_type()
