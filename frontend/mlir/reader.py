"""What the readers of linalg and of StableHLO share: they run a function through a `Graph`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
from xdsl.dialects.builtin import (
    ContainerType,
    DenseIntOrFPElementsAttr,
    ShapedType,
    UnregisteredOp,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.traits import SymbolTable

from ...dialects import cinn, pd
from ...dialects.base import expect, label_of
from ...dialects.function import make_function
from ...dialects.graph import Graph, Tensor
from ...dialects.graph.input_sizes import InputAxis, solve_symbols
from ...dialects.graph.tracer import MAX_TRACKED
from ...dialects.limits import check_depth, check_op_count
from ...dialects.literals import dtype_of, value_of
from ...dialects.sym import TensorType, tensor_type
from ...errors import RULE_FAILURES, ShapeError, UnsupportedError, malformed_or_bug
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.constraints import ShapeEnv
from ...shape_infer.dim_expr import Dim
from ...transforms.rewriting import remove_dead
from ..weights import Array

Handler = TypeVar("Handler", bound=Callable[..., Any])
"""What a handler trips on if an op that nothing has verified lacks an operand or an attribute."""
_REQUIRED: Any = object()


def name_of(op: Operation) -> str:
    return op.op_name.data if isinstance(op, UnregisteredOp) else op.name


def attribute(op: Operation, name: str) -> Any:
    return op.properties.get(name, op.attributes.get(name))


def option(op: Operation, name: str, default: Any = _REQUIRED) -> Any:
    """The Python value of a property or an attribute."""
    if (found := attribute(op, name)) is not None:
        return value_of(found)
    expect(default is not _REQUIRED, f"the attribute {name} is missing")
    return default


def element_of(kind: Attribute) -> DType:
    return dtype_of(kind.get_element_type() if isinstance(kind, ContainerType) else kind)


def result_dtype(op: Operation) -> DType:
    return element_of(op.result_types[0])


def composite(name: str, x: Tensor, *others: Any, **attrs: Any) -> Any:
    """The primitives of a `pd_op`."""
    return pd.OPS[name].decompose(x.graph, x, *others, **attrs)


def filled_with(x: Tensor) -> Any:
    """The number that all of `x` is known to hold, or `None`."""
    if x.data is not None:
        return x.data.flat[0] if len(set(x.data.flat)) == 1 else None
    owner = x.value and x.value.owner
    return owner.props.value if isinstance(owner, cinn.Fill) else None


def function_named(op: Operation, name: str) -> FuncOp:
    """xDSL's own lookup stops at an op that is not registered."""
    while not isinstance(op, FuncOp) and (parent := op.parent_op()):
        op = parent
    found = SymbolTable.lookup_symbol(op, name)
    if not isinstance(found, FuncOp) or len(found.body.blocks) != 1:
        raise UnsupportedError(f"@{name} must be a function of one block")
    return found


