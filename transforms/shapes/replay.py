"""The engine of shape inference and decomposition: it runs a function's ops through a `Graph`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import cinn, pd
from ...dialects.base import Op, label_of, nested_map, with_sizes
from ...dialects.cinn.structure import yielded
from ...dialects.derived import DerivedOp
from ...dialects.function import returned
from ...dialects.graph import Graph, Tensor
from ...dialects.graph.input_sizes import InputAxis, input_axes, solve_symbols
from ...dialects.graph.tracer import BranchFailed
from ...dialects.literals import map_sizes, symbols_in
from ...dialects.sym import TensorType, type_of
from ...errors import ModelError, ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.constraints import Requirement, ShapeEnv
from ...shape_infer.dim_expr import Dim, DimExpr
from ...shape_infer.prover import Prover
from .expansions import Expansions, expand_op

_OWN = (
    DerivedOp, cinn.Group, cinn.Stage, cinn.If, cinn.While, cinn.Bind, cinn.Require, cinn.Assert,
    pd.MatchShapes,
)  # fmt: skip


@dataclass
class Replay:
    """One pass over a function. `tensors` holds what each value turned out to be."""

    graph: Graph
    renames: dict[DimExpr, Dim] = field(default_factory=dict)
    """What the symbols that are written in the function stand for now."""
    filled: dict[tuple[Operation, int], Dim] = field(default_factory=dict)
    """The `?` sizes of broadcasts that an earlier pass has decided."""
    holes: dict[tuple[Operation, int], DimExpr] = field(default_factory=dict)
    tensors: dict[SSAValue, Tensor] = field(default_factory=dict)
    given: frozenset[str] = frozenset()
    """The symbols that the inputs, and those of inlined functions, are declared with."""
    provers: dict[Operation, Prover] = field(default_factory=dict)
    """What is known of the sizes just before each op."""

    def __post_init__(self) -> None:
        self._expansions = Expansions(self.graph)

    def tensor(self, value: SSAValue) -> Tensor:
        if value not in self.tensors:
            raise ModelError("an operand is used before it is defined")
        return self.tensors[value]

    def block(self, block: Block, args: Sequence[Tensor] = ()) -> list[Tensor]:
        """Replays `block`, and gives what it yields."""
        if len(args) != len(block.args):
            raise ModelError(f"expected a region with {len(args)} arguments")
        for value, x in zip(block.args, args):
            self._define(value, x)
        results = yielded(block)
        *ops, terminator = block.ops
        for op in ops:
            self.provers[op] = self.graph.env.prover
            with self.graph.at(label_of(op)):
                found = self._op(op)
                found = [found] if isinstance(found, Tensor) else list(found or ())
                if len(found) != len(op.results):
                    raise ModelError(f"expected {len(found)} results, found {len(op.results)}")
                for value, x in zip(op.results, found):
                    self._define(value, x)
        self.provers[terminator] = self.graph.env.prover
        return list(map(self.tensor, results))

    def _op(self, op: Operation) -> Any:
        graph = self.graph
        if not isinstance(op, _OWN):
            return expand_op(
                graph, with_sizes(op, self._renamed), list(map(self.tensor, op.operands))
            )
        if op.attributes:
            op.check_attributes()
        xs = nested_map(self.tensor, op.arguments)
        blocks = [region.block for region in op.regions]
        attrs = {name: self._renamed(value) for name, value in op.attrs.items()}
        match op:
            case cinn.Group():
                return graph.group(lambda: self.block(blocks[0]))
            case cinn.If():
                return self._branch(xs[0], *blocks)
            case cinn.While():

                def body(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
                    again, *values = self.block(blocks[0], carried)
                    return again, values

                return graph.loop(xs[0], xs[1:], body)
            case cinn.Bind():
                self.renames[op.props.symbol] = graph.bind(xs[0].maximum(0))
            case cinn.Require():
                message = attrs.get("message", "a requirement must hold")
                graph.admit(
                    Requirement(attrs["lhs"], attrs["relation"], attrs["rhs"], message), message
                )
            case cinn.Assert():
                graph.effect(cinn.Assert, *xs, **attrs)
            case cinn.Stage():
                pass
            case pd.MatchShapes():
                return self._match_shapes(op, xs)
            case _:
                assert isinstance(op, DerivedOp)
                if "shape" in op.implied and None in attrs["shape"]:
                    attrs["shape"] = self._open_shape(op, attrs["shape"])
                return self._expansions.expand(type(op), xs, attrs)

    def _branch(self, condition: Tensor, then: Block, otherwise: Block) -> list[Tensor]:
        try:
            return self.graph.cond(
                condition, lambda: self.block(then), lambda: self.block(otherwise)
            )
        except BranchFailed as failed:
            is_true = condition.cast(DType.bool)
            self.graph.check(~is_true if failed.taken_if else is_true, str(failed))
            return self.block(otherwise if failed.taken_if else then)

    def _renamed(self, value: Any) -> Any:
        return map_sizes(value, lambda size: dx.substitute(size, self.renames))

    def _match_shapes(self, op: pd.MatchShapes, xs: list[Tensor]) -> list[Tensor]:
        shapes = op.props.shapes
        if new := symbols_in(shapes) & set(op.props.symbols):
            axes = [
                InputAxis(position, axis, f"argument {position}", dim)
                for position, shape in enumerate(shapes)
                for axis, dim in enumerate(shape)
                if dim is not None
            ]
            for s in solve_symbols(axes):
                size = xs[s.source.position].shape[s.source.axis]
                value = (size - self._renamed(s.offset)) // s.scale
                self.renames[s.symbol] = value if value == size else dx.maximum(value, 0)
            self.given |= new
        results = []
        for x, shape in zip(xs, self._renamed(shapes)):
            wanted = [found if dim is None else dim for dim, found in zip(shape, x.shape)]
            results.append(x.conform(wanted, f"the argument {x} must have the shape {wanted}"))
        return results

    def _open_shape(self, op: Op, shape: tuple[Any, ...]) -> list[Dim]:
        """A `?` in a reshape is what is left over; elsewhere, the result's uses decide it."""
        dims = list(shape)
        for axis in (axis for axis, dim in enumerate(shape) if dim is None):
            if isinstance(op, cinn.Reshape):
                dims[axis] = -1
            elif (op, axis) in self.filled:
                dims[axis] = self._renamed(self.filled[op, axis])
            else:
                dims[axis] = self.holes[op, axis] = self.graph.env.fresh("H", "written as ?")
                self.graph.env.holes[dims[axis]] = None
        return dims

    def _define(self, value: SSAValue, x: Tensor) -> None:
        """Holds the type that `value` is declared with against the one that is inferred."""
        self.tensors[value] = x
        if (declared := type_of(value)) is x.type:
            for dim in filter(dx.is_symbol, declared.shape) if self.renames else ():
                self.renames.pop(dim, None)  # An earlier trace of a loop may have left another.
            return
        reason = f"the result is declared {declared.describe()} and inferred as {x}"
        if (declared.rank, declared.dtype) != (x.rank, x.dtype):
            raise ShapeError(reason)
        for written, found in zip(declared.shape, x.shape):
            if written is None or found in self.graph.env.holes:
                continue
            if dx.symbols(written) <= self.given:
                self.graph.require(found, "==", self._renamed(written), reason)
            elif isinstance(written, DimExpr) and dx.is_symbol(written):
                self.renames[written] = found


