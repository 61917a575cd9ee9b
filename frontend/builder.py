"""Builds a function of `pd_op`s, inferring each result's shape as it goes. Importers use it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue

from ..dialects import cinn, pd
from ..dialects.base import Op, copy_of, flatten, location_of, nested_map
from ..dialects.derived import DerivedOp
from ..dialects.function import BUFFERS, DECLARED, entry_function, make_function
from ..dialects.graph import Graph, Tensor
from ..dialects.graph.program import Program
from ..dialects.graph.tracer import MAX_TRACKED, BranchFailed
from ..dialects.literals import Literal, plain, to_attribute
from ..dialects.sym import TensorType
from ..dialects.verifier import verify_alone
from ..errors import ModelError, ShapeError, UnsupportedError
from ..runtime.dtypes import DType
from ..runtime.state import State
from ..shape_infer import dim_expr as dx
from ..shape_infer.constraints import ShapeEnv
from ..shape_infer.dim_expr import Dim, Shape
from ..shape_infer.parser import parse_dim
from ..transforms.shapes.expansions import Expansions, expand_op
from ..transforms.shapes.inlining import inline, inlined, keep_only
from ..transforms.shapes.passes import infer_shapes
from ..transforms.shapes.replay import Replay
from .stated_shapes import Bound
from .weights import Array, DeferredArray, Weights


class Value:
    """A tensor of a program under construction."""

    __array_ufunc__ = None

    def __init__(self, builder: Builder, ssa: SSAValue, tensor: Tensor) -> None:
        self._builder, self._ssa, self._tensor = builder, ssa, tensor

    @property
    def shape(self) -> Shape:
        return self._tensor.shape

    @property
    def rank(self) -> int:
        return self._tensor.rank

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._tensor.dtype.numpy

    @property
    def data(self) -> list[Any] | None:
        """The contents, flat, as numbers and sizes, if the tensor is small and they are known."""
        return None if self._tensor.data is None else list(self._tensor.data.flat)

    def __repr__(self) -> str:
        return repr(self._tensor)


class Builder:
    value_class: type[Value] = Value

    def __init__(self, name: str = "main", declared: bool = False) -> None:
        """`declared` says that the inputs' shapes are a file's, which `shapes=` can override."""
        self._name, self._declared = name, declared
        self._graph = Graph(ShapeEnv())
        self._expansions = Expansions(self._graph)
        self._top = Block()
        self._open = [self._top]
        """The block that ops are added to, last, after those around it."""
        self._inputs: dict[str, None] = {}
        self._callee_symbols: set[str] = set()
        self._weights: dict[str, Array | DeferredArray] = {}
        self._places: list[str] = []
        self._pullbacks: dict[str, Any] = {}

    @contextmanager
    def at(self, label: str) -> Iterator[None]:
        """Ops and errors from inside belong to this place in the source model."""
        self._places.append(label)
        with self._graph.at(label):
            yield

    @property
    def label(self) -> str:
        """The place in the source model that ops belong to now, if any."""
        return self._graph.label

    @property
    def input_symbols(self) -> frozenset[str]:
        """The names of the sizes of the inputs so far."""
        return frozenset(map(str, self._graph.env.input_symbols))

    @property
    def symbols(self) -> frozenset[str]:
        """The names of all sizes so far."""
        return frozenset(self._graph.env.origins)

    def input(self, name: str, shape: Sequence[Dim | str | None], dtype: Any = "float32") -> Any:
        """A dim is a number, a name, an expression, or -1 or `None` for a size of its own."""
        if name in self._inputs:
            raise ModelError(f'two inputs are called "{name}"')
        env = self._graph.env
        dims = [parse_dim(dim) if isinstance(dim, str) else plain(dim) for dim in shape]
        for axis, dim in enumerate(dims):
            origin = f'axis {axis} of input "{name}"'
            if dim is None or dim == -1:
                dims[axis] = env.fresh("S", origin)
            elif not isinstance(dim, int | dx.DimExpr) or (isinstance(dim, int) and dim < 0):
                raise ShapeError(f"{origin} cannot be {dim!r}")
            for symbol in sorted(dx.symbols(dims[axis])):
                if symbol.startswith("_"):
                    raise ShapeError(f"{origin}: the name of a size must start with a letter")
                env.origins.setdefault(symbol, origin)
                env.add_input(dx.DimExpr.symbol(symbol))
        found = TensorType.of(dims, DType.of(dtype))
        argument = self._top.insert_arg(found, len(self._inputs))
        if SSAValue.is_valid_name(name) and not name[-1].isdigit():
            argument.name_hint = name
        self._inputs[name] = None
        return self.value_class(self, argument, Tensor(self._graph, found))

    def buffer(self, name: str, first: Array | DeferredArray) -> Any:
        """A tensor that the model changes. It is an input, whose next value `build` is given."""
        self._weights[State(name, "").initial] = first
        return self.input(name, first.shape, first.dtype)

    def bound(self, bounds: Sequence[Bound]) -> None:
        """Requires those of the user's `bounds` whose sizes the inputs so far give."""
        for x in bounds:
            if dx.symbols(x.high) | dx.symbols(x.low) <= self.input_symbols:
                with self.at("the given shapes"):
                    self.op("ensure_at_least", size=x.high, least=x.low, message=x.message)

    def constant(self, values: Any, dtype: Any = None, name: str | None = None) -> Any:
        """An array, or a nested list of numbers and sizes. Large ones become weights, uncopied."""
        if isinstance(values, DeferredArray) and math.prod(values.shape) > MAX_TRACKED:
            return self._parameter(values, name)
        if not isinstance(values, np.ndarray | np.generic | DeferredArray):
            items = np.array(values, object)
            if any(isinstance(x, dx.DimExpr) for x in items.flat):
                attrs = {"shape": items.shape, "dtype": DType.of(dtype or "int64")}
                return self.op("constant", values=list(items.flat), **attrs)
        array = np.asarray(values, None if dtype is None else DType.of(dtype).numpy)
        attrs = {"shape": array.shape, "dtype": DType.of(array.dtype)}
        if array.size <= 8 or (array.size <= MAX_TRACKED and not attrs["dtype"].is_float):
            return self.op("constant", values=array.ravel().tolist(), **attrs)
        return self._parameter(array, name)

    def _parameter(self, array: Array | DeferredArray, name: str | None) -> Any:
        name = name or f"constant_{len(self._weights)}"
        while self._weights.setdefault(name, array) is not array:
            name += "_"
        return self.op("parameter", name=name, shape=array.shape, dtype=DType.of(array.dtype))

    def op(self, kind: str | type[Operation], /, *arguments: Any, **attrs: Any) -> Any:
        """One op, such as `"softmax"`. Gives a value, or a list if the op has a list of results."""
        if isinstance(kind, str):
            if kind not in pd.OPS:
                raise UnsupportedError(f"there is no op pd_op.{kind}")
            kind = pd.OPS[kind]
        if not issubclass(kind, DerivedOp):
            properties = {name: to_attribute(value) for name, value in attrs.items()}
            return self.op_like(kind.create(properties=properties), *arguments)
        with self.at(self._graph.label or kind.name):
            attrs = {name: plain(value) for name, value in attrs.items()}
            if isinstance(attrs.get("dtype"), str | np.dtype | type):
                attrs["dtype"] = DType.of(attrs["dtype"])
            found = self._expansions.expand(kind, nested_map(self._unwrap, arguments), attrs)
            results = [found] if isinstance(found, Tensor) else list(found or ())
            values = self._append(kind, arguments, results, attrs)
        return values[0] if isinstance(found, Tensor) else values

    def op_like(self, op: Operation, /, *arguments: Any) -> Any:
        """A copy of `op` on these operands, for an op whose rules are its own methods."""
        with self.at(label := self._graph.label or op.name):
            found = expand_op(self._graph, op, list(map(self._unwrap, arguments)))
            results = flatten([found])
            copy = copy_of(
                op, [x._ssa for x in arguments], [x.type for x in results], location_of(label)
            )
            self._open[-1].add_op(copy)
            if not isinstance(copy, Op):
                verify_alone(copy)
        values = [self.value_class(self, ssa, x) for ssa, x in zip(copy.results, results)]
        return values[0] if isinstance(found, Tensor) else values

    def inline(self, program: Program, arguments: Sequence[Value]) -> list[Any]:
        """The outputs of `program` for these inputs. Its weights join those of this builder."""
        keep_only(module := program.module.clone(), None)
        inline(module)
        function = entry_function(module)
        if len(function.args) > len(program.inputs):
            raise UnsupportedError("a program whose random ops are decomposed cannot be called")
        if len(arguments) != len(function.args):
            raise ModelError(f"expected {len(function.args)} arguments for {program!r}")
        given = program.weights.data if isinstance(program.weights, Weights) else program.weights
        for name, array in given.items():
            if self._weights.setdefault(name, array) is not array:
                raise ModelError(f'two different weights are called "{name}"')
        self._pullbacks |= program.pullbacks
        place = location_of(self.label or "a call")
        tensors = {x._ssa: self._unwrap(x) for x in arguments}
        taken = self._callee_symbols
        taken |= self.symbols
        *ops, last = inlined(function, [x._ssa for x in arguments], (), place, taken)
        results = list(last.operands)
        last.erase()
        block = Block([*ops, cinn.Yield.make(results)])
        found = Replay(self._graph, tensors=tensors).block(block)
        block.erase_op(cast(Operation, block.last_op))
        self._open[-1].add_ops(map(block.detach_op, ops))
        inner = [self.value_class(self, *pair) for pair in zip(results, found)]
        attrs = {"shapes": [[None] * x.rank for x in found], "symbols": []}
        return self._append(pd.MatchShapes, inner, found, attrs)

    def _unwrap(self, value: Any) -> Tensor:
        if not isinstance(value, Value) or value._builder is not self:
            raise ModelError(f"expected a value of this builder, found {value!r}")
        owner = value._ssa.owner
        if (owner if isinstance(owner, Block) else owner.parent) not in self._open:
            raise ModelError("a value is used outside the region that makes it")
        return value._tensor

    def _append(
        self,
        kind: type[Op],
        arguments: Sequence[Any],
        results: Sequence[Tensor],
        attrs: dict[str, Any] | None = None,
        blocks: Sequence[Block] = (),
    ) -> list[Any]:
        op = kind.make(
            nested_map(lambda x: x._ssa, arguments),
            [x.type for x in results],
            attrs,
            location_of(self._graph.label or kind.name),
            [Region(block) for block in blocks],
        )
        self._open[-1].add_op(op)
        return [self.value_class(self, ssa, x) for ssa, x in zip(op.results, results)]

    def _traced(self, body: Callable[..., Any], blocks: list[Block]) -> Callable[..., list[Tensor]]:
        """`body` as the graph calls it. Each call puts a new region into `blocks`."""

        def trace(carried: Sequence[Tensor] = ()) -> list[Tensor]:
            self._open.append(block := Block(arg_types=[x.type for x in carried]))
            try:
                args = [self.value_class(self, *pair) for pair in zip(block.args, carried)]
                results = flatten([body(*args)])
                tensors = list(map(self._unwrap, results))
                self._append(cinn.Yield, results, [])
                blocks.append(block)
                return tensors
            finally:
                self._open.pop()

        return trace

    def group(self, body: Callable[[], Any]) -> list[Any]:
        """Keeps the ops that `body` adds together, as one kernel. Gives what it returns."""
        results = self._graph.group(self._traced(body, blocks := []))
        return self._append(cinn.Group, [], results, blocks=blocks)

    def cond(
        self, condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any]
    ) -> list[Any]:
        """The values that `then` returns if `condition` is true, else those of `otherwise`.

        A branch that would fail at every size fails only in a call that takes it.
        """
        if (known := self._unwrap(condition).data) is not None and known.size == 1:
            return flatten([then() if known.item() else otherwise()])
        blocks: list[Block] = []
        branches = self._traced(then, blocks), self._traced(otherwise, blocks)
        try:
            results = self._graph.cond(condition._tensor, *branches)
        except BranchFailed as failed:
            holds = self.op("logical_not", condition) if failed.taken_if else condition
            self.op("check", holds, message=str(failed))
            return flatten([otherwise() if failed.taken_if else then()])
        return self._append(pd.If, [condition], results, blocks=blocks)

    def while_loop(
        self, condition: Value, first: Sequence[Value], body: Callable[..., Any]
    ) -> list[Any]:
        """Repeats `body(*carried)`, which returns `[next condition, *next values]`.

        `body` is called again whenever a carried shape turns out to change between iterations.
        """
        trace = self._traced(body, blocks := [])

        def step(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            again, *values = trace(carried)
            return again, values

        results = self._graph.loop(self._unwrap(condition), list(map(self._unwrap, first)), step)
        return self._append(pd.While, [condition, *first], results, blocks=blocks[-1:])

    def build(
        self,
        *outputs: Value | Sequence[Value],
        names: Sequence[str] | None = None,
        buffers: Mapping[str, Value] | None = None,
    ) -> Program:
        """The program that computes `outputs`. The builder can go on, and build others.

        `buffers` has the next value of each buffer, by its name.
        """
        if len(self._open) > 1:
            raise ModelError("a program cannot be built from inside a region")
        values, pairs = flatten(outputs), [(name, f"{name}.next") for name in buffers or ()]
        names = [f"out_{n}" for n in range(len(values))] if names is None else names
        values, names = [*values, *(buffers or {}).values()], [*names, *dict(pairs).values()]
        for value in values:
            self._unwrap(value)
        copies: dict[SSAValue, SSAValue] = {}
        body = Block(arg_types=self._top.arg_types)
        for old, new in zip(self._top.args, body.args):
            copies[old], new.name_hint = new, old.name_hint
        body.add_ops(op.clone(copies) for op in self._top.ops)
        function = make_function(
            self._name, body, [copies[x._ssa] for x in values], list(self._inputs), names
        )
        if pairs:
            function.attributes[BUFFERS] = Literal.of(pairs)
        if self._declared:
            function.attributes[DECLARED] = Literal.of(True)
        if self._graph.env.ties or self._callee_symbols:
            infer_shapes(function)
        program = Program(ModuleOp([function]), Weights(self._weights))
        program.pullbacks |= self._pullbacks
        program.places = list(self._places)
        return program
