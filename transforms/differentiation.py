"""Adds gradients to the results of a function. `dialects/graph/gradient.py` has the method."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from ..dialects import cinn
from ..dialects.cinn.structure import graph_ops
from ..dialects.function import OUTPUTS, entry_function, input_specs, output_specs, returned
from ..dialects.graph import Graph, Tensor
from ..dialects.graph.gradient import Sweep
from ..dialects.graph.input_sizes import input_axes, solve_symbols
from ..dialects.graph.program import Program
from ..dialects.interfaces import CHECKED
from ..dialects.literals import Literal, map_sizes, symbols_in
from ..dialects.sym import symbols_used, type_of
from ..errors import InputError, ShapeError
from ..shape_infer import dim_expr as dx
from ..shape_infer.constraints import ShapeEnv
from ..shape_infer.dim_expr import Dim, DimExpr
from . import rewriting
from .shapes.inlining import inline
from .shapes.passes import decompose
from .shapes.replay import Replay

Pullbacks: TypeAlias = dict[str, Callable[[], Program | None]]


def _weight(block: Block, name: str) -> SSAValue | None:
    """One value for all uses of the weight `name`."""
    ops = [x for x in graph_ops(block) if isinstance(x, cinn.Parameter) and x.props.name == name]
    if not ops:
        return None
    assert block.first_op is not None
    block.insert_op_before(first := ops[0].clone(), block.first_op)
    for op in ops:
        rewriting.replace(op, first.results)
    return first.results[0]


def _variables(function: FuncOp, names: Sequence[str]) -> dict[str, SSAValue]:
    block = function.body.block
    inputs = {spec.name: x for spec, x in zip(input_specs(function), block.args)}
    if not names:
        return {name: x for name, x in inputs.items() if type_of(x).dtype.is_float}
    found = {}
    for name in names:
        if name in found:
            raise InputError(f'"{name}" is named twice')
        if (x := inputs.get(name) or _weight(block, name)) is None:
            listed = ", ".join(inputs)
            raise InputError(f'there is no input or weight "{name}"; the inputs are {listed}')
        if not type_of(x).dtype.is_float:
            raise InputError(f'"{name}" is {type_of(x).describe()}, and only floats have gradients')
        found[name] = x
    return found


def _objective(function: FuncOp, name: str | None) -> int:
    """The position of the output to differentiate."""
    names = [spec.name for spec in output_specs(function)]
    if not names or name not in (None, *names):
        raise InputError(f'there is no output "{name or 0}"; the outputs are {", ".join(names)}')
    position = 0 if name is None else names.index(name)
    kind = type_of(returned(function)[position])
    if kind.size != 1 or not kind.dtype.is_float:
        raise ShapeError(
            f'the output "{names[position]}" is {kind.describe()}, but must be one float\n'
            "  help: reduce it to a loss; `NetBuilder.call` takes a program"
        )
    return position


def _sizes_of(function: FuncOp) -> ShapeEnv:
    env = ShapeEnv()
    inputs = symbols_in(tuple(type_of(x).shape for x in function.body.block.args))
    inner = (symbols_used(op) for op in graph_ops(function.body.block))
    env.origins = dict.fromkeys(inputs.union(*inner), "a size of the program")
    return env


def _pull_back(
    pullbacks: Pullbacks, op: cinn.WithPullback, grad: Tensor, xs: list[Tensor]
) -> list[Tensor] | None:
    """Inlines the framework's own gradient, which is 0 for all outputs but that of `op`."""
    load = pullbacks.get(op.props.pullback)
    if load is None or (program := load()) is None:
        return None
    pullbacks.update(program.pullbacks)
    graph, function = grad.graph, entry_function(program.module)
    axes = [x for x in input_axes(function) if x.position < len(xs)]
    sizes: dict[DimExpr, Dim] = {}
    for s in solve_symbols(axes):
        size = xs[s.source.position].shape[s.source.axis]
        sizes[s.symbol] = (size - dx.substitute(s.offset, sizes)) // s.scale
    seeds = [
        grad
        if n == op.props.output
        else graph.fill(map_sizes(x.shape, partial(dx.substitute, values=sizes)), 0, x.dtype)
        for n, x in enumerate(map(type_of, function.args[len(xs) :]))
    ]
    return Replay(graph, sizes).block(function.body.block, [*xs, *seeds])


def differentiate(
    function: FuncOp, wrt: Sequence[str], of: str | None, pullbacks: Pullbacks
) -> None:
    rules: list[Any] = []
    graph = (
        Graph(_sizes_of(function)) if CHECKED in function.attributes else decompose(function, rules)
    )
    variables, position = _variables(function, wrt), _objective(function, of)
    names, outputs = [spec.name for spec in output_specs(function)], returned(function)
    for name in variables:
        names.append(next(x for n in itertools.count(1) if (x := name + ".grad" * n) not in names))
    old = function.body.block
    graph.block = new = Block(arg_types=old.arg_types)
    graph.gradient_rules, graph.label = None, "the gradient"
    sweep = Sweep.over(graph, old, new.args, list(variables.values()), rules)
    sweep.forward(checks=True)
    objective = sweep.tensor(outputs[position])
    seeds = [*[None] * position, graph.fill(objective.shape, 1, objective.dtype)]
    sweep.pullback = partial(_pull_back, pullbacks)
    sweep.backward(seeds)
    # A framework gives no gradient for the constants that a function closes over.
    hidden = [x for x in variables.values() if x not in sweep.gradients and x.owner is not old]
    if hidden and pullbacks:
        plain = replace(sweep, gradients={}, pullback=None)
        plain.backward(seeds)
        sweep.gradients |= {x: plain.gradient(x) for x in hidden}
    results = [*map(sweep.tensor, outputs), *map(sweep.gradient, variables.values())]
    new.add_op(ReturnOp(*map(graph.value, results)))
    for before, after in zip(old.args, new.args):
        after.name_hint = before.name_hint
    function.body.detach_block(0)
    function.body.add_block(new)
    rewriting.remove_dead(new)
    function.attributes[OUTPUTS] = Literal.of(names)
    function.update_function_type()


@dataclass(frozen=True)
class GradPass(ModulePass):
    """Adds the gradients of an output (`of`, or the first) for the inputs and weights `wrt`.

    By default those are the float inputs. It decomposes the function itself, since some framework
    ops have rules of their own.
    """

    name = "cinn-grad"

    wrt: tuple[str, ...] = ()
    of: str | None = None
    pullbacks: Pullbacks = field(default_factory=dict, repr=False, compare=False, kw_only=True)
    """Those of the program. They are set from Python only."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        inline(op)
        differentiate(entry_function(op), self.wrt, self.of, self.pullbacks)


@dataclass(frozen=True)
class DropGradientMarksPass(ModulePass):
    """Removes the ops that only say how to differentiate."""

    name = "cinn-drop-gradient-marks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in rewriting.blocks_of(op, groups=True):
            for mark in [x for x in block.ops if isinstance(x, cinn.GradientMark)]:
                rewriting.replace(mark, mark.operands[:1])
