"""Runs the calls of a `Batch` with the meaning of a loop, and as one where the code is ragged.

A client calls `run`, and then always `finish`. Only that steps the sessions.
"""

from typing import cast

from .. import frame
from . import calls, host, messages, sessions, snapshots, steps, system, tensors
from .language import NULL, WORD, Array, address, scratch
from .messages import fail
from .records import (
    CANCELLED,
    INPUT_ERROR,
    KEY_BYTES,
    NO_MEMORY,
    Batch,
    Call,
    DLTensor,
    Interface,
    Managed,
    Session,
    Snapshot,
)
from .tensors import nth

MAX_ROWS, MAX_CALLS = 512, 128
"""Of a chunk. Products gain nothing from more rows, and their operands would leave the cache."""
PROGRESS_WORDS = 2
"""The address and the length of the vector that starts the `io` of a ragged run."""
ONE_BY_ONE = -1


def session_of(batch: Batch, number: int) -> Session:
    return batch.sessions[number] if batch.sessions else NULL


def input_count(interface: Interface, session: Session) -> int:
    return len(interface.inputs) + (0 if session else len(interface.states))


def output_count(interface: Interface, session: Session) -> int:
    return len(interface.outputs) + (0 if session else len(interface.states))


def _unlock_all(batch: Batch) -> None:
    for n in range(batch.locked):
        if session := session_of(batch, n):
            sessions.unlock(session)
    batch.locked = 0


def _lock_all(batch: Batch) -> int:
    """Holds none while it waits, so that two callers cannot deadlock."""
    while batch.sessions and batch.locked < batch.count:
        session = batch.sessions[batch.locked]
        if session and session.model is not batch.model:
            messages.fail(INPUT_ERROR, "the session belongs to another executable")
            messages.name_call(batch.locked)
            return INPUT_ERROR
        if not session or sessions.try_lock(session):
            batch.locked += 1
            continue
        for n in range(batch.locked):
            if batch.sessions[n] is session:
                return fail(INPUT_ERROR, f"calls {n} and {batch.locked} have the same session")
        _unlock_all(batch)
        if not host.wait():
            return messages.cancelled()
    return 0


def _begin(batch: Batch, number: int) -> Call:
    """Calls are begun in order. Null, with a message, if there is no memory."""
    interface = batch.model.interface
    if call := calls.begin(batch.model, batch.context, interface.io_words):
        call.session = session_of(batch, number)
        call.is_plain = not call.session and len(interface.states) > 0
        call.inputs = nth(batch.inputs, batch.inputs_taken)
        call.outputs = cast(Array[Managed], address(batch.outputs) + batch.outputs_taken * WORD)
        call.key = batch.keys + number * KEY_BYTES
        batch.inputs_taken += input_count(interface, call.session)
        batch.outputs_taken += output_count(interface, call.session)
    return call


def _open_own_session(call: Call) -> int:
    states = call.model.interface.states
    if not (given := cast(Array[DLTensor], tensors.zeros(len(states) * WORD))):
        return NO_MEMORY
    for n, state in enumerate(states):
        given[n] = nth(call.inputs, state.input.number)
    made = cast(Array[Snapshot], scratch(1))
    status = snapshots.create(call.model, given, made)
    system.free(given)
    call.session = sessions.holding(call.model, made[0])
    return status or (0 if call.session else NO_MEMORY)


def _prepare(batch: Batch, number: int) -> int:
    if not batch.calls[number]:
        batch.calls[number] = _begin(batch, number)
    if not (call := batch.calls[number]):
        return NO_MEMORY
    if call.is_plain and not call.session and (status := _open_own_session(call)):
        return status
    return steps.prepare(call)


def _end(batch: Batch, number: int) -> None:
    if not (call := batch.calls[number]):
        return
    if call.session:
        steps.undo(call)
    if call.is_plain:
        sessions.close(call.session)
    calls.end(call)
    batch.calls[number] = NULL


def _conclude(batch: Batch) -> int:
    """Takes the results of the next call. One that steps no session of the client's ends here."""
    if status := steps.stage(batch.calls[batch.done]):
        return status
    if not session_of(batch, batch.done):
        _end(batch, batch.done)
    batch.done += 1
    return 0


