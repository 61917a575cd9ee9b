"""Puts the calls of `map` and `submit` into the form that an `Engine` takes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import Error, InputError
from .client import Array, Handle, Outputs
from .session import Session
from .signature import by_position

if TYPE_CHECKING:
    from .executable import Executable


class Call(NamedTuple):
    """A plain call has no `session`."""

    session: Handle
    inputs: list[Any]
    key: Array | None


def call_of(
    executable: Executable, args: Sequence[Any], named: Mapping[str, Any], session: Any = None
) -> Call:
    if session is not None and not isinstance(session, Session):
        raise InputError(f"expected a session, not a {type(session).__name__}")
    if session is not None and session._executable is not executable:
        raise InputError("the session belongs to another executable")
    specs = (session or executable).inputs
    try:
        given = by_position(specs, args, named)
    except InputError as error:
        if session is None and executable._image.state:
            help_ = "help: the executable's session() keeps the state between calls"
            error.args = (f"{error}\n  {help_}",)
        raise
    inputs = list(map(executable._engine.convert, specs, given))
    return Call(session and session._handle, inputs, executable._next_key())


def run_calls(executable: Executable, calls: Sequence[Call], is_partial: bool) -> Sequence[Outputs]:
    keys = [x.key for x in calls if x.key is not None]
    sessions, inputs = tuple(x.session for x in calls), (y for x in calls for y in x.inputs)
    return executable._engine.map(sessions, np.stack(keys) if keys else None, is_partial, *inputs)


def _listed(values: Any, name: str) -> list[Any]:
    if not isinstance(values, Iterable) or isinstance(values, Mapping | str):
        raise InputError(f"{name} must be a list, not a {type(values).__name__}")
    return list(values)


def _mapped_call(executable: Executable, given: Any, session: Any) -> Call:
    if isinstance(given, Mapping):
        return call_of(executable, (), given, session)
    if not isinstance(given, tuple | list):
        raise InputError(
            f"expected a tuple or a dict of inputs, not a {type(given).__name__}\n"
            "  help: a call with one input is (x,)"
        )
    return call_of(executable, given, {}, session)


def map_calls(executable: Executable, calls: Any, sessions: Any) -> list[Outputs]:
    calls, engine = _listed(calls, "calls"), executable._engine
    is_lone = sessions is None and len(calls) == 1 and type(calls[0]) is tuple
    if is_lone and (outputs := engine.map((None,), None, False, *calls[0])):
        return list(outputs)
    sessions = [None] * len(calls) if sessions is None else _listed(sessions, "sessions")
    if len(sessions) != len(calls):
        raise InputError(f"expected a session for each of {len(calls)} calls, not {len(sessions)}")
    found: list[Call] = []
    for given, session in zip(calls, sessions):
        try:
            found.append(_mapped_call(executable, given, session))
        except Error as error:  # An earlier call may fail too, which copies of the sessions show.
            trials = [x._replace(session=x.session and engine.copy(x.session)) for x in found]
            run_calls(executable, trials, is_partial=False)
            error.args = (f"call {len(found)}: {error}",)
            raise
    return list(run_calls(executable, found, is_partial=False))
