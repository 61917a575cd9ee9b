"""Runs many calls of one executable with the meaning of a loop, and as one where it is ragged."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import methodcaller
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ..errors import Error, InputError
from .ragged import CallFailed
from .session import Session, commit, session_for_call, with_state
from .signature import as_input, order_arguments

if TYPE_CHECKING:
    from .executable import Executable

T = TypeVar("T")


class Call:
    """One call, which steps `session` if there is one. It ends with `outputs` or an `error`.

    It may be tried many times, and changes its session only through `commit`.
    """

    def __init__(
        self,
        executable: Executable,
        args: Sequence[Any],
        named: Mapping[str, Any],
        session: Session | None,
    ) -> None:
        if len(args) == 1 and type(args[0]) is dict and not named:
            args, named = (), args[0]
        if session is not None and not isinstance(session, Session):
            raise InputError(f"expected a session, not a {type(session).__name__}")
        if session is not None and session._executable is not executable:
            raise InputError("the session belongs to another executable")
        self.session = self._holder = session
        """`_holder` has the state. A plain call of an executable with state gets its own."""
        if session is None and (layout := executable._image.state):
            self._holder, named = session_for_call(executable, layout, args, named)
            args = ()
        specs = self._holder.inputs if self._holder else executable.inputs
        self._inputs = order_arguments(specs, args, named)
        self._key = executable._next_key()
        if executable._image.target == "cpu":
            self._inputs = list(map(as_input, specs, self._inputs))
        self._executable = executable
        self.outputs: tuple[Any, ...] = ()
        self.error: Error | None = None
        self.snapshot: Any = None
        """What `session` holds after the call."""

    def copy_inputs(self) -> None:
        """Lets the caller change its arrays before the call runs."""
        self._inputs = [x.copy() if isinstance(x, np.ndarray) else x for x in self._inputs]

    def rows(self) -> int:
        """About how many rows the call adds to each merged product."""
        if not (ragged := self._executable._ragged):
            return 0
        arguments = self._holder._filled(self._inputs) if self._holder else self._inputs
        return ragged.rows(self._executable._with_key(arguments, self._key))

    def arguments(self) -> list[Any]:
        """Those of the compiled function, for the next try."""
        arguments = self._holder._arguments(self._inputs) if self._holder else self._inputs
        return self._executable._with_key(arguments, self._key)

    def recovers(self, error: Error) -> bool:
        """Whether to try again after `error`, which otherwise ends the call."""
        try:
            if self._holder and self._holder._recovers(error):
                return True
        except Error as other:
            error = other
        self.error = error
        return False

    def finish(self, results: tuple[Any, ...]) -> None:
        if self._holder is None:
            self.outputs = results
            return
        self.outputs = self._holder._outputs(results)
        self.snapshot = self._holder._advanced(results)
        if self.session is None:
            commit([self._holder], [self.snapshot])
            self.outputs = with_state(self._holder, self.outputs)


def _try(executable: Executable, calls: Sequence[Call]) -> list[tuple[Any, ...]]:
    """The results of the compiled function for the first of `calls`, or for all."""
    arguments: list[list[Any]] = []
    try:
        for call in calls:
            arguments.append(call.arguments())
    except Error as error:
        raise CallFailed(len(arguments), error) from None
    if executable._ragged and len(calls) > 1 and (found := executable._ragged.run(arguments)):
        return found
    try:
        return [executable._enter(arguments[0])]
    except Error as error:
        raise CallFailed(0, error) from None


def run_together(executable: Executable, calls: Sequence[Call], stop_at_error: bool) -> None:
    """Ends each of `calls`, or with `stop_at_error` those up to the first that fails."""
    pending = list(calls)
    while pending:
        try:
            results = _try(executable, pending)
        except CallFailed as failed:
            if not pending[failed.index].recovers(failed.error):
                del pending[failed.index : None if stop_at_error else failed.index + 1]
            continue
        for call, found in zip(pending, results):
            call.finish(found)
        del pending[: len(results)]


class Chunk:
    """Calls that are few and short enough to run as one."""

    def __init__(self, executable: Executable) -> None:
        self._ragged, self._rows = executable._ragged, 0
        self.calls: list[Call] = []

    def add(self, call: Call) -> bool:
        """Takes `call` if there is room for it, as there always is for a first one."""
        rows = self._rows + call.rows()
        if self.calls and not (self._ragged and self._ragged.holds(len(self.calls) + 1, rows)):
            return False
        self.calls.append(call)
        self._rows = rows
        return True


def holding(sessions: Iterable[Any], action: Callable[[], T]) -> T:
    """Runs `action` with the sessions locked, in an order that all threads share.

    The locks are taken and released without bytecode between them, so Ctrl-C leaves none held.
    """
    locks = [x._lock() for x in sorted(sessions, key=id) if isinstance(x, Session)]
    held: list[Any] = []
    releases = map(methodcaller("release"), held)
    try:
        held.extend(filter(methodcaller("acquire"), locks))
        return action()
    finally:
        list(releases)


def commit_calls(calls: Iterable[Call]) -> None:
    stepped = {x.session: x.snapshot for x in calls if x.session and not x.error}
    commit(list(stepped), list(stepped.values()))


def _naming_call(index: int, error: Error) -> Error:
    error.args = (f"call {index}: {error}",)
    return error


def _listed(values: Any, name: str) -> list[Any]:
    if not isinstance(values, Iterable) or isinstance(values, Mapping | str):
        raise InputError(f"{name} must be a list, not a {type(values).__name__}")
    return list(values)


def _checked_sessions(sessions: Any, count: int) -> list[Any]:
    if len(sessions := _listed(sessions, "sessions")) != count:
        raise InputError(f"expected a session for each of {count} calls, not {len(sessions)}")
    first: dict[int, int] = {}
    for index, session in enumerate(sessions):
        if session is not None and (other := first.setdefault(id(session), index)) != index:
            raise InputError(f"calls {other} and {index} have the same session")
    return sessions


def _call_of(executable: Executable, given: Any, session: Any) -> Call:
    if isinstance(given, Mapping):
        return Call(executable, (), given, session)
    if not isinstance(given, tuple | list):
        raise InputError(
            f"expected a tuple or a dict of inputs, not a {type(given).__name__}\n"
            "  help: a call with one input is (x,)"
        )
    return Call(executable, given, {}, session)


def _chunks(executable: Executable, calls: Iterable[tuple[Any, Any]]) -> Iterator[list[Call]]:
    """The calls before a malformed one are given first, since one of them may fail too."""
    chunk = Chunk(executable)
    for index, (given, session) in enumerate(calls):
        try:
            call = _call_of(executable, given, session)
        except Error as error:
            yield chunk.calls
            raise _naming_call(index, error) from None
        if not chunk.add(call):
            yield chunk.calls
            (chunk := Chunk(executable)).add(call)
    yield chunk.calls


def map_calls(executable: Executable, calls: Any, sessions: Any) -> list[tuple[Any, ...]]:
    calls = _listed(calls, "calls")
    sessions = [] if sessions is None else _checked_sessions(sessions, len(calls))
    if len(calls) == 1 and not sessions and isinstance(calls[0], tuple):
        try:  # One call has nothing to share, and so skips the bookkeeping.
            return [executable(*calls[0])]
        except Error as error:
            raise _naming_call(0, error) from None

    def run() -> list[tuple[Any, ...]]:
        outputs: list[tuple[Any, ...]] = []
        stepping: list[Call] = []
        for chunk in _chunks(executable, itertools.zip_longest(calls, sessions)):
            run_together(executable, chunk, stop_at_error=True)
            for call in chunk:
                if call.error:
                    raise _naming_call(len(outputs), call.error)
                outputs.append(call.outputs)
            stepping += [x for x in chunk if x.session]
        commit_calls(stepping)
        return outputs

    return holding(sessions, run)
