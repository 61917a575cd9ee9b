"""The `Engine` of a GPU. Each state is a tensor that a call's output takes the place of.

The native runtime checks and completes first values, and says why a cut is refused.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from ...errors import Error, InputError
from ..client import Array, NativeEngine, Outputs
from ..image import Image
from ..keys import KEY
from ..signature import TensorSpec, on_host
from ..state import State
from ..tables import model_signature
from .program import DeviceProgram


class _Names(NamedTuple):
    inputs: list[str]
    outputs: list[str]


class _Snapshot(NamedTuple):
    tensors: Sequence[Any]
    shortest: int


class _Session:
    def __init__(self, now: _Snapshot, first: _Snapshot) -> None:
        self.now, self.first, self.lock = now, first, threading.Lock()


def _first_rows(x: Any, axis: int | None, count: int) -> Any:
    return x if axis is None else x[*[slice(None)] * axis, :count]


def _keeps_past(state: State, new: Any, old: Any) -> bool:
    """Compares bits. Tensors on the device are not fetched for this, and count as different."""
    if state.is_kept or not isinstance(new, np.ndarray) or not isinstance(old, np.ndarray):
        return state.is_kept
    start = new if state.axis is None else _first_rows(new, state.axis, old.shape[state.axis])
    return start.shape == old.shape and start.tobytes() == old.tobytes()


class DeviceEngine:
    def __init__(self, image: Image, weights: Sequence[Array], native: NativeEngine) -> None:
        self._image, self._native = image, native
        self._program = DeviceProgram(image, weights, native)
        self._states = image.state.states if image.state else ()
        self._is_random = any(x.name == KEY.name for x in image.inputs)
        taken, given = {x.input for x in self._states}, {x.output for x in self._states}
        inputs, outputs = ([x.name for x in side] for side in model_signature(image))
        self._plain = _Names(inputs, outputs)
        self._stepping = _Names(
            [x for x in inputs if x not in taken], [x for x in outputs if x not in given]
        )

    def _names(self, session: _Session | None) -> _Names:
        return self._stepping if session else self._plain

    def convert(self, spec: TensorSpec, value: Any) -> Any:
        return value

    def _fits(self, sessions: Sequence[Any], keys: Array | None, inputs: Sequence[Any]) -> bool:
        count = sum(len(self._names(x).inputs) for x in sessions)
        has_keys = keys is not None or not self._is_random or not sessions
        return has_keys and len(inputs) == count and dict not in map(type, inputs)

    def run(self, *inputs: Any) -> Outputs | None:
        is_whole = len(inputs) == len(self._image.inputs) and dict not in map(type, inputs)
        if self._states or self._is_random or not is_whole:
            return self.step(None, None, *inputs)
        return self._program.run(*inputs)

    def _lengths(self, tensors: Sequence[Any]) -> list[int]:
        return [y.shape[x.axis] for x, y in zip(self._states, tensors) if x.axis is not None]

    def _call(
        self, session: _Session | None, key: Any, inputs: Sequence[Any]
    ) -> tuple[Outputs, Any]:
        """The outputs, and the session's next snapshot."""
        names, wanted = self._names(session)
        old, shortest = session.now if session else ((), 0)
        given = dict(zip([*names, *(x.input for x in self._states)], [*inputs, *old]))
        results = self._program.run(*(given.get(x.name, key) for x in self._image.inputs))
        found = dict(zip((x.name for x in self._image.outputs), results))
        new = [found[x.output] for x in self._states]
        if not all(map(_keeps_past, self._states, new, old)):
            shortest = max(self._lengths(new), default=0)
        outputs = tuple(found[x] for x in wanted) if self._states else results
        return outputs, _Snapshot(new, shortest)

    def step(self, session: _Session | None, keys: Array | None, /, *inputs: Any) -> Outputs | None:
        if not self._fits([session], keys, inputs):
            return None
        if session is None:
            return self._call(None, keys, inputs)[0]
        with session.lock:
            outputs, session.now = self._call(session, keys, inputs)
        return outputs

    def map(
        self, sessions: tuple[Any, ...], keys: Array | None, is_partial: bool, /, *inputs: Any
    ) -> Sequence[Outputs]:
        if not self._fits(sessions, keys, inputs):
            return ()
        first: dict[_Session, int] = {}
        for index, session in enumerate(sessions):
            if session and (other := first.setdefault(session, index)) != index:
                raise InputError(f"calls {other} and {index} have the same session")
        given, done = iter(inputs), []
        with ExitStack() as locks:
            for session in sorted(first, key=id):
                locks.enter_context(session.lock)
            for index, session in enumerate(sessions[: 1 if is_partial else None]):
                own = list(itertools.islice(given, len(self._names(session).inputs)))
                try:
                    done.append(self._call(session, None if keys is None else keys[index], own))
                except Error as error:
                    error.args = error.args if is_partial else (f"call {index}: {error}",)
                    raise
            for session, (_, snapshot) in zip(sessions, done):
                if session:
                    session.now = snapshot
        return [outputs for outputs, _ in done]

    def open(self, *states: Array | None) -> _Session:
        loaded = self._native.open(*states)
        first = _Snapshot(self._native.read(loaded), self._native.shortest(loaded))
        return _Session(first, first)

    def copy(self, session: _Session, /) -> _Session:
        return _Session(session.now, session.first)

    def reset(self, session: _Session, /, *states: Array | None) -> None:
        snapshot = self.open(*states).now if states else session.first
        with session.lock:
            session.now = snapshot

    def read(self, session: _Session, /) -> Sequence[Array]:
        return [np.array(on_host(x), order="C") for x in session.now.tensors]

    def truncate(self, session: _Session, length: int, /) -> None:
        with session.lock:
            tensors, shortest = session.now
            lengths = set(self._lengths(tensors))
            if len(lengths) == 1 and shortest <= length <= max(lengths):
                cut = [_first_rows(y, x.axis, length) for x, y in zip(self._states, tensors)]
                session.now = _Snapshot(cut, shortest)
                return
            self._native.shortest(loaded := self._native.open(*self.read(session)), shortest)
            self._native.truncate(loaded, length)

    def shortest(self, session: _Session, /, *new: int) -> int:
        if new:
            session.now = session.now._replace(shortest=new[0])
        return session.now.shortest
