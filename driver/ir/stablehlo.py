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

from ...dialects.base import location_of
from ...dialects.graph.program import Program
from ...dialects.verifier import verify
from ...errors import ModelError, UnsupportedError
from ...frontend.mlir.reader import name_of
from ...frontend.stablehlo import import_stablehlo
from ...frontend.stablehlo.reader import StableHloReader
from ...shape_infer.dim_expr import Shape
from ...transforms.shapes.passes import InferShapesPass
from .context import new_context
from .text import Source, without_locations

BYTECODE = b"ML\xefR"
_OP = re.compile(r'(?:^|[=({])\s*("?)(?:stablehlo|chlo)\.\w+\1[\s(]', re.MULTILINE)
_EXPANDED = re.compile(
    r"= \"?(chlo\.\w+|stablehlo\.(?:broadcast|(?:unary_)?einsum|torch_index_select))\b"
)
_LEGALIZE = (
    "builtin.module(func.func(chlo-legalize-to-stablehlo,stablehlo-legalize-deprecated-ops))"
)
"""StableHLO's own passes, which expand those ops."""
_ARGUMENT = re.compile(r'%arg\d+: [^%]*?loc\("((?:[^"\\]|\\.)*)"\)')


def is_stablehlo(text: str) -> bool:
    return "hlo." in text and _OP.search(text) is not None


def _has_foreign_ops(text: str) -> bool:
    return not StableHloReader.handlers.keys() >= set(_EXPANDED.findall(text))


def _printed(source: str | bytes, name: str, generic: bool) -> str:
    if find_spec("jaxlib") is None:
        cause = "StableHLO needs JAX, unless it is text in the generic form: pip install jax"
        raise UnsupportedError(f"{name}: {cause}")
    from jax.interpreters import mlir
    from jaxlib.mlir import ir, passmanager
    from jaxlib.mlir.dialects import stablehlo

    with mlir.make_ir_context() as context:
        try:
            if isinstance(source, bytes) and b"vhlo" in source:
                module = stablehlo.deserialize_portable_artifact(context, source)
            else:
                module = ir.Module.parse(source)
            if generic and _has_foreign_ops(cast(str, source)):
                stablehlo.register_stablehlo_passes()
                passmanager.PassManager.parse(_LEGALIZE).run(cast(Any, module).operation)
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
    if (position := text.find("!quant.")) >= 0:
        place = "{}:{}:{}".format(name, *source.line_and_column(position))
        raise UnsupportedError(f"{place}: quantised types are not supported")
    if '"func.func"' in text and not _has_foreign_ops(text):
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
