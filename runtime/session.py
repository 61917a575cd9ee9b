"""Calls of one executable that hand state from each to the next."""

from __future__ import annotations

import itertools
import math
import mmap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import Error, ExecutionError, InputError, ShapeError
from .forking import ProcessLock
from .keys import without_key
from .signature import TensorSpec, as_input, on_host, order_arguments
from .state import CAPACITY_MESSAGE, JOURNAL_COUNTS, Mode, State, StateLayout

if TYPE_CHECKING:
    from .executable import Executable

Array = np.ndarray[Any, Any]
MIN_CAPACITY = 16


def _rows(x: Any, axis: int | None, start: int, count: int) -> Any:
    return x[*[slice(None)] * (axis or 0), start : start + count]


def _length(count: int) -> Array:
    return np.empty((count, 0), bool)


def _begins_with(new: Any, old: Any, axis: int | None) -> bool:
    """Compares bits. Tensors on a device are not fetched for this, and count as different."""
    if not isinstance(new, np.ndarray) or not isinstance(old, np.ndarray):
        return False
    start, bits = new if axis is None else _rows(new, axis, 0, old.shape[axis]), f"u{old.itemsize}"
    return np.array_equal(start.view(bits), old.view(bits))


def _check_shapes(specs: Mapping[str, TensorSpec], state: Mapping[str, Array]) -> None:
    """Fixed sizes must be the model's, and sizes with one name must be equal."""
    named: dict[str, tuple[str, int]] = {}
    for name, array in state.items():
        for axis, (dim, size) in enumerate(zip(specs[name].shape, array.shape)):
            origin = f'axis {axis} of the state "{name}"'
            if isinstance(dim, int) and size != dim:
                raise ShapeError(f"{origin} is {size}, not {dim}")
            if isinstance(dim, str) and (first := named.setdefault(dim, (origin, size)))[1] != size:
                raise ShapeError(f"{origin} is {size}, but must equal {first[0]}, {first[1]}")


class _Snapshot(NamedTuple):
    """All that a session holds. Each change replaces it in one assignment, and so is atomic.

    A call writes only to spare rows, and to elements whose old values a journal or `backups` has.
    """

    arguments: list[Any]
    """What the compiled function is called with. The caller's own inputs are `None`."""
    shortest: int
    """The least length at which all states were as they are now, but for the later rows."""
    backups: Sequence[tuple[Array, Array]] = ()
    """Rows that an unfinished call may have replaced, and what they held."""
    is_shared: bool = False
    """Whether a call would write to memory that a copy reads, and so must first copy it."""
    is_lent: bool = False
    """Whether a copy reads the present rows. Appending leaves those alone, until a cut."""