def _named_axes(function: FuncOp) -> list[InputAxis]:
    """The inputs' axes, with a new symbol for each `?`."""
    axes = input_axes(function)
    names = ShapeEnv()
    names.origins = {name: "" for x in axes for name in dx.symbols(x.dim)}
    for name in names.origins:
        if name.startswith("_"):
            raise ShapeError(f"{name} cannot name a size: a leading underscore marks loop axes")
    for x in axes:
        if isinstance(x.dim, int) and x.dim < 0:
            raise ShapeError(f"{x.origin} is negative; write ? for a dynamic size")
    return [
        InputAxis(x.position, x.axis, x.name, names.fresh("S", "")) if x.dim is None else x
        for x in axes
    ]


@dataclass
class Replayed:
    tensors: dict[SSAValue, Tensor]
    renames: dict[DimExpr, Dim]
    env: ShapeEnv
    ties: dict[tuple[int, int], str]
    block: Block | None
    results: list[SSAValue]
    provers: dict[Operation, Prover]
    graph: Graph


def replay_function(function: FuncOp, decompose: bool, rules: list[Any] | None = None) -> Replayed:
    """Replays `function` until no further input sizes are tied and no `?` is left.

    `rules` collects the composites' own gradients, which the primitives then refer to.
    """
    axes, args = _named_axes(function), function.body.blocks[0].args
    returned(function)
    given = frozenset().union(*(dx.symbols(x.dim) for x in axes))
    ties: dict[DimExpr, Dim] = {}
    reasons: dict[tuple[int, int], str] = {}
    filled: dict[tuple[Operation, int], Dim] = {}
    while True:
        now = [InputAxis(x.position, x.axis, x.name, dx.substitute(x.dim, ties)) for x in axes]
        env = ShapeEnv()
        env.origins = dict.fromkeys(given, "tied to another size")
        for s in solve_symbols(now):
            part = "" if s.symbol == s.source.dim else f"such that {s.source.dim} is "
            env.origins[str(s.symbol)] = part + s.source.origin
            env.add_input(s.symbol)
        dims = (x.dim for x in now)
        types = [TensorType.of(list(islice(dims, x.rank)), x.dtype) for x in map(type_of, args)]
        block = Block(arg_types=types) if decompose else None
        graph = Graph(env, block)
        graph.gradient_rules = rules
        replay = Replay(graph, dict(ties), filled, given=given)
        inputs = [Tensor(graph, t, block and block.args[n]) for n, t in enumerate(types)]
        outputs = replay.block(function.body.block, inputs)
        if not env.ties and not replay.holes:
            values = list(map(graph.value, outputs)) if decompose else []
            return Replayed(
                replay.tensors, replay.renames, env, reasons, block, values, replay.provers, graph
            )
        for (op, axis), hole in replay.holes.items():
            if (dim := env.holes[hole]) is None or dim in env.holes:
                raise ShapeError(f"{label_of(op)}: no use of the result decides its axis {axis}")
            filled[op, axis] = dim
        reasons |= {(x.position, x.axis): env.tie_reasons[x.dim] for x in now if x.dim in env.ties}
        ties = {old: env.resolve(new) for old, new in ties.items()} | env.ties
