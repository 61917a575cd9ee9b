"""Replaces what a graph borrows from upstream dialects: `func.call` and `arith.constant`."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial

from xdsl.dialects import arith
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, LocationAttr, ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects import check, cinn, pd
from ...dialects.base import blaming, expect, label_of
from ...dialects.cinn.structure import RegionOp, graph_ops
from ...dialects.function import entry_function, graph_functions, is_private, returned
from ...dialects.interfaces import CHECKED
from ...dialects.limits import check_depth, check_op_count
from ...dialects.literals import map_op_sizes, map_sizes, symbols_in, value_of
from ...dialects.sym import TensorType, symbols_used, tensor_type, type_of
from ...errors import UnsupportedError
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr


def _symbols(function: FuncOp) -> frozenset[str]:
    block = function.body.block
    shapes = tuple(type_of(x).shape for x in block.args)
    return symbols_in(shapes).union(*map(symbols_used, graph_ops(block)))


def _rename(block: Block, names: Mapping[DimExpr, Dim]) -> None:
    """Renames symbols in the properties and the types of `block`."""
    change = partial(dx.substitute, values=names)
    values: list[SSAValue] = list(block.args)
    for op in graph_ops(block):
        map_op_sizes(op, change)
        values += op.results
        for region in op.regions if isinstance(op, RegionOp) else ():
            values += region.block.args
    for x in values:
        old = type_of(x)
        Rewriter.replace_value_with_new_type(
            x, TensorType.of(map_sizes(old.shape, change), old.dtype)
        )


def inlined(
    callee: FuncOp, operands: Sequence[SSAValue], types: Sequence[Attribute],
    location: LocationAttr, taken: set[str],
) -> list[Operation]:  # fmt: skip
    """The ops of a call, of which the last has its results.

    The callee's sizes get names apart from those that are `taken`, and join them.
    """
    names: dict[DimExpr, Dim] = {}
    for old in sorted(_symbols(callee)):
        new = next(x for n in itertools.count(1) if (x := f"{old}_{n}") not in taken)
        taken.add(new)
        names[DimExpr.symbol(old)] = DimExpr.symbol(new)
    _rename(body := callee.body.clone().block, names)
    shapes = [type_of(x).shape for x in body.args]
    attrs = {"shapes": shapes, "symbols": sorted(symbols_in(tuple(shapes)))}
    entry = pd.MatchShapes.make(operands, body.arg_types, attrs, location)
    for argument, value in zip(body.args, entry.results):
        argument.replace_all_uses_with(value)
    *ops, last = body.ops
    attrs = {"shapes": [[None] * type_of(x).rank for x in last.operands], "symbols": []}
    exit_ = pd.MatchShapes.make(last.operands, types, attrs, location)
    body.erase_op(last)
    for op in ops:
        op.detach()
    return [entry, *ops, exit_]


class _Inliner:
    def __init__(self, module: ModuleOp) -> None:
        self.functions = {x.sym_name.data: x for x in graph_functions(module)}
        self.called: set[FuncOp] = set()
        self._done: set[FuncOp] = set()

    def function(self, function: FuncOp, callers: tuple[FuncOp, ...] = ()) -> None:
        """Leaves `function` without calls. Its callees come first, so each is expanded once."""
        if function in self._done:
            return
        returned(function)
        ops = list(graph_ops(function.body.block))
        calls = [x for x in ops if isinstance(x, CallOp)]
        taken, count = set(_symbols(function)) if calls else set(), len(ops)
        for call in calls:
            with blaming(label_of(call)):
                name = call.callee.string_value()
                expect(name in self.functions, f"there is no function @{name} over tensors")
                if (callee := self.functions[name]) in (*callers, function):
                    raise UnsupportedError(f"@{name} calls itself; use a loop instead")
                check_depth(len(callers) + 1)
                self.function(callee, (*callers, function))
                check_op_count(count := count + sum(1 for _ in callee.walk()))
                self._inline(call, callee, taken)
        for op in ops:
            if isinstance(op, arith.ConstantOp):
                with blaming(label_of(op)):
                    Rewriter.replace_op(op, _constant(op))
        self._done.add(function)

    def _inline(self, call: CallOp, callee: FuncOp, taken: set[str]) -> None:
        self.called.add(callee)
        ops = inlined(callee, call.operands, call.result_types, call.location, taken)
        Rewriter.replace_op(call, ops, ops[-1].results)


def _constant(op: arith.ConstantOp) -> Operation:
    if not isinstance(op.value, DenseIntOrFPElementsAttr):
        raise UnsupportedError("a constant in a graph must be a dense tensor")
    kind = tensor_type(op.result.type)
    if kind.size and op.value.is_splat():
        return cinn.Fill.make((), [kind], {"value": value_of(op.value)[0]}, op.location)
    return pd.OPS["constant"].make((), [kind], {"values": value_of(op.value)}, op.location)


def inline(module: ModuleOp) -> None:
    """A private function that has been inlined is removed, unless a test may call it."""
    inliner = _Inliner(module)
    for function in inliner.functions.values():
        if CHECKED not in function.attributes:
            inliner.function(function)
    if inliner.called and not any(isinstance(x, check.Call) for x in module.walk()):
        for function in filter(is_private, inliner.called):
            Rewriter.erase_op(function)


def keep_only(module: ModuleOp, entry: str | None) -> None:
    """Leaves one function over tensors in `module`: the one called `entry`, or the default."""
    if entry is None and len(graph_functions(module)) < 2:
        return
    chosen = entry_function(module, entry)
    chosen.sym_visibility = None
    inline(module)
    for function in graph_functions(module):
        if function is not chosen:
            Rewriter.erase_op(function)
