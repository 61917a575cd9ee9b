"""Binds a function to its state, and lets it write in place what it only appends to or changes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ..dialects import cinn
from ..dialects.function import (
    BUFFERS,
    IN_PLACE,
    INPUTS,
    OUTPUTS,
    STATE,
    input_specs,
    output_specs,
    returned,
)
from ..dialects.graph import Graph, Tensor
from ..dialects.literals import Literal, literal
from ..dialects.sym import TensorType, symbols_used, type_of
from ..errors import InputError
from ..runtime.dtypes import DType
from ..runtime.keys import without_key
from ..runtime.signature import TensorSpec
from ..runtime.state import CAPACITY_MESSAGE, JOURNAL_COUNTS, Mode, State, StateLayout
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr, Shape
from .rewriting import checked_functions, remove_dead, replace


def _checked(
    pairs: list[tuple[str, str]], inputs: list[TensorSpec], outputs: list[TensorSpec]
) -> None:
    for given, taken in pairs:
        ends, pair = [], f'the state "{given}" -> "{taken}"'
        for side, name, specs in (("input", given, inputs), ("output", taken, outputs)):
            if (spec := next((x for x in specs if x.name == name), None)) is None:
                known = ", ".join(x.name for x in specs)
                raise InputError(f'{pair}: there is no {side} "{name}"; the {side}s are {known}')
            ends.append(spec)
        first, second = ends
        differ = any(
            a != b and isinstance(a, int) and isinstance(b, int)
            for a, b in zip(first.shape, second.shape)
        )
        if first.dtype != second.dtype or len(first.shape) != len(second.shape) or differ:
            raise InputError(f"{pair}: the output {second} cannot become the input {first}")
        if sum(taken == other for _, other in pairs) > 1:
            raise InputError(f'{pair}: the output "{taken}" becomes another input too')


def _plain(value: SSAValue) -> SSAValue:
    """`value` without the reshapes and casts that change nothing."""
    while (
        isinstance(op := value.owner, cinn.Reshape | cinn.Cast)
        and op.operands[0].type == value.type
    ):
        value = op.operands[0]
    return value


class _Group(NamedTuple):
    name: str
    capacity: DimExpr


class _Binder:
    def __init__(self, function: FuncOp, halves: bool) -> None:
        self.function, self.block, self.halves = function, function.body.block, halves
        self.inputs = [x.name for x in input_specs(function)]
        self.outputs = dict(zip((x.name for x in output_specs(function)), returned(function)))
        self.in_place: list[str] = []
        self.groups: dict[tuple[Dim, Dim], _Group] = {}
        self.counts: SSAValue | None = None
        taken = frozenset().union(*map(symbols_used, function.walk()))
        taken |= {name for x in self.block.args for n in type_of(x).shape for name in dx.symbols(n)}
        names = (f"capacity{n}" for n in itertools.count())
        self.capacities: Iterator[DimExpr] = (DimExpr.symbol(x) for x in names if x not in taken)

    def add_input(self, name: str, shape: Shape, dtype: DType) -> SSAValue:
        self.inputs.append(name)
        return self.block.insert_arg(TensorType.of(shape, dtype), len(self.block.args))

    def output(self, name: str) -> SSAValue:
        """Ops may have been replaced since the start, so it is read from the terminator."""
        return returned(self.function)[list(self.outputs).index(name)]

    def set_output(self, name: str, value: SSAValue, in_place: bool = True) -> None:
        terminator = self.block.last_op
        assert terminator is not None
        values = dict(zip(self.outputs, terminator.operands)) | {name: value}
        self.outputs, terminator.operands = values, list(values.values())
        self.in_place += [name] if in_place and name not in self.in_place else []

    def require_room(self, op: Operation, name: str, capacity: Dim, needed: Dim) -> None:
        message = CAPACITY_MESSAGE.format(name)
        attrs = {"lhs": capacity, "relation": ">=", "rhs": needed, "message": message}
        Graph.before_op(op).effect(cinn.Require, **attrs)

    def append(self, state: State, argument: SSAValue, op: cinn.Concat) -> State:
        axis, found = op.attrs["axis"], type_of(argument)
        before, after = found.shape[axis], op.type.shape[axis]
        if (before, after) not in self.groups:
            group = _Group(f"state.length{len(self.groups)}", next(self.capacities))
            self.groups[before, after] = group
            self.add_input(group.name, (before, 0), DType.bool)
            self.require_room(op, group.name, group.capacity, after)
            assert self.block.last_op is not None
            graph = Graph.before_op(self.block.last_op)
            self.set_output(
                group.name, graph.value(graph.fill((after, 0), False, DType.bool)), False
            )
        group, uses = self.groups[before, after], list(argument.uses)
        dtype = DType.bf16 if self.halves and found.dtype is DType.f32 else found.dtype
        shape = [group.capacity if n == axis else size for n, size in enumerate(found.shape)]
        buffer = Rewriter.replace_value_with_new_type(argument, TensorType.of(shape, dtype))
        assert self.block.first_op is not None
        graph = Graph.before_op(self.block.first_op)
        old = graph.value(graph.wrap(buffer).narrow(axis, 0, before, proved=True).cast(found.dtype))
        for use in uses:
            use.operation.operands[use.index] = old
        graph, start = Graph.before_op(op), before
        x = graph.wrap(buffer)
        for rows in map(graph.wrap, op.operands[1:]):
            x = graph.emit(cinn.Update, x, rows.cast(dtype), axis=axis, start=start, proved=True)
            start += rows.shape[axis]
        replace(op, [graph.value(x.narrow(axis, 0, after, proved=True).cast(found.dtype))])
        self.set_output(state.output, graph.value(x))
        return state._replace(mode=Mode.APPENDED, group=group.name)

    def overwrite(self, state: State, op: cinn.Scatter, number: int, count: int) -> State:
        """Journals the old values, then how many they are, and only then writes."""
        graph, capacity = Graph.before_op(op), next(self.capacities)
        x, updates, *indices = map(graph.wrap, op.operands)
        self.require_room(op, state.journal[0], capacity, updates.size)
        picks, flat = iter(indices), graph.fill(updates.shape, 0, DType.i64)
        for size, axis in zip(x.shape, op.attrs["follow"]):
            at = next(picks).clip(0, size - 1) if axis is None else graph.iota(updates.shape, axis)
            flat = flat * size + at
        old = graph.emit(cinn.Gather, x, *indices, follow=op.attrs["follow"], proved=True)
        for name, entries in zip(state.journal, (flat, old)):
            journal = graph.wrap(self.add_input(name, (capacity,), entries.dtype))
            entries = graph.emit(cinn.Reshape, entries, shape=[updates.size], proved=True)
            self.set_output(name, _updated(journal, entries, 0))
        counts = graph.wrap(self.counts or self.add_input(JOURNAL_COUNTS, (count,), DType.i64))
        self.counts = _updated(counts, graph.fill([1], updates.size, DType.i64), number)
        self.set_output(JOURNAL_COUNTS, self.counts)
        y = graph.emit(cinn.ScatterInPlace, x, updates, *indices, proved=True, **op.attrs)
        replace(op, [graph.value(y)])
        self.set_output(state.output, graph.value(y))
        return state._replace(mode=Mode.OVERWRITTEN)

    def writer(self, state: State) -> Operation | None:
        """The op that makes the output from the input, if it can do so in place."""
        argument = self.block.args[self.inputs.index(state.input)]
        op = _plain(self.output(state.output)).owner
        if not isinstance(op, cinn.Concat | cinn.Scatter) or op.parent is not self.block:
            return None
        if _plain(op.operands[0]) is not argument or op.type.size == 0:
            return None
        if isinstance(op, cinn.Concat):
            return op if op.attrs["axis"] == state.axis else None
        is_alone = op.operands[0].has_one_use() and argument.has_one_use()
        return op if is_alone and op.operands[0] is argument else None

    def bind(self, states: list[State]) -> list[State]:
        writers = {x: op for x in states if (op := self.writer(x))}
        scatters = [
            op for op in self.block.ops if isinstance(op, cinn.Scatter) and op in writers.values()
        ]
        bound = {x.input: x for x in states}
        order = {op: n for n, op in enumerate(self.block.ops)}
        for state, op in sorted(writers.items(), key=lambda pair: order[pair[1]]):
            if isinstance(op, cinn.Scatter):
                found = self.overwrite(state, op, scatters.index(op), len(scatters))
            else:
                assert isinstance(op, cinn.Concat)
                found = self.append(state, self.block.args[self.inputs.index(state.input)], op)
            bound[state.input] = found
        for state in [x for x in bound.values() if x.mode == Mode.CARRIED]:
            if _plain(self.output(state.output)) is self.block.args[self.inputs.index(state.input)]:
                bound[state.input] = state._replace(mode=Mode.UNCHANGED)
                self.in_place.append(state.output)
        names = {INPUTS: self.inputs, OUTPUTS: list(self.outputs), IN_PLACE: self.in_place}
        self.function.attributes |= {key: Literal.of(x) for key, x in names.items()}
        self.function.update_function_type()
        remove_dead(self.block)
        return list(bound.values())


def _updated(x: Tensor, rows: Tensor, start: int) -> SSAValue:
    return x.graph.value(x.graph.emit(cinn.Update, x, rows, axis=0, start=start, proved=True))


def _state_of(function: FuncOp, given: TensorSpec, taken: TensorSpec) -> State:
    argument = function.args[[x.name for x in input_specs(function)].index(given.name)]
    result = _plain(returned(function)[[x.name for x in output_specs(function)].index(taken.name)])
    changed = [n for n, (a, b) in enumerate(zip(given.shape, taken.shape)) if a != b]
    axis = changed[0] if len(changed) == 1 and dx.symbols(given.shape[changed[0]]) else None
    if isinstance(op := result.owner, cinn.Concat) and op.attrs["axis"] == axis:
        result = _plain(op.operands[0])
    return State(given.name, taken.name, axis=axis, is_kept=result is argument)


@dataclass(frozen=True)
class BindStatePass(ModulePass):
    """Makes each of `outputs` the next value of its partner in `inputs`, as are a model's buffers.

    With `in_place`, rows that are appended and elements that are scattered go into the input.
    `halves` keeps f32 rows that are appended in bf16.
    """

    name = "cinn-bind-state"

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    in_place: bool = True
    halves: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        functions = checked_functions(op)
        if self.inputs and (not functions or STATE in functions[0].attributes):
            raise InputError("state= needs a program that is not lowered or bound to state already")
        for function in functions:
            pairs = dict(literal(function.attributes, BUFFERS, ())) | dict(
                zip(self.inputs, self.outputs)
            )
            if pairs and STATE not in function.attributes:
                self._bind(function, list(pairs.items()))

    def _bind(self, function: FuncOp, pairs: list[tuple[str, str]]) -> None:
        inputs, outputs = input_specs(function), output_specs(function)
        _checked(pairs, inputs, outputs)
        given, taken = ({x.name: x for x in side} for side in (inputs, outputs))
        if len(taken) < len(outputs):
            raise InputError("state= needs a program whose outputs all have different names")
        states = [_state_of(function, given[a], taken[b]) for a, b in pairs]
        if self.in_place:
            states = _Binder(function, self.halves).bind(states)
        layout = StateLayout(tuple(states), tuple(without_key(inputs)), tuple(outputs))
        function.attributes[STATE] = Literal.of(layout.listed())
