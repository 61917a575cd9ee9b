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


class _Append(NamedTuple):
    """An output that is some rows of the input, then `rows`, and perhaps only the last of those."""

    op: cinn.Concat
    axis: int
    dropped: Dim
    """How many first rows of the input the output lacks."""
    end: Dim
    """The row of the input at which `rows` start."""
    joined_from: Dim

    @staticmethod
    def of(argument: SSAValue, output: SSAValue, axis: int) -> _Append | None:
        joined, skipped = _sliced(output, axis)
        if not isinstance(op := joined.owner, cinn.Concat) or op.props.axis != axis:
            return None
        source, start = _sliced(op.operands[0], axis)
        end = start + type_of(op.operands[0]).shape[axis]
        found = _Append(op, axis, start + skipped, end, start)
        is_safe = end == type_of(argument).shape[axis] or _is_read_only_for(argument, op)
        return found if source is argument and is_safe else None


def _sliced(value: SSAValue, axis: int) -> tuple[SSAValue, Dim]:
    """The tensor of which `value` is some rows in order, and the first of them."""
    op = (value := _plain(value)).owner
    if not isinstance(op, cinn.Slice) or set(op.props.step) != {1}:
        return value, 0
    shapes = zip(op.type.shape, type_of(op.operands[0]).shape)
    if any(a != b for n, (a, b) in enumerate(shapes) if n != axis):
        return value, 0
    source, start = _sliced(op.operands[0], axis)
    return source, start + op.props.start[axis]


def _is_read_only_for(value: SSAValue, user: Operation) -> bool:
    """Whether all that is computed from `value` goes into `user`, which may then overwrite it."""
    stack, seen = [value], {user}
    while stack:
        for op in {use.operation for use in stack.pop().uses} - seen:
            if not isinstance(op, cinn.Primitive) or op.parent is not user.parent:
                return False
            seen.add(op)
            stack += op.results
    return True


class _Group(NamedTuple):
    name: str
    capacity: DimExpr
    offset: Dim


