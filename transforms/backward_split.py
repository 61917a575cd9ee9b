"""Splits reverse mode into a forward function and a backward one, as a framework's tape needs.

The forward function saves the results of products, reductions and regions (the residuals). The
backward function computes views and elementwise ops again from those, since they fuse into their
users and would cost more to store.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from ..dialects import cinn
from ..dialects.cinn.structure import outer_operands
from ..dialects.function import TIES, input_specs, make_function, output_specs, returned
from ..dialects.graph.gradient import Sweep
from ..dialects.interfaces import CHECKED, PrimitiveInterface, Role
from ..dialects.literals import Literal, symbols_in
from ..dialects.sym import symbols_used, type_of
from ..runtime.dtypes import DType
from ..runtime.keys import KEY
from ..shape_infer.dim_expr import DimExpr
from . import rewriting
from .shapes.passes import decompose

_RECOMPUTED = (Role.MEMORY, Role.SOURCE, Role.VIEW, Role.GUARDED, Role.ELEMENTWISE)


class Backward(NamedTuple):
    """Its inputs are some inputs and residuals of the forward function, and then the seeds."""

    module: ModuleOp
    reached: list[str]
    """The variables whose gradients it returns. The seeds do not reach the others."""


class _Slice(NamedTuple):
    """What some gradients need."""

    ops: list[Operation]
    given: set[SSAValue]
    gradients: dict[str, SSAValue]


def _module(
    inputs: Mapping[str, SSAValue], ops: Sequence[Operation], outputs: Mapping[str, SSAValue]
) -> tuple[ModuleOp, FuncOp]:
    block = Block(arg_types=[x.type for x in inputs.values()])
    copies: dict[SSAValue, SSAValue] = dict(zip(inputs.values(), block.args))
    block.add_ops(op.clone(copies) for op in ops)
    results = [copies[x] for x in outputs.values()]
    function = make_function("main", block, results, list(inputs), list(outputs))
    function.attributes[CHECKED] = Literal.of(True)
    rewriting.remove_dead(block)
    return ModuleOp([function]), function


class Split:
    """The two halves of `function`, for the gradients of its outputs `of` by its inputs `wrt`.

    The inputs `overwritten` change before the backward function runs, so it reads copies.
    """

    def __init__(
        self,
        function: FuncOp,
        wrt: Collection[str],
        of: Collection[str],
        overwritten: Collection[str] = (),
    ) -> None:
        rules: list[Any] = []
        self._function, self._graph = function, decompose(function, rules)
        old, names = function.body.block, [x.name for x in input_specs(function)]
        self._graph.block = self._block = Block(arg_types=old.arg_types)
        self._graph.gradient_rules, self._graph.label = None, "the gradient"
        self._inputs: dict[str, SSAValue] = dict(zip(names, self._block.args))
        self._variables = {name: x for name, x in zip(names, old.args) if name in wrt}
        self._sweep = Sweep.over(
            self._graph, old, self._block.args, list(self._variables.values()), rules
        )
        self._sweep.forward(checks=True)
        results = dict(zip((x.name for x in output_specs(function)), returned(function)))
        self._outputs = {
            name: self._graph.value(self._sweep.tensor(x)) for name, x in results.items()
        }
        self._seeds: dict[str, SSAValue] = {
            name: self._block.insert_arg(self._outputs[name].type, len(self._block.args))
            for name, x in results.items()
            if name in of and self._sweep.wants(x)
        }
        self.differentiable = list(self._seeds)
        """Those of the outputs `of` that depend on a variable."""
        self.is_random = KEY.name in self._inputs
        sizes = self._size_carriers() if self._seeds else []
        self._forward = list(self._block.ops)
        self._requirements = [x for x in self._forward if isinstance(x, cinn.Require)]
        self._whole = self._slice(self.differentiable)
        copied = [x for name, x in self._inputs.items() if name in (*overwritten, KEY.name)]
        computed = [x for op in self._forward for x in op.results]
        saved = [x for x in (*copied, *computed) if x in self._whole.given]
        self._sizes = set(sizes)
        self._residuals = {f"residual.{n}": x for n, x in enumerate([*sizes, *saved])}

    def _size_carriers(self) -> list[SSAValue]:
        """An empty tensor for each size, since the residuals' shapes may not give them all."""
        symbols = symbols_in(tuple(type_of(x).shape for x in self._block.args))
        symbols = symbols.union(*map(symbols_used, self._block.ops))
        return [
            self._graph.value(self._graph.fill([DimExpr.symbol(name), 0], False, DType.bool))
            for name in sorted(symbols)
        ]

    def _slice(self, seeded: Collection[str]) -> _Slice:
        start = len(self._block.ops)
        sweep = replace(self._sweep, gradients={})
        sweep.backward(
            [self._graph.wrap(self._seeds[x]) if x in seeded else None for x in self._outputs]
        )
        gradients = {
            name: self._graph.value(sweep.gradients[x])
            for name, x in self._variables.items()
            if x in sweep.gradients
        }
        needed, ops, forward = set(gradients.values()), [], set(self._forward)
        for position, op in reversed(list(enumerate(self._block.ops))):
            is_cheap = isinstance(op, PrimitiveInterface) and op.role in _RECOMPUTED
            is_effect = position >= start and not op.results
            is_wanted = not needed.isdisjoint(op.results) and (is_cheap or op not in forward)
            if is_effect or is_wanted:
                ops.append(op)
                needed.difference_update(op.results)
                needed.update(outer_operands(op))
        return _Slice(ops[::-1], needed, gradients)

    def forward(self) -> ModuleOp:
        """It returns the function's outputs, and then the residuals."""
        module, function = _module(self._inputs, self._forward, self._outputs | self._residuals)
        if TIES in self._function.attributes:
            function.attributes[TIES] = self._function.attributes[TIES]
        return module

    def backward(self, seeded: Sequence[str]) -> Backward:
        """From the gradients of the outputs `seeded`, each of which is named like its output."""
        part = self._whole if list(seeded) == self.differentiable else self._slice(seeded)
        saved = set(self._residuals.values())
        available = self._residuals | {k: x for k, x in self._inputs.items() if x not in saved}
        inputs = {k: x for k, x in available.items() if x in part.given or x in self._sizes}
        inputs |= {name: self._seeds[name] for name in seeded}
        outputs = {f"{name}.grad": x for name, x in part.gradients.items()}
        module, _ = _module(inputs, [*self._requirements, *part.ops], outputs)
        return Backward(module, list(part.gradients))
