"""Functions of `scf`, `memref`, `vector`, `arith` and `math`, as other tools leave them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects import device
from ...dialects.base import blaming, expect, label_of
from ...dialects.function import (
    LOWERED_INPUTS,
    LOWERED_OUTPUTS,
    LOWERED_WEIGHTS,
    is_graph_function,
    is_private,
    lowered_entry,
)
from ...dialects.literals import dtype_of
from ...dialects.loop_types import INDEX, WORDS
from ...dialects.templates import escape
from ...lowering.loops.code import Code
from ...lowering.loops.host import HostCode
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import DimExpr
from ..weights import Array
from .lanes import Lanes, is_translated
from .memrefs import Memrefs, View
from .reader import distinct, function_named, option

_READS = (
    "memref.load",
    "memref.dim",
    "vector.load",
    "vector.maskedload",
    "vector.gather",
    "vector.transfer_read",
)


def _loop_functions(module: ModuleOp) -> list[FuncOp]:
    return [
        x
        for x in module.ops
        if isinstance(x, FuncOp) and x.body.blocks and not is_graph_function(x)
    ]


def _is_written(x: SSAValue, seen: frozenset[SSAValue] = frozenset()) -> bool:
    """Whether the memref `x` may be written. What a loop or a branch is given counts as written."""

    def written_by(op: Operation, position: int) -> bool:
        if isinstance(op, CallOp):
            arg = function_named(op, option(op, "callee")).args[position]
            return (arg not in seen and _is_written(arg, seen | {arg})) or MemRefType in map(
                type, op.result_types
            )
        if (
            any(isinstance(t, MemRefType) for t in op.result_types)
            and op.dialect_name() == "memref"
        ):
            return _is_written(op.results[0], seen)
        is_source = op.name == "memref.copy" and position == 0
        return not (is_source or op.name in (*_READS, "func.return", "memref.dealloc"))

    return any(written_by(use.operation, use.index) for use in x.uses)


def _spec(name: str, kind: Attribute, symbols: Iterator[DimExpr]) -> tuple[str, DType, Any]:
    if not isinstance(kind, MemRefType):
        return name, dtype_of(kind), ()
    shape = tuple(next(symbols) if n == DYNAMIC_INDEX else n for n in kind.get_shape())
    return name, dtype_of(kind.element_type), shape


def _symbols(prefix: str) -> Iterator[DimExpr]:
    return (DimExpr.symbol(f"{prefix}{n}") for n in range(1 << 20))


def _wrapped(function: FuncOp, weights: dict[str, Array]) -> list[FuncOp]:
    """Its results are the outputs. Copies of the arguments that it writes follow them."""
    expect(len(function.body.blocks) == 1, "the function must have one block")
    host, names = HostCode(), distinct([x.name_hint for x in function.args], "arg")
    code, memory, free = host.code, Memrefs(host, weights), _symbols("S")
    inputs = [_spec(name, x.type, free) for name, x in zip(names, function.args)]
    args, written = [], {}
    for x, (name, dtype, shape), (pointer, sizes) in zip(
        function.args, inputs, host.inputs(inputs)
    ):
        for axis, (size, wanted) in enumerate(zip(sizes, shape)):
            if isinstance(wanted, int):
                message = f'axis {axis} of input "{escape(name)}" is {{0}}, not {{1}}'
                pair = size, code.constant(wanted)
                host.fail_unless(code.compare("eq", *pair), *pair, "shape", message)
        args.append(view := memory.dense(pointer, sizes, dtype))
        if not isinstance(x.type, MemRefType):
            value = memory.load(view, [])
            args[-1] = code.convert("index", value, INDEX) if x.type == INDEX else value
        elif _is_written(x):
            args[-1] = written[x.index] = memory.copy_to(view, memory.allocated(sizes, dtype))
    new, views = _symbols("D"), []
    outputs = [
        _spec(f"out_{n}", kind, new) for n, kind in enumerate(function.function_type.outputs)
    ]
    for x, (_, dtype, _) in zip(memory.run(function.body.block, args), outputs, strict=True):
        views.append(result := memory.allocated(x.sizes if isinstance(x, View) else [], dtype))
        memory.copy_to(x, result) if isinstance(x, View) else memory.store(x, result, [])
    host.give_outputs([(x.pointer, x.sizes) for x in (*views, *written.values())])
    facts = {
        LOWERED_INPUTS: inputs,
        LOWERED_OUTPUTS: outputs + [inputs[n] for n in written],
        LOWERED_WEIGHTS: host.weights,
    }
    entry = Code([WORDS] * 3)  # The emitter does not optimise an entry, so the loops stand apart.
    entry.call(name := f"{function.sym_name.data}_loops", *entry.entry.args)
    return [code.function(name), entry.function("main", **facts)]


def wrap_plain_function(module: ModuleOp, weights: dict[str, Array], entry: str | None) -> None:
    """If `module` has nothing but functions over memrefs, gives it an entry that runs one."""
    functions = _loop_functions(module)
    others = [x for x in module.ops if x not in functions and x.name != "memref.global"]
    is_own = any(x.dialect_name() in ("native", "device") for x in module.walk())
    if not functions or others or is_own or lowered_entry(module):
        return
    public = [x for x in functions if not is_private(x)]
    chosen = [x for x in functions if x.sym_name.data == (entry or "main")] or (
        [] if entry else public
    )
    names = ", ".join(x.sym_name.data for x in functions)
    expect(
        len(chosen) == 1, f"expected one public function\n  help: choose with entry= from {names}"
    )
    with blaming(label_of(chosen[0])):
        made = _wrapped(chosen[0], weights)
    for op in list(module.ops):
        Rewriter.erase_op(op)
    module.body.block.add_ops(made)


def needs_descriptors(module: ModuleOp) -> bool:
    """Whether a bare pointer cannot stand for each memref of `module`."""
    return any(
        x.function_type.outputs
        or any(
            op.name in ("memref.dim", "memref.alloc", "memref.subview", "memref.copy")
            or any(isinstance(t, MemRefType) and t.get_num_dims() != 1 for t in op.operand_types)
            for op in x.walk()
        )
        for x in _loop_functions(module)
    )


def rewrite_loops(module: ModuleOp) -> None:
    """Leaves only ops that the emitter translates in the functions of loops."""
    for function in _loop_functions(module):
        if (
            device.KERNEL not in function.attributes
            and len(function.body.blocks) == 1
            and not all(map(is_translated, function.walk()))
        ):
            lanes = Lanes(Code(function.function_type.inputs.data))
            lanes.values.update(zip(function.args, lanes.code.entry.args))
            lanes.block(function.body.block)
            made = lanes.code.function(function.sym_name.data)
            made.attributes, made.location = dict(function.attributes), function.location
            Rewriter.replace_op(function, made)
