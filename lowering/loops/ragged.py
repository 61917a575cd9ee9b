"""Turns a `host.func` into the function that runs many calls as one.

This is loop fission: the loop over calls is cut at each `host.merged`. The buffers and sizes that
a call carries from one loop to a later one are spilled to its record in a table.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ...dialects import host
from ...dialects.literals import op_symbols
from ...dialects.loop_types import INDEX, WORDS
from ...runtime import frame
from .host import HostCode
from .scopes import Values

WORD_BYTES = 8
_FIRST_INPUT = 2
"""The place in `io` after the address and the length of the vector that `frame.py` describes."""

_Key = SSAValue | str
"""A buffer, or the name of a size."""


def _mentioned(ops: Sequence[Operation]) -> list[_Key]:
    """What `ops` use or define, in a fixed order. A merged region sees nothing of a call."""
    keys: list[_Key] = []
    for op in ops:
        for x in [op] if isinstance(op, host.Merged) else op.walk():
            keys += [*x.operands, *x.results, *sorted(op_symbols(x))]
    return list(dict.fromkeys(keys))


def _words(tensors: Sequence[tuple[str, object, Sequence[object]]]) -> int:
    return sum(len(shape) + 1 for _, _, shape in tensors)


class RaggedHostCode(HostCode):
    """`alone` has built the function for one call, whose table of weights this one shares."""

    def __init__(self, alone: HostCode) -> None:
        super().__init__()
        self._weights, self._polls, self._all_io = alone._weights, True, self._io
        self._count = self.code.load(self._io, self.size(1))
        self._progress = self.code.convert(
            "inttoptr", self.code.load(self._io, self.size(0)), WORDS
        )
        self._slots: dict[_Key, int] = {}
        """The place in a record of each value that has been spilled."""

    def build(self, function: host.Func) -> FuncOp:
        self._function, ops = function, list(function.body.block.ops)
        steps: list[list[Operation]] = [[]]
        for op in ops:
            if isinstance(op, host.Merged):
                steps += [[op], []]
            else:
                steps[-1].append(op)
        self._last_step = {key: n for n, step in enumerate(steps) for key in _mentioned(step)}
        arguments = function.body.block.args
        self._record_words = sum(step > 0 for step in self._last_step.values())
        self.poll()
        table = self.allocate(self._times(self._count, self._record_words * WORD_BYTES))
        self._records = self.code.convert(
            "inttoptr", self.code.convert("ptrtoint", table, INDEX), WORDS
        )
        for number, step in enumerate(steps):
            if step and isinstance(merged := step[0], host.Merged):
                self._merge(merged, number)
            elif step or not number:
                self._each_call(
                    step, number, partial(self._step, step, () if number else arguments)
                )
        self.free(table)
        return self.code.function(frame.RAGGED_ENTRY)

    def _times(self, count: SSAValue, factor: int) -> SSAValue:
        return self.checked("muli", count, self.size(factor))

    def _each_call(
        self,
        ops: Sequence[Operation],
        number: int,
        body: Callable[[SSAValue, Values], Values],
        first: Values = (),
    ) -> list[SSAValue]:
        """A loop in which `body` has what `ops` need of a call. What it adds is spilled."""

        def iteration(call: SSAValue, carried: Values) -> Values:
            names, self._buffers = self.scopes.current.names, {}
            self.code.store(call, self._progress, self.size(0))
            record = self.code.offset(self._records, self._times(call, self._record_words))
            for key in filter(self._slots.__contains__, _mentioned(ops)):
                if isinstance(key, str):
                    names[key] = self.code.load(record, self.size(self._slots[key]))
                else:
                    self._buffers[key] = self._pointer(record, self._slots[key])
            carried = body(call, carried)
            for key, value in itertools.chain(names.items(), self._buffers.items()):
                if key not in self._slots and self._last_step.get(key, 0) > number:
                    self._spill(key, value, record)
            return carried

        bounds = [self.size(0), self._count, self.size(1)]
        return self.scopes.loop(bounds, first, iteration, closed=True)

    def _spill(self, key: _Key, value: SSAValue, record: SSAValue) -> None:
        word = value if isinstance(key, str) else self.code.convert("ptrtoint", value, INDEX)
        self.code.store(word, record, self.size(self._slots.setdefault(key, len(self._slots))))

    def _move_io(self, *counts: tuple[SSAValue, int]) -> None:
        """Lets the next tensors follow so many runs of so many words."""
        self._io, self._place = self._all_io, _FIRST_INPUT
        for count, words in counts:
            self._io = self.code.offset(self._io, self._times(count, words))

    def _step(
        self, ops: Sequence[Operation], arguments: Values, call: SSAValue, _: Values
    ) -> Values:
        inputs, outputs = self._function.props.inputs, self._function.props.outputs
        if arguments:
            self._move_io((call, _words(inputs)))
            self._take_inputs(self._function)
        yielded = self._ops(ops)
        if ops and isinstance(ops[-1], host.Yield):
            self._move_io((self._count, _words(inputs)), (call, _words(outputs)))
            self._give_results(self._function, yielded)
        return ()

    def _merge(self, op: host.Merged, number: int) -> None:
        zero, rows = self.size(0), op.props.rows

        def count(_: SSAValue, carried: Values) -> Values:
            return [self.checked("addi", carried[0], self.size(rows))]

        def gather(call: SSAValue, carried: Values) -> Values:
            for x, target, width in zip(op.operands, joined, op.props.reads):
                part = self.code.offset(target, self._times(carried[0], width))
                self.copy(self._buffer(x), part, self._times(self.size(rows), width))
            return count(call, carried)

        def scatter(call: SSAValue, carried: Values) -> Values:
            for x, source, width in zip(op.results, results, op.props.writes):
                self._buffers[x] = self.allocate(size := self._times(self.size(rows), width))
                part = self.code.offset(source, self._times(carried[0], width))
                self.copy(part, self._buffers[x], size)
            return count(call, carried)

        (total,) = self._each_call([op], number, count, [zero])
        joined = [self.allocate(self._times(total, width)) for width in op.props.reads]
        self._each_call([op], number, gather, [zero])
        self.code.store(self.size(-1), self._progress, zero)
        results = self._merged(op, total, joined)
        for buffer in joined:
            self.free(buffer)
        self._each_call([op], number, scatter, [zero])
        for buffer in results:
            self.free(buffer)
