"""Reads upstream MLIR: `linalg`, `tensor`, `arith`, `math` and `scf`, and loops over memrefs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects.base import blaming, expect, label_of
from ...dialects.function import NAME_OF_VALUE, SHAPE_OF_VALUE, is_private
from ...dialects.literals import literal
from ...dialects.sym import TensorType, tensor_type
from ...shape_infer.parser import parse_dim
from ..weights import Array
from . import arithmetic, control_flow, generic, named, tensors  # noqa: F401  (They add handlers.)
from .loops import needs_descriptors, rewrite_loops, wrap_plain_function
from .reader import distinct, read_function
from .values import UpstreamReader

_DIALECTS = ("linalg", "tensor", "arith", "math", "scf", "cf", "affine")


def _is_value(kind: Attribute) -> bool:
    return isinstance(kind, builtin.TensorType) or not isinstance(
        kind, builtin.ShapedType | TensorType
    )


def _computes(op: Operation) -> bool:
    return op.dialect_name() in _DIALECTS and op.name != "arith.constant"


def _upstream_functions(module: ModuleOp) -> list[FuncOp]:
    """Those over tensors and scalars that use upstream ops, and those that call them."""
    candidates = [
        x
        for x in module.ops
        if isinstance(x, FuncOp)
        and x.body.blocks
        and x.function_type.outputs
        and all(map(_is_value, (*x.function_type.inputs, *x.function_type.outputs)))
        and not any(op.dialect_name() in ("memref", "vector") for op in x.walk())
    ]
    found = [x for x in candidates if any(map(_computes, x.walk()))]
    for callee in found:
        for x in candidates:
            calls = (op.callee.string_value() for op in x.walk() if isinstance(op, CallOp))
            if x not in found and callee.sym_name.data in calls:
                found.append(x)
    return found


def _stated(attributes: Any, count: int, name: str) -> list[Any]:
    return [literal(x.data, name) for x in attributes] if attributes else [None] * count


def _input_type(kind: Attribute, sizes: Any) -> TensorType:
    found = tensor_type(
        kind if isinstance(kind, builtin.TensorType) else builtin.TensorType(kind, [])
    )
    if sizes is None:
        return found
    is_list = isinstance(sizes, tuple) and all(isinstance(x, str) for x in sizes)
    expect(
        is_list and len(sizes) == found.rank, f"{SHAPE_OF_VALUE} must have a string for each axis"
    )
    dims = [parse_dim(x) if dim is None else dim for x, dim in zip(sizes, found.shape)]
    return TensorType.of(dims, found.dtype)


def _read(function: FuncOp, weights: dict[str, Array] | None) -> FuncOp:
    args, count = function.body.blocks[0].args, len(function.function_type.outputs)
    names = _stated(function.arg_attrs, len(args), NAME_OF_VALUE)
    names = distinct([name or x.name_hint for name, x in zip(names, args)], "arg")
    shapes = _stated(function.arg_attrs, len(args), SHAPE_OF_VALUE)
    with blaming(label_of(function)):
        inputs = {name: _input_type(x.type, sizes) for name, x, sizes in zip(names, args, shapes)}
    outputs = distinct(_stated(function.res_attrs, count, NAME_OF_VALUE), "out_")
    return read_function(UpstreamReader, function, inputs, outputs, weights)


def import_functions(
    module: ModuleOp, weights: dict[str, Array] | None = None, entry: str | None = None
) -> None:
    """Replaces the upstream functions. A private one that another of them calls is inlined."""
    functions = _upstream_functions(module)
    calls = (op for x in functions for op in x.walk() if isinstance(op, CallOp))
    called = {op.callee.string_value() for op in calls}
    made = {
        x: [] if is_private(x) and x.sym_name.data in called else [_read(x, weights)]
        for x in functions
    }
    for old, new in made.items():
        Rewriter.replace_op(old, new, [])
    if needs_descriptors(module):
        wrap_plain_function(module, {} if weights is None else weights, entry)
    rewrite_loops(module)


@dataclass(frozen=True)
class ImportUpstreamPass(ModulePass):
    """Turns upstream MLIR on tensors into primitives, and that on memrefs into our own loops."""

    name = "import-upstream"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        import_functions(op)
