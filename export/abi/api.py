"""The functions of the C interface that run a model. `templates/header.h` describes them."""

from typing import cast

from . import calls, keys, messages, models, sessions, states, steps, system, tensors
from .language import NULL, WORD, Array, Bytes, Int32, Pointer, address, native, place_of, scratch
from .messages import fail, is_null
from .records import INPUT_ERROR, INTERFACE, NO_MEMORY, Call, DLTensor, Managed, Model, Session
from .tensors import nth

MAX_CALLS = 1 << 32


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


def _run_each(model: Model, count: int, inputs: DLTensor, outputs: Array[Managed]) -> int:
    cancels = calls.cancel_count(model)
    extra = len(INTERFACE.states)
    for n in range(count):
        if not (call := calls.begin(model, cancels)):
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


def _check_sessions(model: Model, count: int, listed: Array[Session]) -> int:
    for n in range(count):
        if not listed[n] or listed[n].model is not model:
            return fail(INPUT_ERROR, f"session {n} is not one of this model's")
        for other in range(n):
            if listed[other] is listed[n]:
                return fail(INPUT_ERROR, f"calls {other} and {n} have the same session")
    return 0


def _lock_all(count: int, listed: Array[Session]) -> None:
    """Holds none while it waits, so that two callers cannot deadlock."""
    held = 0
    while held < count:
        if sessions.try_lock(listed[held]):
            held += 1
            continue
        for n in range(held):
            sessions.unlock(listed[n])
        held = 0
        system.yield_thread()


def _step_each(
    model: Model, count: int, inputs: DLTensor, listed: Array[Session], outputs: Array[Managed]
) -> int:
    """All sessions advance, or none does."""
    if status := _check_sessions(model, count, listed):
        return status
    if not (begun := cast(Array[Call], tensors.zeros(count * WORD))):
        return NO_MEMORY
    cancels = calls.cancel_count(model)
    _lock_all(count, listed)
    for n in range(count):
        begun[n] = calls.begin(model, cancels)
        given = nth(inputs, n * len(INTERFACE.inputs))
        taken = _from(outputs, n * len(INTERFACE.outputs))
        status = steps.attempt(listed[n], begun[n], given, False) if begun[n] else NO_MEMORY
        if status := status or calls.take_outputs(begun[n], taken, False):
            break
    for n in range(count):
        if not status:
            steps.commit(listed[n], begun[n])
        elif begun[n]:
            steps.roll_back(listed[n], begun[n])
        calls.end(begun[n])
        sessions.unlock(listed[n])
    system.free(begun)
    return status


@native("api.map")
def run_all(
    model: Model, count: int, inputs: DLTensor, listed: Array[Session], outputs: Array[Managed]
) -> Int32:
    extra = 0 if listed else len(INTERFACE.states)
    if not 0 <= count <= MAX_CALLS:
        return fail(INPUT_ERROR, f"count must be from 0 to {MAX_CALLS}, not {count}")
    total = count * (len(INTERFACE.outputs) + extra)
    if total and not outputs:
        return is_null("outputs")
    for n in range(total):
        outputs[n] = NULL
    if not model:
        return is_null("model")
    if count and len(INTERFACE.inputs) + extra and not inputs:
        return is_null("inputs")
    if listed:
        status = _step_each(model, count, inputs, listed, outputs)
    else:
        status = _run_each(model, count, inputs, outputs)
    if status:
        tensors.delete_all(outputs, total)
    return status


@native("api.run")
def run(model: Model, inputs: DLTensor, outputs: Array[Managed]) -> Int32:
    return run_all(model, 1, inputs, NULL, outputs)


@native("api.session_run")
def step(session: Session, inputs: DLTensor, outputs: Array[Managed]) -> Int32:
    listed = cast(Array[Session], scratch(1))
    listed[0] = session
    status = run_all(session.model if session else NULL, 1, inputs, listed, outputs)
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