def _run_alone(batch: Batch) -> int:
    """Runs the next call, and again each time that it has been given more room."""
    while not (status := _prepare(batch, batch.done)):
        call = batch.calls[batch.done]
        if calls.launch(call, batch.model.version.main):
            return _conclude(batch)
        steps.undo(call)
        if not (message := steps.lack_of_room(batch.model, call.frame)):
            return messages.report(batch.model, call.frame, call.io)
        if status := steps.make_room(call, message, call.frame[frame.SECOND]):
            break
    return status


def _chunk_end(batch: Batch) -> int:
    """The number after the next calls that are few and short enough to run as one."""
    interface = batch.model.interface
    least = batch.done + 1
    if not batch.model.version.ragged or least == batch.count:
        return least
    stop = min(batch.count, batch.done + MAX_CALLS)
    total = 0
    for n in range(batch.done, stop):
        if _prepare(batch, n):  # It fails again in its turn, unless an earlier call does.
            return max(n, least)
        rows = interface.row_factor
        for axis in interface.row_axes:
            rows = tensors.times(rows, batch.calls[n].io[axis.place])
        total += rows
        if total > MAX_ROWS:
            return max(n, least)
    return stop


def _launch_merged(batch: Batch, merged: Call, count: int) -> bool:
    """Lays out `io` as `frame.py` says, with the vector after it. Each call gets its results."""
    inputs = batch.model.interface.argument_words * WORD
    outputs = batch.model.interface.io_words * WORD - inputs
    first_input = address(merged.io) + PROGRESS_WORDS * WORD
    first_output = first_input + count * inputs
    merged.io[0] = first_output + count * outputs
    merged.io[1] = count
    cast(Array[int], merged.io[0])[0] = -1
    merged.frame[frame.STATUS] = 0
    for n in range(count):
        system.move(first_input + n * inputs, batch.calls[batch.done + n].io, inputs)
    if not calls.launch(merged, batch.model.version.ragged):
        return False
    for n in range(count):
        results = address(batch.calls[batch.done + n].io) + inputs
        system.move(results, first_output + n * outputs, outputs)
    return True


def _run_merged(batch: Batch, merged: Call, stop: int) -> int:
    """After a failure the calls go `ONE_BY_ONE`, which finds the first that fails in a loop."""
    while not _launch_merged(batch, merged, stop - batch.done):
        if merged.frame[frame.STATUS] == frame.INTERRUPTED:
            return messages.cancelled()
        system.abandon(merged.frame)
        for n in range(batch.done, stop):
            steps.undo(batch.calls[n])
        failed = cast(Array[int], merged.io[0])[0]
        if failed < 0 or not (message := steps.lack_of_room(batch.model, merged.frame)):
            return ONE_BY_ONE
        if steps.make_room(batch.calls[batch.done + failed], message, merged.frame[frame.SECOND]):
            return ONE_BY_ONE
        for n in range(batch.done, stop):
            if _prepare(batch, n):
                return ONE_BY_ONE
    status = 0
    while batch.done < stop and not status:
        status = _conclude(batch)
    return status


def _run_chunk(batch: Batch) -> int:
    stop = _chunk_end(batch)
    count = stop - batch.done
    words = PROGRESS_WORDS + count * (batch.model.interface.io_words + 1)
    if count > 1 and (merged := calls.begin(batch.model, batch.context, words)):
        status = _run_merged(batch, merged, stop)
        calls.end(merged)
        if status != ONE_BY_ONE:
            return status
    while batch.done < stop:
        if status := _run_alone(batch):
            return status
    return 0


def run(batch: Batch) -> int:
    """Fills in the outputs, which start as nulls. After a failure, the client deletes them."""
    batch.calls = cast(Array[Call], tensors.zeros(batch.count * WORD))
    if status := _lock_all(batch) if batch.calls else NO_MEMORY:
        return status
    batch.has_begun = True
    while batch.done < batch.count and not status:
        status = _run_chunk(batch)
        if batch.is_partial and batch.done and status != CANCELLED:
            return 0
    return status


def finish(batch: Batch, steps_sessions: bool) -> None:
    """Steps the sessions of all calls that are done, or of none."""
    if batch.calls:
        for n in range(batch.count):
            if steps_sessions and n < batch.done and batch.calls[n]:
                steps.commit(batch.calls[n])
            _end(batch, n)
        system.free(batch.calls)
    _unlock_all(batch)