class _Binder:
    def __init__(self, function: FuncOp, halves: bool) -> None:
        self.function, self.block, self.halves = function, function.body.block, halves
        self.inputs = [x.name for x in input_specs(function)]
        self.outputs = dict(zip((x.name for x in output_specs(function)), returned(function)))
        self.in_place: list[str] = []
        self.groups: dict[tuple[Dim, ...], _Group] = {}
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

    def _group(self, state: State, found: _Append, before: Dim, after: Dim) -> _Group:
        """The inputs and outputs that say which rows of its buffers a group of states uses."""
        state = state._replace(group=f"state.length{len(self.groups)}")
        group = _Group(
            str(state.group), next(self.capacities), next(self.capacities) * state.slides
        )
        carried = {group.name: (before, after)}
        if state.slides:
            carried[state.offset] = group.offset, group.offset + found.dropped
        assert self.block.last_op is not None
        for name, (old, new) in carried.items():
            self.add_input(name, (old, 0), DType.bool)
            graph = Graph.before_op(self.block.last_op)
            self.set_output(name, graph.value(graph.fill((new, 0), False, DType.bool)), False)
        if state.rewrites:
            self.add_input(state.backup, (saved := next(self.capacities), 0), DType.bool)
            self.require_room(found.op, state.backup, saved, before - found.end)
        needed = group.offset + found.joined_from + found.op.type.shape[found.axis]
        self.require_room(found.op, group.name, group.capacity, needed)
        return group

    def append(self, state: State, argument: SSAValue, found: _Append) -> State:
        op, axis, given = found.op, found.axis, type_of(argument)
        before, joined = given.shape[axis], op.type.shape[axis]
        state = state._replace(slides=found.dropped != 0, rewrites=found.end != before)
        sizes = before, type_of(self.output(state.output)).shape[axis]
        if (key := (*sizes, joined, *found[2:])) not in self.groups:
            self.groups[key] = self._group(state, found, *sizes)
        group, uses = self.groups[key], list(argument.uses)
        dtype = DType.bf16 if self.halves and given.dtype is DType.f32 else given.dtype
        shape = [group.capacity if n == axis else size for n, size in enumerate(given.shape)]
        buffer = Rewriter.replace_value_with_new_type(argument, TensorType.of(shape, dtype))

        def rows_of(x: Tensor, start: Dim, count: Dim) -> SSAValue:
            rows = x.narrow(axis, group.offset + start, count, proved=True)
            return x.graph.value(rows.cast(given.dtype))

        assert self.block.first_op is not None
        old = rows_of(Graph.before_op(self.block.first_op).wrap(buffer), 0, before)
        for use in uses:
            use.operation.operands[use.index] = old
        graph, start = Graph.before_op(op), group.offset + found.end
        x, kind = graph.wrap(buffer), cinn.Overwrite if state.rewrites else cinn.Update
        tails = list(map(graph.wrap, op.operands[1:]))
        for rows in [graph.concat(tails, axis)] if state.rewrites else tails:
            x = graph.emit(kind, x, rows.cast(dtype), axis=axis, start=start, proved=True)
            start += rows.shape[axis]
        replace(op, [rows_of(x, found.joined_from, joined)])
        self.set_output(state.output, graph.value(x))
        return state._replace(mode=Mode.APPENDED, group=group.name)

    def overwrite(self, state: State, op: cinn.Scatter, number: int, count: int) -> State:
        """Journals the old values, then how many they are, and only then writes."""
        graph, capacity = Graph.before_op(op), next(self.capacities)
        x, updates, *indices = map(graph.wrap, op.operands)
        self.require_room(op, state.journal[0], capacity, updates.size)
        picks, flat = iter(indices), graph.fill(updates.shape, 0, DType.i64)
        for size, axis in zip(x.shape, op.props.follow):
            at = next(picks).clip(0, size - 1) if axis is None else graph.iota(updates.shape, axis)
            flat = flat * size + at
        old = graph.emit(cinn.Gather, x, *indices, follow=op.props.follow, proved=True)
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

    def argument(self, state: State) -> SSAValue:
        return self.block.args[self.inputs.index(state.input)]

    def writer(self, state: State) -> _Append | cinn.Scatter | None:
        """What makes the output from the input, if it can do so in place."""
        argument, output = self.argument(state), _plain(self.output(state.output))
        if type_of(output).size == 0:
            return None
        if isinstance(op := output.owner, cinn.Scatter):
            is_alone = op.operands[0] is argument and argument.has_one_use()
            return op if is_alone and op.parent is self.block else None
        found = None if state.axis is None else _Append.of(argument, output, state.axis)
        return found if found and found.op.parent is self.block else None

    def bind(self, states: list[State]) -> list[State]:
        writers = {x: found for x in states if (found := self.writer(x))}
        ops = {x: y.op if isinstance(y, _Append) else y for x, y in writers.items()}
        owners: dict[Operation, State] = {op: x for x, op in reversed(ops.items())}
        order = [owners[op] for op in self.block.ops if op in owners]
        scattered = [x for x in order if not isinstance(writers[x], _Append)]
        bound = {x.input: x for x in states}
        for state in order:
            if isinstance(found := writers[state], _Append):
                bound[state.input] = self.append(state, self.argument(state), found)
            else:
                number = scattered.index(state)
                bound[state.input] = self.overwrite(state, found, number, len(scattered))
        for state in [x for x in bound.values() if x.mode == Mode.CARRIED]:
            if _plain(self.output(state.output)) is self.argument(state):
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
    if isinstance(op := result.owner, cinn.Concat) and op.props.axis == axis:
        result = _plain(op.operands[0])
    return State(given.name, taken.name, axis=axis, is_kept=result is argument)


@dataclass(frozen=True)
class BindStatePass(ModulePass):
    """Makes each of `outputs` the next value of its partner in `inputs`, as are a model's buffers.

    With `in_place`, the new rows of a KV cache and elements that are scattered go into the input.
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
