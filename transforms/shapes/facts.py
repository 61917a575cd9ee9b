"""What a pass may assume of the sizes at an op, before or after decomposition."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ...dialects import cinn
from ...dialects.cinn.structure import RegionOp
from ...dialects.graph import Graph, Tensor
from ...dialects.interfaces import CHECKED
from ...dialects.literals import symbols_in
from ...dialects.sym import TensorType, symbols_used, type_of
from ...errors import RefutedError
from ...shape_infer.constraints import Requirement, ShapeEnv
from ...shape_infer.dim_expr import Dim, Shape
from ...shape_infer.prover import Prover
from .replay import replay_function


@dataclass(frozen=True)
class Facts:
    """What holds in every run that reaches an op. An answer of `False` means "not proved"."""

    env: ShapeEnv
    _tensors: Mapping[SSAValue, Tensor]

    @property
    def prover(self) -> Prover:
        return self.env.prover

    def at_least(self, a: Dim, b: Dim) -> bool:
        return self.prover.at_least(a, b)

    def equal(self, a: Dim, b: Dim) -> bool:
        return self.prover.equal(a, b)

    def shape(self, value: SSAValue) -> Shape:
        return self._tensors[value].shape if value in self._tensors else type_of(value).shape

    def contents(self, value: SSAValue) -> list[Any] | None:
        """The elements of a small tensor, flat, as numbers and sizes, if they are known."""
        if value in self._tensors:
            data = self._tensors[value].data
        elif isinstance(op := value.owner, cinn.Primitive) and not op.operands:
            data = Graph().emit(type(op), **op.attrs).data
        else:
            data = None
        return None if data is None else list(data.flat)


def _requirements_before(op: Operation) -> Iterator[Requirement]:
    """Those that are checked on every path to `op`, last first."""
    place: Operation | None = op
    while place is not None:
        earlier = place.prev_op
        while earlier is not None:
            if isinstance(earlier, cinn.Require):
                yield earlier.requirement
            earlier = earlier.prev_op
        place = outer if isinstance(outer := place.parent_op(), RegionOp) else None


def facts_at(op: Operation) -> Facts:
    """The facts just before `op`. Finding them takes time in proportion to its function."""
    function = op.parent_op()
    while function is not None and not isinstance(function, FuncOp):
        function = function.parent_op()
    env = ShapeEnv()
    if function is not None and CHECKED not in function.attributes:
        found = replay_function(function, decompose=False)
        env.prover = found.provers.get(op, env.prover)  # A branch that is never taken has none.
        return Facts(env, found.tensors)
    if function is not None:  # So that a new symbol differs from them, and a loop knows them.
        types = (x.type for y in function.walk() for x in (*y.operands, *y.results))
        names = symbols_in([x.shape for x in set(types) if isinstance(x, TensorType)])
        env.origins = dict.fromkeys(names.union(*map(symbols_used, function.walk())), "a size")
    for need in reversed(list(_requirements_before(op))):
        with suppress(RefutedError):  # Then no run reaches `op`.
            env.admit(need, "")
    return Facts(env, {})