class Session:
    """Call it with the inputs that are no state. It returns the outputs that are no state.

    It owns its state, so other sessions of the executable may run on other threads meanwhile.
    A call, a reset or a cut happens whole or not at all, also under Ctrl-C and `fork`.
    """

    def __init__(
        self,
        executable: Executable,
        layout: StateLayout,
        state: Mapping[str, Any],
        shortest: int | None = None,
    ) -> None:
        self._executable, self._layout, self._lock = executable, layout, ProcessLock()
        self._specs = {x.name: x for x in layout.inputs}
        self._compiled = {x.name: x for x in without_key(executable._image.inputs)}
        self._slots = {name: n for n, name in enumerate(self._compiled)}
        taken, given = ({x.input for x in layout.states}, {x.output for x in layout.states})
        self.inputs = [x for x in layout.inputs if x.name not in taken]
        self.outputs = [x for x in layout.outputs if x.name not in given]
        places = {x.name: n for n, x in enumerate(executable._image.outputs)}
        self._input_slots = [self._slots[x.name] for x in self.inputs]
        self._output_places = [places[x.name] for x in self.outputs]
        carried = {x.input: x.output for x in layout.states if x.mode == Mode.CARRIED}
        carried |= {x.group: x.group for x in layout.states if x.group}
        carried |= {x.offset: x.offset for x in layout.states if x.slides}
        self._sliding = list({x.group: x for x in layout.states if x.slides}.values())
        self._rewriting = list({x.group: x for x in layout.states if x.rewrites}.values())
        self._carried = [(self._slots[a], places[b]) for a, b in carried.items()]
        self._journaled = [x for x in layout.states if x.mode == Mode.OVERWRITTEN]
        self._growing = [x for x in layout.states if x.axis is not None]
        self._unproved = [x for x in layout.states if x.mode == Mode.CARRIED and not x.is_kept]
        """The states that a call may change other than by appending, beside the journaled ones."""
        self._initial = self._complete(state)
        self._now = self._loaded(self._initial, shortest)

    def _complete(self, state: Mapping[str, Any]) -> dict[str, Array]:
        """A copy of `state`. What it lacks is the model's own first value, or else zeros."""
        names = [x.input for x in self._layout.states]
        if not isinstance(state, Mapping):
            raise InputError(f"expected a dict of arrays for {', '.join(names)}")
        for name in state.keys() - set(names):
            raise InputError(f'"{name}" is no state; the states are {", ".join(names)}')
        found = {
            x.input: np.array(as_input(self._specs[x.input], on_host(state[x.input])))
            if x.input in state
            else self._default(x)
            for x in self._layout.states
        }
        _check_shapes(self._specs, found)
        return found

    def _default(self, state: State) -> Array:
        spec, image = self._specs[state.input], self._executable._image
        for weight, array in zip(image.weights, self._executable._weights):
            if weight.name == state.initial:
                return array
        shape = [
            0 if n == state.axis and isinstance(x, str) else x for n, x in enumerate(spec.shape)
        ]
        if not all(isinstance(x, int) for x in shape):
            raise InputError(f"the session needs a first value for {spec}")
        return np.zeros(shape, spec.dtype)

    def _loaded(self, state: Mapping[str, Array], shortest: int | None = None) -> _Snapshot:
        named: dict[str, Any] = {}
        for x in self._layout.states:
            named[x.input] = np.array(state[x.input], self._compiled[x.input].dtype)
            if x.group and x.axis is not None:
                named[x.group] = _length(state[x.input].shape[x.axis])
                named[x.offset] = named[x.backup] = _length(0)
        for x in self._journaled:
            named |= {name: np.empty(0, self._compiled[name].dtype) for name in x.journal}
            named[JOURNAL_COUNTS] = np.zeros(len(self._journaled), np.int64)
        arguments = [named.get(name) for name in self._compiled]
        if shortest is None:  # Nothing tells when a state without rows got its value.
            has_past = any(x.axis is None for x in (*self._unproved, *self._journaled))
            shortest = max(self._lengths(arguments), default=0) if has_past else 0
        return _Snapshot(arguments, shortest)

    def _lengths(self, arguments: Sequence[Any]) -> list[int]:
        return [
            arguments[self._slots[x.group or x.input]].shape[0 if x.group else x.axis]
            for x in self._growing
        ]

    def __call__(self, /, *args: Any, **named: Any) -> tuple[Any, ...]:
        if len(args) == 1 and type(args[0]) is dict and not named:
            args, named = (), args[0]
        if named or len(args) != len(self.inputs):
            args = tuple(order_arguments(self.inputs, args, named))
        with self._lock():
            results = self._results(args)
            outputs = self._outputs(results)
            self._now = self._advanced(results)
            self._shrink()
        return outputs

    def _results(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """Calls the compiled function, and again each time that it has been given more room."""
        executable, key = self._executable, self._executable._next_key()
        while True:
            try:
                return executable._enter(executable._with_key(self._arguments(args), key))
            except ShapeError as error:
                if not self._recovers(error):
                    raise

    def _filled(self, args: Sequence[Any]) -> list[Any]:
        arguments = self._now.arguments.copy()
        for slot, x in zip(self._input_slots, args):
            arguments[slot] = x
        return arguments

    def _arguments(self, args: Sequence[Any]) -> list[Any]:
        """Readies the state for a call, and gives the arguments of the compiled function."""
        self._roll_back()
        if self._now.is_shared:
            self._unshare()
        if any(len(self._get(x.backup)) for x in self._rewriting):
            self._back_up()
        return self._filled(args)

    def _recovers(self, error: Error) -> bool:
        """Whether the call that failed only lacked room, which it now has."""
        self._roll_back()
        return isinstance(error, ShapeError) and self._make_room(error)

    def _outputs(self, results: Sequence[Any]) -> tuple[Any, ...]:
        return tuple([results[place] for place in self._output_places])

    def _shrink(self) -> None:
        """A sliding window keeps only its window, and some room."""
        for x in self._sliding:
            if self._offset(x) > 2 * (length := len(self._get(x.group))) + MIN_CAPACITY:
                with suppress(MemoryError, OSError):
                    self._replace(self._moved(x, 2 * length))

    def _unshare(self) -> None:
        """Copy-on-write: gives the session its own memory for all that a call writes in place."""
        own: dict[str, Array] = {}
        try:
            for x in {x.group: x for x in self._layout.states if x.group}.values():
                own |= self._moved(x, 2 * len(self._get(x.group)))
            for x in self._journaled:
                own |= {name: self._get(name).copy() for name in (x.input, *x.journal)}
                own[JOURNAL_COUNTS] = np.zeros(len(self._journaled), np.int64)
        except (MemoryError, OSError):
            raise ExecutionError("out of memory for the state of a session's copy") from None
        self._replace(own, is_shared=False, is_lent=False)

    def _advanced(self, results: Sequence[Any]) -> _Snapshot:
        arguments, shortest = self._now.arguments.copy(), self._now.shortest
        for slot, place in self._carried:
            arguments[slot] = results[place]
        may_lose = self._journaled or self._unproved or self._sliding or self._now.backups
        if self._growing and may_lose and self._loses_past(arguments):
            shortest = max(self._lengths(arguments))
        if self._journaled:
            arguments[self._slots[JOURNAL_COUNTS]] = np.zeros(len(self._journaled), np.int64)
        return _Snapshot(arguments, shortest, is_lent=self._now.is_lent)

    def _loses_past(self, arguments: Sequence[Any]) -> bool:
        """Whether the call that gave `arguments` did more to the state than add rows."""
        if self._journaled and self._get(JOURNAL_COUNTS).any():
            return True
        if any(len(arguments[self._slots[x.offset]]) != self._offset(x) for x in self._sliding):
            return True
        return not all(_begins_with(*pair, None) for pair in self._now.backups) or not all(
            _begins_with(arguments[self._slots[x.input]], self._get(x.input), x.axis)
            for x in self._unproved
        )

    def _get(self, name: Any) -> Any:
        return self._now.arguments[self._slots[name]]

    def _replace(self, arrays: Mapping[str, Any], **flags: bool) -> None:
        old = zip(self._compiled, self._now.arguments)
        self._now = self._now._replace(arguments=[arrays.get(name, x) for name, x in old], **flags)

    def _offset(self, state: State) -> int:
        return len(self._get(state.offset)) if state.slides else 0

    def _back_up(self) -> None:
        backups = []
        for x in (x for x in self._layout.states if x.rewrites):
            length = len(self._get(x.group))
            count = min(len(self._get(x.backup)), length)
            rows = _rows(self._visible(x), x.axis, length - count, count)
            backups.append((rows, rows.copy()))
        self._now = self._now._replace(backups=backups)

    def _roll_back(self) -> None:
        """Undoes the writes of a call that did not finish. It may be cut short and repeated."""
        if self._now.backups:
            for rows, old in self._now.backups:
                rows[...] = old
            self._now = self._now._replace(backups=())
        for n, x in enumerate(self._journaled):
            if count := (counts := self._get(JOURNAL_COUNTS))[n]:
                positions, values = (self._get(name)[:count] for name in x.journal)
                self._get(x.input).reshape(-1)[positions] = values
                counts[n] = 0

    def _make_room(self, error: ShapeError) -> bool:
        """Doubles the capacity that `error` is about, if it is about one."""
        for x in self._layout.states:
            if x.rewrites and str(error).startswith(CAPACITY_MESSAGE.format(x.backup)):
                self._replace({x.backup: _length(error.sizes[1])})
                return True
            name = x.group or x.journal[0]
            if str(error).startswith(CAPACITY_MESSAGE.format(name)):
                needed = max(error.sizes[1], MIN_CAPACITY)
                try:
                    self._replace(self._grown(x, needed))
                except (MemoryError, OSError, OverflowError, ValueError):
                    raise ExecutionError(
                        f'out of memory: "{x.input}" cannot grow to {needed:,}'
                    ) from None
                return True
        return False

    def _grown(self, state: State, needed: int) -> dict[str, Array]:
        if not state.group:
            return {x: np.empty(needed, self._get(x).dtype) for x in state.journal}
        used = (
            len(self._get(state.group))
            if state.slides
            else self._get(state.input).shape[state.axis]
        )
        return self._moved(state, max(needed - self._offset(state), 2 * used))

    def _moved(self, state: State, capacity: int) -> dict[str, Array]:
        """New buffers for the group of `state`, with its rows at their start."""
        members = [x for x in self._layout.states if x.group == state.group]
        moved = {x.input: self._empty(x, max(capacity, MIN_CAPACITY)) for x in members}
        for x in members:
            rows = self._visible(x)
            _rows(moved[x.input], x.axis, 0, rows.shape[x.axis])[...] = rows
        return moved | {state.offset: _length(0)}

    def _empty(self, state: State, capacity: int) -> Array:
        """In a mapping of its own, so that spare rows take no memory, and old buffers keep none."""
        old = self._get(state.input)
        shape = [capacity if n == state.axis else size for n, size in enumerate(old.shape)]
        memory = mmap.mmap(-1, max(math.prod(shape) * old.itemsize, 1), access=mmap.ACCESS_COPY)
        return np.ndarray(shape, old.dtype, memory)

    def _visible(self, state: State) -> Any:
        array = self._get(state.input)
        if not state.group:
            return array
        return _rows(array, state.axis, self._offset(state), len(self._get(state.group)))

    def _saved(self) -> tuple[dict[str, Array], int]:
        """A copy of each state, and the least length that it can be cut back to."""
        with self._lock():
            self._roll_back()
            state = {
                x.input: np.array(on_host(self._visible(x)), self._specs[x.input].dtype, order="C")
                for x in self._layout.states
            }
            return state, self._now.shortest

    @property
    def state(self) -> dict[str, Array]:
        """A copy of each state, by the name of its input."""
        return self._saved()[0]

    def reset(self, state: Mapping[str, Any] | None = None) -> None:
        """Goes back to the state that the session began with, or else to `state`."""
        loaded = self._loaded(self._initial if state is None else self._complete(state))
        with self._lock():
            self._now = loaded

    def truncate(self, length: int) -> None:
        """Goes back to when the states that grow had `length` rows.

        That is an error if a call since then has changed a state other than by appending to it.
        """
        if not self._growing:
            raise InputError("no state of this session grows, so none can be cut back")
        with self._lock():
            self._roll_back()
            lengths = self._lengths(self._now.arguments)
            most = max(lengths)
            if not isinstance(length, int | np.integer) or not 0 <= length <= most:
                raise InputError(f"the length must be from 0 to {most}, not {length!r}")
            if length == most:
                return
            if length < self._now.shortest or min(lengths) < most:
                raise self._inexact(length, lengths)
            cut = {
                x.group or x.input: _length(length)
                if x.group
                else _rows(self._get(x.input), x.axis, 0, length)
                for x in self._growing
            }
            self._replace(cut, is_shared=self._now.is_shared or self._now.is_lent)

    def _inexact(self, length: int, lengths: Sequence[int]) -> InputError:
        short = [x for x, rows in zip(self._growing, lengths) if rows < max(lengths)]
        others = short or [x for x in self._layout.states if not x.is_kept]
        names = ", ".join(f'"{x.input}"' for x in others)
        return InputError(
            f"the session cannot be cut back to {length} rows: what {names} held then is gone\n"
            "  help: keep a copy() of the session from that point, or reset() it to a state"
        )

    def copy(self) -> Session:
        """A session that goes on alone from the same state, which is copied on write."""
        other = object.__new__(Session)
        with self._lock():
            self._roll_back()
            overwrites = bool(self._journaled or self._rewriting)
            self._replace({}, is_lent=True, is_shared=self._now.is_shared or overwrites)
            vars(other).update(vars(self))
        other._lock = ProcessLock()
        other._replace({}, is_shared=True)
        return other

    def __copy__(self) -> Session:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._executable, self._layout, *self._saved()
        return Session, arguments, {"_initial": self._initial}

    def __deepcopy__(self, memo: Any) -> Session:
        return self.copy()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<Session ({inputs}) -> ({outputs})>"


def commit(sessions: Sequence[Session], snapshots: Sequence[_Snapshot]) -> None:
    """Steps all of the sessions, or under Ctrl-C none: no bytecode runs between the assignments."""
    kept = [x._now for x in sessions]  # Freeing a buffer would let other threads run.
    list(map(setattr, sessions, itertools.repeat("_now"), snapshots))
    kept.clear()
    for session in sessions:
        session._shrink()


def session_for_call(
    executable: Executable, layout: StateLayout, args: Sequence[Any], named: Mapping[str, Any]
) -> tuple[Session, dict[str, Any]]:
    """For a plain call, which has all of the model's inputs: a session, and the other inputs."""
    try:
        given = dict(
            zip((x.name for x in layout.inputs), order_arguments(layout.inputs, args, named))
        )
    except InputError as error:
        raise InputError(
            f"{error}\n  help: the executable's session() keeps the state between calls"
        ) from None
    return Session(executable, layout, {x.input: given.pop(x.input) for x in layout.states}), given


def with_state(session: Session, outputs: Sequence[Any]) -> tuple[Any, ...]:
    """All of the model's outputs, from those of the session's last call."""
    results, state = dict(zip((x.name for x in session.outputs), outputs)), session.state
    results |= {x.output: state[x.input] for x in session._layout.states}
    return tuple(results[x.name] for x in session._layout.outputs)
