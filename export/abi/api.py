"""The functions of the C interface that run a model. `templates/header.h` describes them."""

from dataclasses import dataclass
from typing import cast

from . import calls, keys, messages, models, sessions, states, steps, system, tensors
from .language import (
    NULL,
    WORD,
    Array,
    Bytes,
    Int32,
    Pointer,
    address,
    local,
    native,
    place_of,
    scratch,
)
from .messages import fail, is_null
from .records import INPUT_ERROR, INTERFACE, NO_MEMORY, Call, DLTensor, Managed, Model, Session
from .tensors import nth

MAX_CALLS = 1 << 32


@dataclass
class Batch:
    model: Model
    count: int
    sessions: Array[Session]
    cancels: int
    current: int
    """The call that is being made, or -1 before the first."""


def _from(outputs: Array[Managed], start: int) -> Array[Managed]:
    return cast(Array[Managed], address(outputs) + start * WORD)


def _run_stateless(call: Call, inputs: DLTensor, outputs: Array[Managed]) -> int:
    if status := calls.bind_inputs(call, inputs, False):
        return status
    if not calls.launch(call):
        return messages.report(call)
    return calls.take_outputs(call, outputs, False)


def _run_whole(session: Session, call: Call, inputs: DLTensor, outputs: Array[Managed]) -> int:
    if status := steps.attempt(session, call, inputs, True):
        return status
    if status := calls.take_outputs(call, outputs, True):
        return status
    steps.commit(session, call)
    for state in INTERFACE.states:
        outputs[state.output.number] = states.value_of(state, session.io)
        if not outputs[state.output.number]:
            return NO_MEMORY
    return 0


def _run_with_state(call: Call, inputs: DLTensor, outputs: Array[Managed]) -> int:
    """A plain call, with all of the model's inputs and outputs."""
    if not (given := cast(Array[DLTensor], states.new_values())):
        return NO_MEMORY
    for n, state in enumerate(INTERFACE.states):
        given[n] = nth(inputs, state.input.number)
    started = cast(Array[Session], scratch(1))
    status = sessions.start(call.model, given, started)
    status = status or _run_whole(started[0], call, inputs, outputs)
    sessions.close(started[0])
    system.free(given)
    return status


def _run_each(batch: Batch, inputs: DLTensor, outputs: Array[Managed]) -> int:
    extra = len(INTERFACE.states)
    for n in range(batch.count):
        batch.current = n
        if not (call := calls.begin(batch.model, batch.cancels)):
            return NO_MEMORY
        given = nth(inputs, n * (len(INTERFACE.inputs) + extra))
        taken = _from(outputs, n * (len(INTERFACE.outputs) + extra))
        status = (
            _run_with_state(call, given, taken) if extra else _run_stateless(call, given, taken)
        )
        calls.end(call)
        if status:
            return status
    return 0


def _check_sessions(batch: Batch) -> int:
    for n in range(batch.count):
        batch.current = n
        if not batch.sessions[n] or batch.sessions[n].model is not batch.model:
            return fail(INPUT_ERROR, "the session is not one of this model's")
        for other in range(n):
            if batch.sessions[other] is batch.sessions[n]:
                return fail(INPUT_ERROR, f"call {other} has the same session")
    return 0


def _lock_all(batch: Batch) -> None:
    """Holds none while it waits, so that two callers cannot deadlock."""
    held = 0
    while held < batch.count:
        if sessions.try_lock(batch.sessions[held]):
            held += 1
            continue
        for n in range(held):
            sessions.unlock(batch.sessions[n])
        held = 0
        system.yield_thread()


def _step_each(batch: Batch, inputs: DLTensor, outputs: Array[Managed]) -> int:
    """All sessions advance, or none does."""
    if status := _check_sessions(batch):
        return status
    if not (begun := cast(Array[Call], tensors.zeros(batch.count * WORD))):
        return NO_MEMORY
    _lock_all(batch)
    for n in range(batch.count):
        batch.current = n
        begun[n] = calls.begin(batch.model, batch.cancels)
        given = nth(inputs, n * len(INTERFACE.inputs))
        taken = _from(outputs, n * len(INTERFACE.outputs))
        status = steps.attempt(batch.sessions[n], begun[n], given, False) if begun[n] else NO_MEMORY
        if status := status or calls.take_outputs(begun[n], taken, False):
            break
    for n in range(batch.count):
        if not status:
            steps.commit(batch.sessions[n], begun[n])
        elif begun[n]:
            steps.roll_back(batch.sessions[n], begun[n])
        calls.end(begun[n])
        sessions.unlock(batch.sessions[n])
    system.free(begun)
    return status


def _run_batch(batch: Batch, inputs: DLTensor, outputs: Array[Managed]) -> int:
    extra = 0 if batch.sessions else len(INTERFACE.states)
    total = batch.count * (len(INTERFACE.outputs) + extra)
    if total and not outputs:
        return is_null("outputs")
    for n in range(total):
        outputs[n] = NULL
    if not batch.model:
        return is_null("model")
    if batch.count and len(INTERFACE.inputs) + extra and not inputs:
        return is_null("inputs")
    batch.cancels = calls.cancel_count(batch.model)
    status = (
        _step_each(batch, inputs, outputs) if batch.sessions else _run_each(batch, inputs, outputs)
    )
    if status:
        tensors.delete_all(outputs, total)
    return status


def _filled(batch: Batch, model: Model, count: int, listed: Array[Session]) -> Batch:
    batch.model = model
    batch.count = count
    batch.sessions = listed
    batch.current = -1
    return batch


@native("api.map")
def run_all(
    model: Model, count: int, inputs: DLTensor, listed: Array[Session], outputs: Array[Managed]
) -> Int32:
    if not 0 <= count <= MAX_CALLS:
        return fail(INPUT_ERROR, f"count must be from 0 to {MAX_CALLS}, not {count}")
    batch = _filled(local(Batch), model, count, listed)
    status = _run_batch(batch, inputs, outputs)
    if status and batch.current >= 0:
        messages.name_call(batch.current)
    return status


@native("api.run")
def run(model: Model, inputs: DLTensor, outputs: Array[Managed]) -> Int32:
    return _run_batch(_filled(local(Batch), model, 1, NULL), inputs, outputs)


@native("api.session_run")
def step(session: Session, inputs: DLTensor, outputs: Array[Managed]) -> Int32:
    listed = cast(Array[Session], scratch(1))
    listed[0] = session
    batch = _filled(local(Batch), session.model if session else NULL, 1, listed)
    status = _run_batch(batch, inputs, outputs)
    return status if session else is_null("session")


@native("api.cancel")
def cancel(model: Model) -> None:
    if model:
        system.atomic_add(place_of(model.cancels), 1)


@native("api.seed")
def seed(model: Model, value: int) -> None:
    if model:
        digits = cast(Bytes, scratch(4))
        messages.write_number(digits, 0, value, False)
        keys.reseed(model, digits)


@native("api.close")
def close(model: Model) -> None:
    if model:
        models.drop(model)


@native("api.error")
def error() -> Pointer:
    return messages.last_message()
