"""Opens, reads and changes a session. Each function happens whole or not at all."""

from typing import cast

from . import capacity, host, messages, rows, snapshots, steps, system, tensors
from .language import NULL, Array, local, place_of, scratch, size_of
from .messages import fail, say
from .records import INPUT_ERROR, NO_MEMORY, DLTensor, Managed, Model, Session, Snapshot
from .rows import Rows
from .tensors import at


def try_lock(session: Session) -> bool:
    """A lock from before a fork is free, since its thread is gone. Its call is undone."""
    mark = system.fork_count() + 1
    if system.atomic_swap(place_of(session.lock), mark) == mark:
        return False
    if session.call:
        steps.roll_back(session.call)
    return True


def _lock(session: Session) -> int:
    while not try_lock(session):
        if not host.wait():
            return messages.cancelled()
    return 0


def unlock(session: Session) -> None:
    system.atomic_swap(place_of(session.lock), 0)


def close(session: Session) -> None:
    if session:
        snapshots.delete(session.now)
        snapshots.delete(session.first)
        system.free(session)


def holding(model: Model, now: Snapshot) -> Session:
    """It owns `now`, which may be null after a failure. Null, with a message, without memory."""
    session = cast(Session, tensors.zeros(size_of(Session)) if now else NULL)
    if not session:
        snapshots.delete(now)
        return NULL
    session.model = model
    session.now = now
    return session


def _with_first(session: Session, first: Snapshot, result: Array[Session]) -> int:
    if not session:
        return NO_MEMORY
    session.first = snapshots.clone(first)
    if not session.first:
        close(session)
        return NO_MEMORY
    result[0] = session
    return 0


def start(model: Model, given: Array[DLTensor], result: Array[Session]) -> int:
    if not len(model.interface.states):
        return fail(INPUT_ERROR, "this executable has no state\n  help: compile it with state=")
    made = cast(Array[Snapshot], scratch(1))
    if status := snapshots.create(model, given, made):
        return status
    return _with_first(holding(model, made[0]), made[0], result)


def copy(session: Session, result: Array[Session]) -> int:
    if status := _lock(session):
        return status
    other = holding(session.model, snapshots.clone(session.now))
    unlock(session)
    return _with_first(other, session.first, result)


def reset(session: Session, given: Array[DLTensor]) -> int:
    made = cast(Array[Snapshot], scratch(1))
    if not given:
        made[0] = snapshots.clone(session.first)
    elif status := snapshots.create(session.model, given, made):
        return status
    if status := _lock(session) if made[0] else NO_MEMORY:
        snapshots.delete(made[0])
        return status
    old = session.now
    session.now = made[0]
    unlock(session)
    snapshots.delete(old)
    return 0


def read(session: Session, values: Array[Managed]) -> int:
    """`values` starts as nulls, and is so again after a failure."""
    if status := _lock(session):
        return status
    for n, state in enumerate(session.model.interface.states):
        values[n] = snapshots.value_of(state, session.now.io)
        if not values[n]:
            tensors.delete_all(values, n)
            status = NO_MEMORY
            break
    unlock(session)
    return status


def _has_short_states(now: Snapshot) -> bool:
    most = snapshots.longest(now)
    for state in now.interface.states:
        if state.axis >= 0 and rows.length_of(state, now.io) < most:
            return True
    return False


def _inexact(now: Snapshot, length: int) -> int:
    fail(INPUT_ERROR, f"the session cannot be cut back to {length} rows: what ")
    separator = ""
    for state in now.interface.states:
        is_short = state.axis >= 0 and rows.length_of(state, now.io) < snapshots.longest(now)
        if is_short if _has_short_states(now) else not state.is_kept:
            say(f'{separator}"{state.input.name}"')
            separator = ", "
    say(" held then is gone\n")
    say("  help: keep a copy() of the session from that point, or reset() it to a state")
    return INPUT_ERROR


def _truncate(now: Snapshot, length: int) -> int:
    most = snapshots.longest(now)
    if most < 0:
        return fail(INPUT_ERROR, "no state of this session grows, so none can be cut back")
    if not 0 <= length <= most:
        return fail(INPUT_ERROR, f"the length must be from 0 to {most}, not {length}")
    if length == most:
        return 0
    if length < now.shortest or _has_short_states(now):
        return _inexact(now, length)
    for state in now.interface.states:
        if state.axis >= 0 and not state.length and not capacity.own(now, state.buffer):
            return NO_MEMORY
    now.may_append = False
    for state in now.interface.states:
        if state.length:
            at(now.io, state.length).dims[0] = length
        elif state.axis >= 0:
            tensor = at(now.io, state.buffer)
            kept = rows.view(local(Rows), state, tensor, 0, length)
            rows.copy(rows.packed(local(Rows), kept, tensor.data), kept)
            tensor.dims[state.axis] = length
    return 0


def truncate(session: Session, length: int) -> int:
    if status := _lock(session):
        return status
    status = _truncate(session.now, length)
    unlock(session)
    return status
