"""Calls of one executable that hand state from each to the next."""

from __future__ import annotations

import math
import mmap
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import ExecutionError, InputError, ShapeError
from .keys import without_key
from .signature import as_input, on_host, order_arguments
from .state import CAPACITY_MESSAGE, JOURNAL_COUNTS, Mode, State, StateLayout

if TYPE_CHECKING:
    from .executable import Executable

Array = np.ndarray[Any, Any]
MIN_CAPACITY = 16


def _first(x: Any, axis: int | None, count: int) -> Any:
    return x[*[slice(None)] * (axis or 0), :count]


def _length(count: int) -> Array:
    return np.empty((count, 0), bool)


class Session:
    """Call it with the inputs that are no state. It returns the outputs that are no state.

    It owns its state, so other sessions of the executable may run on other threads meanwhile.
    A call that fails leaves the state as it was.
    """

    def __init__(
        self, executable: Executable, layout: StateLayout, state: Mapping[str, Any]
    ) -> None:
        self._executable, self._layout, self._lock = executable, layout, threading.Lock()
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
        self._carried = [(self._slots[a], places[b]) for a, b in carried.items()]
        self._journaled = [x for x in layout.states if x.mode == Mode.OVERWRITTEN]
        self._arguments: list[Any] = []
        """What the compiled function is called with. The caller's own inputs are `None`."""
        self._initial = self._complete(state)
        self._load(self._initial)

    def _complete(self, state: Mapping[str, Any]) -> dict[str, Array]:
        """A copy of `state`. What it lacks is the model's own first value, or else zeros."""
        names = [x.input for x in self._layout.states]
        if not isinstance(state, Mapping):
            raise InputError(f"expected a dict of arrays for {', '.join(names)}")
        for name in state.keys() - set(names):
            raise InputError(f'"{name}" is no state; the states are {", ".join(names)}')
        return {
            x.input: np.array(as_input(self._specs[x.input], on_host(state[x.input])))
            if x.input in state
            else self._default(x)
            for x in self._layout.states
        }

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

    def _load(self, state: Mapping[str, Array]) -> None:
        arguments: dict[str, Any] = {}
        firsts: dict[str, str] = {}
        for x in self._layout.states:
            array = state[x.input]
            arguments[x.input] = np.array(array, self._compiled[x.input].dtype)
            if x.group and x.axis is not None:
                length = arguments.setdefault(x.group, _length(array.shape[x.axis]))
                if len(length) != array.shape[x.axis]:
                    other = firsts[x.group]
                    raise ShapeError(
                        f'the states "{other}" and "{x.input}" must have one length, '
                        f"not {len(length)} and {array.shape[x.axis]}"
                    )
                firsts.setdefault(x.group, x.input)
        for x in self._journaled:
            arguments |= {name: np.empty(0, self._compiled[name].dtype) for name in x.journal}
            arguments[JOURNAL_COUNTS] = np.zeros(len(self._journaled), np.int64)
        self._arguments = [arguments.get(name) for name in self._compiled]

    def __call__(self, /, *args: Any, **named: Any) -> tuple[Any, ...]:
        if len(args) == 1 and type(args[0]) is dict and not named:
            args, named = (), args[0]
        if named or len(args) != len(self.inputs):
            args = tuple(order_arguments(self.inputs, args, named))
        with self._lock:
            while (results := self._attempt(args)) is None:
                pass
            for slot, place in self._carried:
                self._arguments[slot] = results[place]
        return tuple([results[place] for place in self._output_places])

    def _attempt(self, args: Sequence[Any]) -> tuple[Any, ...] | None:
        """The results of the compiled function, or `None` once it has been given more room."""
        arguments = self._arguments.copy()
        for slot, x in zip(self._input_slots, args):
            arguments[slot] = x
        if self._journaled:
            arguments[self._slots[JOURNAL_COUNTS]][:] = 0
        try:
            return self._executable._call(arguments)
        except BaseException as error:
            self._undo()
            if not isinstance(error, ShapeError) or not self._make_room(error):
                raise
        return None

    def _get(self, name: str) -> Any:
        return self._arguments[self._slots[name]]

    def _undo(self) -> None:
        for n, x in enumerate(self._journaled):
            count = self._get(JOURNAL_COUNTS)[n]
            positions, values = (self._get(name)[:count] for name in x.journal)
            self._get(x.input).reshape(-1)[positions] = values

    def _make_room(self, error: ShapeError) -> bool:
        """Doubles the capacity that `error` is about, if it is about one."""
        for x in self._layout.states:
            name = x.group or x.journal[0]
            if str(error).startswith(CAPACITY_MESSAGE.format(name)):
                needed = max(error.sizes[1], MIN_CAPACITY)
                try:
                    self._grow(x, needed)
                except (MemoryError, OSError, OverflowError, ValueError):
                    raise ExecutionError(
                        f'out of memory: "{x.input}" cannot grow to {needed:,}'
                    ) from None
                return True
        return False

    def _grow(self, state: State, needed: int) -> None:
        if not state.group:
            grown = {x: np.empty(needed, self._get(x).dtype) for x in state.journal}
        else:
            members = [x for x in self._layout.states if x.group == state.group]
            capacity = max(needed, 2 * self._get(state.input).shape[state.axis])
            grown = {x.input: self._empty(x, capacity) for x in members}
            for x in members:
                rows = self._visible(x)
                _first(grown[x.input], x.axis, rows.shape[x.axis])[...] = rows
                self._arguments[self._slots[x.input]] = grown[x.input]
        for name, array in grown.items():
            self._arguments[self._slots[name]] = array

    def _empty(self, state: State, capacity: int) -> Array:
        """In a mapping of its own, so that spare rows take no memory, and old buffers keep none."""
        old = self._get(state.input)
        shape = [capacity if n == state.axis else size for n, size in enumerate(old.shape)]
        memory = mmap.mmap(-1, max(math.prod(shape) * old.itemsize, 1), access=mmap.ACCESS_COPY)
        return np.ndarray(shape, old.dtype, memory)

    def _visible(self, state: State) -> Any:
        array = self._get(state.input)
        return _first(array, state.axis, len(self._get(state.group))) if state.group else array

    @property
    def state(self) -> dict[str, Array]:
        """A copy of each state, by the name of its input."""
        with self._lock:
            return {
                x.input: np.array(on_host(self._visible(x)), self._specs[x.input].dtype, order="C")
                for x in self._layout.states
            }

    def reset(self, state: Mapping[str, Any] | None = None) -> None:
        """Goes back to the state that the session began with, or else to `state`."""
        with self._lock:
            self._load(self._initial if state is None else self._complete(state))

    def truncate(self, length: int) -> None:
        """Cuts each state that grows back to its first `length` rows. The others stay."""
        growing = [x for x in self._layout.states if x.axis is not None]
        if not growing:
            raise InputError("no state of this session grows, so none can be cut back")
        with self._lock:
            most = min(self._visible(x).shape[x.axis] for x in growing)
            if not isinstance(length, int | np.integer) or not 0 <= length <= most:
                raise InputError(f"the length must be from 0 to {most}, not {length!r}")
            for x in growing:
                cut = _length(length) if x.group else _first(self._get(x.input), x.axis, length)
                self._arguments[self._slots[x.group or x.input]] = cut

    def copy(self) -> Session:
        """A session that goes on from the same state, on its own."""
        other = Session(self._executable, self._layout, self.state)
        other._initial = self._initial
        return other

    def __copy__(self) -> Session:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return Session, (self._executable, self._layout, self.state), {"_initial": self._initial}

    def __deepcopy__(self, memo: Any) -> Session:
        return self.copy()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<Session ({inputs}) -> ({outputs})>"


def call_with_state(
    executable: Executable, layout: StateLayout, args: Sequence[Any], named: Mapping[str, Any]
) -> tuple[Any, ...]:
    """A plain call, with all of the model's inputs and outputs."""
    try:
        given = dict(
            zip((x.name for x in layout.inputs), order_arguments(layout.inputs, args, named))
        )
    except InputError as error:
        raise InputError(
            f"{error}\n  help: the executable's session() keeps the state between calls"
        ) from None
    session = Session(executable, layout, {x.input: given.pop(x.input) for x in layout.states})
    results = dict(zip((x.name for x in session.outputs), session(**given)))
    state = session.state
    results |= {x.output: state[x.input] for x in layout.states}
    return tuple(results[x.name] for x in layout.outputs)
