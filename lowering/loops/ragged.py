"""Turns a `host.func` into the function that runs many calls as one.

This is loop fission: the loop over calls is cut at each `host.merged`. The buffers and sizes that
a call carries from one loop to a later one are spilled to its record in a table. A record
starts with a frame, so that calls can run on different threads and fail on their own.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import host, native
from ...dialects.literals import op_symbols
from ...dialects.loop_types import INDEX, WORDS
from ...runtime import frame
from .host import HostCode
from .scopes import Values

WORD_BYTES = 8
_FIRST_INPUT = 2
"""The place in `io` after the address and the length of the vector that `frame.py` describes."""
_FIRST_ROW = frame.WORDS
"""The place in a record of where the call's rows start in the next merged region."""

_Key = SSAValue | str
"""A buffer, or the name of a size."""
_Iteration = Callable[[SSAValue, Values], Values]
"""Writes the work for one call, from its index and the carried values to the next ones."""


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
        self._record_words = _FIRST_ROW + 1 + sum(step > 0 for step in self._last_step.values())
        self.poll()
        table = self.allocate(self._times(self._count, self._record_words * WORD_BYTES))
        self._records = self.code.convert(
            "inttoptr", self.code.convert("ptrtoint", table, INDEX), WORDS
        )
        self._in_turn(self._start_frame)
        for number, step in enumerate(steps):
            if step and isinstance(merged := step[0], host.Merged):
                self._merge(merged, number)
            elif step or not number:
                self._run(step, number, () if number else arguments)
        self.free(table)
        return self.code.function(frame.RAGGED_ENTRY)

    def _times(self, count: SSAValue, factor: int) -> SSAValue:
        return self.checked("muli", count, self.size(factor))

    def _record(self, call: SSAValue) -> SSAValue:
        return self.code.offset(
            self._records, self.code.op("muli", call, self.size(self._record_words))
        )

    def _start_frame(self, call: SSAValue, _: Values) -> Values:
        threads = self.code.load(self.frame, self.size(frame.THREADS))
        for word in range(frame.WORDS):
            value = threads if word == frame.THREADS else self.size(0)
            self.code.store(value, self._record(call), self.size(word))
        return ()

    def _in_turn(self, body: _Iteration, first: Values = ()) -> list[SSAValue]:
        bounds = [self.size(0), self._count, self.size(1)]
        return self.scopes.loop(bounds, first, body, closed=True)

    def _in_parallel(self, body: _Iteration) -> None:
        """Threads take calls as they become free, and help with the kernels of the last ones."""
        shared, block = self.frame, Block(arg_types=[INDEX] * 3)

        def iteration(call: SSAValue, _: Values) -> Values:
            self.frame = self._record(call)
            return body(call, ())

        self._polls = False
        with self.scopes.inside(block, closed=True):
            self.scopes.loop([*block.args[:2], self.size(1)], (), iteration, closed=True)
        self.frame, self._polls = shared, True
        self.code.structure(native.Parallel, [shared, self._count, self.size(1)], (), block)
        self._in_turn(self._join)
        self.poll()
        self.stop_if_failed()

    def _join(self, call: SSAValue, _: Values) -> Values:
        """The run takes over a call's buffers, and its failure if that is the first."""
        code, record = self.code, self._record(call)
        code.call("anyshape_adopt", self.frame, record)

        def take_failure() -> Values:
            for word in map(self.size, (frame.STATUS, frame.FIRST, frame.SECOND)):
                code.store(code.load(record, word), self.frame, word)
            code.store(call, self._progress, self.size(0))
            return ()

        so_far, own = (code.load(x, self.size(frame.STATUS)) for x in (self.frame, record))
        is_first = code.op("andi", code.compare("eq", so_far, self.size(0)), self._is_true(own))
        self.scopes.branch(is_first, take_failure, tuple)
        return ()

    def _for_call(self, ops: Sequence[Operation], number: int, body: _Iteration) -> _Iteration:
        """`body` with what `ops` need of its call. What it adds is spilled."""

        def iteration(call: SSAValue, carried: Values) -> Values:
            names, self._buffers, record = self.scopes.current.names, {}, self._record(call)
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

        return iteration

    def _spill(self, key: _Key, value: SSAValue, record: SSAValue) -> None:
        word = value if isinstance(key, str) else self.code.convert("ptrtoint", value, INDEX)
        self._slots[key] = _FIRST_ROW + 1 + len(self._slots)
        self.code.store(word, record, self.size(self._slots[key]))

    def _move_io(self, *counts: tuple[SSAValue, int]) -> None:
        """Lets the next tensors follow so many runs of so many words."""
        self._io, self._place = self._all_io, _FIRST_INPUT
        for count, words in counts:
            self._io = self.code.offset(self._io, self._times(count, words))

    def _run(self, ops: Sequence[Operation], number: int, arguments: Values) -> None:
        """A loop may never end, so it stays on the caller's thread, which sees Ctrl-C."""
        step = self._for_call(ops, number, partial(self._step, ops, arguments))
        if not any(isinstance(x, host.While) for op in ops for x in op.walk()):
            return self._in_parallel(step)

        def noted(call: SSAValue, _: Values) -> Values:
            self.code.store(call, self._progress, self.size(0))
            return step(call, ())

        self._in_turn(noted)
        self.code.store(self.size(-1), self._progress, self.size(0))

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
        rows = op.props.rows

        def count(call: SSAValue, carried: Values) -> Values:
            self.code.store(carried[0], self._record(call), self.size(_FIRST_ROW))
            return [self.checked("addi", carried[0], self.size(rows))]

        def part(whole: SSAValue, call: SSAValue, width: int) -> SSAValue:
            first = self.code.load(self._record(call), self.size(_FIRST_ROW))
            return self.code.offset(whole, self._times(first, width))

        def gather(call: SSAValue, _: Values) -> Values:
            for x, target, width in zip(op.operands, joined, op.props.reads):
                size = self._times(self.size(rows), width)
                self.copy(self._buffer(x), part(target, call, width), size)
            return ()

        def scatter(call: SSAValue, _: Values) -> Values:
            for x, source, width in zip(op.results, results, op.props.writes):
                self._buffers[x] = self.allocate(size := self._times(self.size(rows), width))
                self.copy(part(source, call, width), self._buffers[x], size)
            return ()

        (total,) = self._in_turn(self._for_call([op], number, count), [self.size(0)])
        joined = [self.allocate(self._times(total, width)) for width in op.props.reads]
        self._in_parallel(self._for_call([op], number, gather))
        results = self._merged(op, total, joined)
        for buffer in joined:
            self.free(buffer)
        self._in_parallel(self._for_call([op], number, scatter))
        for buffer in results:
            self.free(buffer)
