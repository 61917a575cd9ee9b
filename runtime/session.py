"""Calls of one executable that hand state from each to the next. An `Engine` keeps the state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError
from .signature import as_input, by_position, on_host
from .state import StateLayout

if TYPE_CHECKING:
    from .executable import Executable

Array = np.ndarray[Any, Any]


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
        """A pickle may have the `layout` of code that has since been compiled again."""
        layout = executable._image.state or layout
        self._executable, self._layout, self._engine = executable, layout, executable._engine
        taken, given = ({x.input for x in layout.states}, {x.output for x in layout.states})
        self.inputs = [x for x in layout.inputs if x.name not in taken]
        self.outputs = [x for x in layout.outputs if x.name not in given]
        self._handle = self._engine.open(*self._listed(state))
        if shortest is not None:
            self._engine.shortest(self._handle, shortest)

    def _listed(self, state: Mapping[str, Any]) -> list[Array | None]:
        """With `None` for what `state` lacks."""
        layout = self._layout
        names, specs = [x.input for x in layout.states], {x.name: x for x in layout.inputs}
        if not isinstance(state, Mapping):
            raise InputError(f"expected a dict of arrays for {', '.join(names)}")
        for name in state.keys() - set(names):
            raise InputError(f'"{name}" is no state; the states are {", ".join(names)}')
        return [as_input(specs[x], on_host(state[x])) if x in state else None for x in names]

    def __call__(self, /, *args: Any, **named: Any) -> tuple[Any, ...]:
        engine, key = self._engine, self._executable._next_key()
        if not named and (outputs := engine.step(self._handle, key, *args)) is not None:
            return outputs
        inputs = map(engine.convert, self.inputs, by_position(self.inputs, args, named))
        outputs = engine.step(self._handle, key, *inputs)
        assert outputs is not None
        return outputs

    @property
    def state(self) -> dict[str, Array]:
        """A copy of each state, by the name of its input."""
        names = (x.input for x in self._layout.states)
        return dict(zip(names, self._engine.read(self._handle)))

    def reset(self, state: Mapping[str, Any] | None = None) -> None:
        """Goes back to the state that the session began with, or else to `state`."""
        self._engine.reset(self._handle, *(() if state is None else self._listed(state)))

    def truncate(self, length: int) -> None:
        """Goes back to when the states that grow had `length` rows.

        That is an error if a call since then has changed a state other than by appending to it.
        """
        if not isinstance(length, int | np.integer) or abs(int(length)) >> 63:
            raise InputError(f"the length must be a number of rows, not {length!r}")
        self._engine.truncate(self._handle, int(length))

    def copy(self) -> Session:
        """A session that goes on alone from the same state, which is copied on write."""
        other = object.__new__(Session)
        vars(other).update(vars(self), _handle=self._engine.copy(self._handle))
        return other

    def __copy__(self) -> Session:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Session:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        other = self.copy()
        now = other.state, self._engine.shortest(other._handle)
        other.reset()
        return Session, (self._executable, self._layout, *now), {"_initial": other.state}

    def __setstate__(self, fields: Mapping[str, Any]) -> None:
        """Gives an unpickled session the state that it began with."""
        state, shortest = self.state, self._engine.shortest(self._handle)
        self._handle = self._engine.open(*self._listed(fields["_initial"]))
        self.reset(state)
        self._engine.shortest(self._handle, shortest)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<Session ({inputs}) -> ({outputs})>"