def in_sequence(
    graph: Graph, count: Tensor, first: Sequence[Tensor],
    step: Callable[[Tensor, list[Tensor]], Sequence[Tensor]],
) -> list[Tensor]:  # fmt: skip
    """Repeats `step(number, carried)` `count` times."""

    def body(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        done = carried[0] + 1
        return done < count, [done, *step(carried[0], carried[1:])]

    if (enters := count > 0).data is not None and not enters.data.item():
        return list(first)
    return graph.loop(enters, [graph.fill([], 0, count.dtype), *first], body)[1:]


class Reader:
    """A subclass has `handlers` of its own. Large constants go to `weights`, if there are any."""

    handlers: ClassVar[dict[str, Callable[..., Any]]]
    is_mapping = False
    """Set while ops on tensors of rank 0 run on all elements of larger ones."""

    def __init__(self, graph: Graph, weights: dict[str, Array] | None) -> None:
        self.graph, self.weights = graph, weights
        self.values: dict[SSAValue, Any] = {}
        self._names: dict[int, str] = {}
        self._callers: list[FuncOp] = []
        self._count = 0

    @classmethod
    def reads(cls, *names: str) -> Callable[[Handler], Handler]:
        """Marks a handler, which gives the values of an op's results."""

        def mark(handler: Handler) -> Handler:
            cls.handlers.update(dict.fromkeys(names, handler))
            return handler

        return mark

    def tensor(self, value: SSAValue) -> Tensor:
        return self.values[value]

    def tensors(self, values: Sequence[SSAValue]) -> list[Tensor]:
        return list(map(self.tensor, values))

    def handle(self, op: Operation) -> Any:
        raise NotImplementedError

    def handler(self, op: Operation) -> Callable[..., Any]:
        if (found := self.handlers.get(name_of(op))) is None:
            raise UnsupportedError(f"{name_of(op)} is not supported")
        return found

    def run(self, ops: Sequence[Operation]) -> None:
        check_op_count(count := self._count + len(ops))
        self._count = count
        for op in ops:
            with self.graph.at(label_of(op)):
                try:
                    found = self.handle(op)
                except RULE_FAILURES as error:
                    raise malformed_or_bug("this op", error) from error
                results = found if isinstance(found, list) else [] if found is None else [found]
                expect(len(results) == len(op.results), f"expected {len(results)} results")
                if not self.is_mapping:
                    results = map(_as_declared, results, op.result_types)
                self.values.update(zip(op.results, results))

    def block(self, block: Block, args: Sequence[Any] = ()) -> Sequence[SSAValue]:
        """Runs `block`, and gives the operands of its terminator."""
        expect(len(args) == len(block.args), f"expected a region with {len(args)} arguments")
        expect(block.ops, "a region must not be empty")
        self.values.update(zip(block.args, args))
        *ops, last = block.ops
        self.run(ops)
        return last.operands

    def call(self, op: Operation, name: str, args: Sequence[Any]) -> list[Any]:
        if (callee := function_named(op, name)) in self._callers:
            raise UnsupportedError(f"@{name} calls itself; use a loop instead")
        self._callers.append(callee)
        check_depth(len(self._callers))
        results = [self.values[x] for x in self.block(callee.body.block, args)]
        self._callers.pop()
        return results

    def constant(self, value: Attribute) -> Tensor:
        if not isinstance(value, DenseIntOrFPElementsAttr):
            raise UnsupportedError(f"a constant must be dense, not a {value.name}")
        shape, dtype = tensor_type(value.type).data
        array = np.frombuffer(value.data.data, np.uint8 if dtype is DType.bool else dtype.numpy)
        array = array.astype(dtype.numpy, copy=False).reshape(shape)
        if not array.size or value.data.data == array.flat[:1].tobytes() * array.size:
            return self.graph.fill(shape, array.flat[0].item() if array.size else 0, dtype)
        if array.size <= (8 if dtype.is_float else MAX_TRACKED) or self.weights is None:
            return self.graph.constant(array.ravel().tolist(), dtype, shape)
        name = self._names.setdefault(id(value), f"constant_{len(self.weights)}")
        self.weights[name] = array
        return self.graph.emit(cinn.Parameter, name=name, shape=shape, dtype=dtype)


def _as_declared(x: Any, declared: Attribute) -> Any:
    """Holds a tensor against the type that its op states."""
    if not isinstance(x, Tensor):
        return x
    if element_of(declared) is not x.dtype:
        raise ShapeError(f"the result is declared {declared} and inferred as {x}")
    if not isinstance(declared, ShapedType):
        return x
    shape, reason = tensor_type(declared).shape, f"the result is declared {declared}"
    if len(shape) != x.rank:
        raise ShapeError(f"{reason} and inferred as {x}")
    return x.conform([have if want is None else want for want, have in zip(shape, x.shape)], reason)


def _named(types: Sequence[TensorType]) -> list[list[Dim]]:
    """The shapes, with a new symbol for each `?`."""
    names = ShapeEnv()
    names.origins = {x: "" for t in types for dim in t.shape for x in dx.symbols(dim)}
    return [[names.fresh("S", "") if dim is None else dim for dim in t.shape] for t in types]


def read_function(
    kind: type[Reader], function: FuncOp, inputs: dict[str, TensorType], outputs: Sequence[str],
    weights: dict[str, Array] | None,
) -> FuncOp:  # fmt: skip
    """`function` as primitives. It is read again whenever an op ties two input sizes together."""
    expect(len(function.body.blocks) == 1, f"@{function.sym_name.data} must have one block")
    shapes = _named(list(inputs.values()))
    while True:
        axes = [
            InputAxis(position, axis, name, dim)
            for position, (name, shape) in enumerate(zip(inputs, shapes))
            for axis, dim in enumerate(shape)
        ]
        env = ShapeEnv()
        for solved in solve_symbols(axes):
            env.origins[str(solved.symbol)] = solved.source.origin
            env.add_input(solved.symbol)
        block = Block(
            arg_types=[TensorType.of(s, t.dtype) for s, t in zip(shapes, inputs.values())]
        )
        graph, own = Graph(env, block), None if weights is None else dict(weights)
        reader = kind(graph, own)
        results = reader.tensors(
            reader.block(function.body.block, list(map(graph.wrap, block.args)))
        )
        if not env.ties:
            break
        shapes = [list(map(env.resolve, shape)) for shape in shapes]
    if weights is not None:
        weights.update(own or {})
    for arg, name in zip(block.args, inputs):
        if SSAValue.is_valid_name(name) and not name[-1].isdigit():
            arg.name_hint = name
    values = list(map(graph.value, results))
    made = make_function(function.sym_name.data, block, values, list(inputs), outputs)
    made.location, made.sym_visibility = function.location, function.sym_visibility
    remove_dead(block)
    return made


def distinct(names: Sequence[Any], prefix: str) -> list[str]:
    """The names if they tell the values apart, with numbers for those that are missing."""
    found = [str(name or f"{prefix}{n}") for n, name in enumerate(names)]
    return found if len(set(found)) == len(found) else [f"{prefix}{n}" for n in range(len(found))]
