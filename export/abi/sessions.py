"""The functions of the C interface that open, read and change a session."""

from typing import cast

from . import models, rows, states, system, tensors
from .language import NULL, Array, Int32, local, native, place_of, size_of
from .messages import fail, is_null, say
from .records import INPUT_ERROR, INTERFACE, NO_MEMORY, DLTensor, Managed, Model, Session
from .rows import Rows
from .tensors import at


def try_lock(session: Session) -> bool:
    return not system.atomic_swap(place_of(session.lock), 1)


def _lock(session: Session) -> None:
    while not try_lock(session):
        system.yield_thread()


def unlock(session: Session) -> None:
    system.atomic_swap(place_of(session.lock), 0)


@native("api.session_close")
def close(session: Session) -> None:
    if session:
        states.delete_io(session.io)
        states.delete_values(session.first)
        models.drop(session.model)
        system.free(session)


def _hold(session: Session, values: Array[Managed]) -> int:
    if not (io := states.loaded(values)):
        return NO_MEMORY
    _lock(session)
    states.delete_io(session.io)
    session.io = io
    session.shortest = states.first_shortest(io)
    unlock(session)
    return 0


@native("api.session_open")
def start(model: Model, given: Array[DLTensor], result: Array[Session]) -> Int32:
    if not result:
        return is_null("session")
    result[0] = NULL
    if not model:
        return is_null("model")
    if not len(INTERFACE.states):
        return fail(INPUT_ERROR, "this executable has no state\n  help: compile it with state=")
    if not (session := cast(Session, tensors.zeros(size_of(Session)))):
        return NO_MEMORY
    system.atomic_add(place_of(model.users), 1)
    session.model = model
    session.first = states.new_values()
    status = states.complete(model, given, session.first) if session.first else NO_MEMORY
    if status := status or _hold(session, session.first):
        close(session)
    else:
        result[0] = session
    return status


@native("api.session_reset")
def reset(session: Session, given: Array[DLTensor]) -> Int32:
    if not session:
        return is_null("session")
    if not given:
        return _hold(session, session.first)
    if not (values := states.new_values()):
        return NO_MEMORY
    status = states.complete(session.model, given, values) or _hold(session, values)
    states.delete_values(values)
    return status


@native("api.session_state")
def read(session: Session, values: Array[Managed]) -> Int32:
    if not session or not values:
        return is_null("state" if session else "session")
    _lock(session)
    status = states.read_all(session.io, values)
    unlock(session)
    return status


@native("api.session_copy")
def copy(session: Session, result: Array[Session]) -> Int32:
    if not result:
        return is_null("copy")
    result[0] = NULL
    if not session:
        return is_null("session")
    if not (values := states.new_values()):
        return NO_MEMORY
    _lock(session)
    status = states.read_all(session.io, values)
    shortest = session.shortest
    unlock(session)
    status = status or start(session.model, cast(Array[DLTensor], session.first), result)
    if status := status or _hold(result[0], values):
        close(result[0])
        result[0] = NULL
    else:
        result[0].shortest = shortest
    states.delete_values(values)
    return status


def _has_short_states(io: Array[int]) -> bool:
    for state in INTERFACE.states:
        if state.axis >= 0 and rows.length_of(state, io) < states.longest(io):
            return True
    return False


def _inexact(io: Array[int], length: int) -> int:
    fail(INPUT_ERROR, f"the session cannot be cut back to {length} rows: what ")
    separator = ""
    for state in INTERFACE.states:
        is_short = state.axis >= 0 and rows.length_of(state, io) < states.longest(io)
        if is_short if _has_short_states(io) else not state.is_kept:
            say(f'{separator}"{state.input.name}"')
            separator = ", "
    say(" held then is gone\n")
    say("  help: keep a copy() of the session from that point, or reset() it to a state")
    return INPUT_ERROR


def _truncate(session: Session, length: int) -> int:
    io = session.io
    most = states.longest(io)
    if most < 0:
        return fail(INPUT_ERROR, "no state of this session grows, so none can be cut back")
    if not 0 <= length <= most:
        return fail(INPUT_ERROR, f"the length must be from 0 to {most}, not {length}")
    if length == most:
        return 0
    if length < session.shortest or _has_short_states(io):
        return _inexact(io, length)
    for state in INTERFACE.states:
        if state.length:
            at(io, state.length).dims[0] = length
        elif state.axis >= 0:
            tensor = at(io, state.buffer)
            kept = rows.view(local(Rows), state, tensor, 0, length)
            rows.copy(rows.packed(local(Rows), kept, tensor.data), kept)
            tensor.dims[state.axis] = length
    return 0


@native("api.session_truncate")
def truncate(session: Session, length: int) -> Int32:
    if not session:
        return is_null("session")
    _lock(session)
    status = _truncate(session, length)
    unlock(session)
    return status
