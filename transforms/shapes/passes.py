"""The passes that name a function's inputs, infer its shapes and decompose it into primitives."""

from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import pd
from ...dialects.base import label_of
from ...dialects.cinn.structure import graph_ops
from ...dialects.function import (
    INPUTS,
    OUTPUTS,
    TIES,
    graph_functions,
    input_specs,
    make_function,
    output_specs,
    returned,
    tie_reasons,
)
from ...dialects.graph import Graph
from ...dialects.interfaces import CHECKED
from ...dialects.literals import Literal, map_op_sizes
from ...dialects.sym import symbols_used
from ...errors import ShapeError
from ...shape_infer import dim_expr as dx
from ..repeats.unrolling import unroll_repeats
from .inlining import inline
from .keys import bind_keys
from .replay import Replayed, replay_function


@dataclass(frozen=True)
class BindIOPass(ModulePass):
    """Makes `pd_op.data` ops the arguments of a function, and `pd_op.fetch` ops its results."""

    name = "pd-bind-io"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(isinstance(x, pd.Data | pd.Fetch) for x in op.ops):
            loose = [x for x in op.ops if not isinstance(x, FuncOp)]
            for x in loose:
                x.detach()
            op.body.block.add_op(make_function("main", Block(loose), [], [], []))
        for function in graph_functions(op):
            self._bind(function)

    def _bind(self, function: FuncOp) -> None:
        results, block = returned(function), function.body.block
        inputs = [spec.name for spec in input_specs(function)]
        outputs = [spec.name for spec in output_specs(function)]
        fetches = [x for x in block.ops if isinstance(x, pd.Fetch)]
        for data in [x for x in block.ops if isinstance(x, pd.Data)]:
            inputs.append(data.props.name)
            argument = block.insert_arg(data.results[0].type, len(block.args))
            Rewriter.replace_op(data, [], [argument])
        for fetch in sorted(fetches, key=lambda x: x.attrs.get("col", 0)):
            outputs.append(fetch.attrs.get("name", f"out_{len(outputs)}"))
            results.append(fetch.operands[0])
            Rewriter.erase_op(fetch)
        assert block.last_op is not None
        block.last_op.operands = results
        function.attributes |= {INPUTS: Literal.of(inputs), OUTPUTS: Literal.of(outputs)}
        function.update_function_type()


def _record(function: FuncOp, found: Replayed) -> None:
    if ties := found.ties | tie_reasons(function):
        function.attributes[TIES] = Literal.of([(*key, reason) for key, reason in ties.items()])
    function.update_function_type()


def infer_shapes(function: FuncOp) -> Replayed:
    """Writes the inferred type of every value into `function`."""
    found = replay_function(function, decompose=False)
    ties = {k: v for k, v in found.renames.items() if k != v}

    for value, x in found.tensors.items():
        if value.type != x.type:
            Rewriter.replace_value_with_new_type(value, x.type)
    for op in graph_ops(function.body.block) if ties else ():
        map_op_sizes(op, lambda size: dx.substitute(size, ties))
    _record(function, found)
    return found


@dataclass(frozen=True)
class InferShapesPass(ModulePass):
    """Gives every dim a symbolic size, and verifies those that are declared. It inlines calls."""

    name = "pd-infer-shapes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        inline(op)
        for function in graph_functions(op):
            if CHECKED not in function.attributes:
                infer_shapes(function)


def decompose(function: FuncOp, rules: list[Any] | None = None) -> Graph:
    """Gives the graph that made the primitives. `rules` is as in `replay_function`."""
    names = [spec.name for spec in input_specs(function)]
    found = replay_function(function, decompose=True, rules=rules)
    assert found.block is not None
    for x in graph_ops(found.block):
        if unknown := symbols_used(x) - found.env.origins.keys():
            raise ShapeError(f"{label_of(x)}: no input gives the size {min(unknown)}")
    old = function.body.detach_block(0)
    for before, after in zip(old.args, found.block.args):
        after.name_hint = before.name_hint
    found.block.add_op(ReturnOp(*found.results))
    function.body.add_block(found.block)
    names = bind_keys(found.block, names)
    function.attributes |= {INPUTS: Literal.of(names), CHECKED: Literal.of(True)}
    _record(function, found)
    return found.graph


@dataclass(frozen=True)
class DecomposePass(ModulePass):
    """Replaces framework ops by primitives, and turns unproved requirements into checks.

    It inlines calls and unrolls repeats, so that a graph is flat.
    """

    name = "pd-decompose"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        inline(op)
        for function in graph_functions(op):
            if CHECKED not in function.attributes:
                decompose(function)
        unroll_repeats(op)
