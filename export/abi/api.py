"""The functions of the C interface that run a model. `templates/header.h` describes them."""

from typing import cast

from ...runtime import frame
from ...runtime.abi import batches, keys, messages, sessions, system, tensors
from ...runtime.abi.language import (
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
from ...runtime.abi.messages import fail, is_null
from ...runtime.abi.records import (
    INPUT_ERROR,
    KEY_BYTES,
    NO_MEMORY,
    Batch,
    Call,
    DLTensor,
    Managed,
    Session,
)
from . import models, platform
from .tables import EXPORT, OpenModel

MAX_CALLS = 1 << 32


@native("anyshape_poll")
def poll(words: Pointer) -> None:
    """Compiled code calls this between kernels. A call's `context` is the count of cancels."""
    call = cast(Call, cast(Array[int], words)[frame.CLIENT])
    if cast(OpenModel, call.model).cancels != call.context and not call.frame[frame.STATUS]:
        call.frame[frame.STATUS] = frame.INTERRUPTED


@native("host.enter")
def enter(call: Call, function: int) -> None:
    call.frame[frame.CLIENT] = address(call)
    poll(call.frame)
    if not call.frame[frame.STATUS]:
        system.enter(function, call.frame, call.model.weights, call.io)


@native("host.wait")
def wait() -> bool:
    platform.yield_thread()
    return True


@native("host.delete")
def delete(tensor: Pointer) -> None:
    """With no model open, no memory is kept for later calls."""
    tensors.delete(cast(Managed, tensor))
    if not models.OPEN_MODELS[0]:
        system.trim()


def _draw_keys(model: OpenModel, count: int) -> int:
    """Null, with a message, if there is no memory."""
    drawn = cast(Array[int], tensors.zeros(count * KEY_BYTES))
    for n in range(count if drawn else 0):
        number = system.atomic_add(place_of(model.draws), 1)
        seed = cast(Bytes, model.seed)
        drawn[2 * n] = keys.entropy(seed, number) if seed[0] else platform.entropy()
        drawn[2 * n + 1] = number
    return address(drawn)


def _run(batch: Batch, model: OpenModel, inputs: DLTensor, outputs: Array[Managed]) -> int:
    """`batch` has its count and its sessions."""
    input_count = 0
    output_count = 0
    for n in range(batch.count):
        input_count += batches.input_count(EXPORT.interface, batches.session_of(batch, n))
        output_count += batches.output_count(EXPORT.interface, batches.session_of(batch, n))
    if output_count and not outputs:
        return is_null("outputs")
    system.clear(outputs, output_count * WORD)
    if not model or (input_count and not inputs):
        return is_null("inputs" if model else "model")
    batch.model = model
    batch.inputs = inputs
    batch.outputs = outputs
    batch.context = system.atomic_add(place_of(model.cancels), 0)
    if model.interface.key:
        batch.keys = _draw_keys(model, batch.count)
        if not batch.keys:
            return NO_MEMORY
    status = batches.run(batch)
    batches.finish(batch, not status)
    system.free(batch.keys)
    if status:
        tensors.delete_all(outputs, output_count)
    return status


@native("api.map")
def run_all(
    model: OpenModel, count: int, inputs: DLTensor, listed: Array[Session], outputs: Array[Managed]
) -> Int32:
    if not 0 <= count <= MAX_CALLS:
        return fail(INPUT_ERROR, f"count must be from 0 to {MAX_CALLS}, not {count}")
    batch = local(Batch)
    batch.count = count
    batch.sessions = listed
    status = _run(batch, model, inputs, outputs)
    if status and batch.has_begun:
        messages.name_call(batch.done)
    return status


@native("api.run")
def run(model: OpenModel, inputs: DLTensor, outputs: Array[Managed]) -> Int32:
    batch = local(Batch)
    batch.count = 1
    return _run(batch, model, inputs, outputs)


@native("api.cancel")
def cancel(model: OpenModel) -> None:
    if model:
        system.atomic_add(place_of(model.cancels), 1)


@native("api.seed")
def seed(model: OpenModel, value: int) -> None:
    if model:
        digits = cast(Bytes, model.digits)
        digits[messages.write_number(digits, 0, value, False)] = 0
        model.seed = cast(str, digits)
        model.draws = 0


@native("api.close")
def close(model: OpenModel) -> None:
    if model:
        models.drop(model)


@native("api.error")
def error() -> Pointer:
    return messages.MESSAGE.text


def _counted(status: int, result: Array[Session]) -> int:
    """A session keeps its model open."""
    if not status:
        system.atomic_add(place_of(cast(OpenModel, result[0].model).users), 1)
    return status


@native("api.session_open")
def open_session(model: OpenModel, given: Array[DLTensor], result: Array[Session]) -> Int32:
    if not result:
        return is_null("session")
    result[0] = NULL
    return _counted(sessions.start(model, given, result), result) if model else is_null("model")


@native("api.session_copy")
def copy(session: Session, result: Array[Session]) -> Int32:
    if not result:
        return is_null("copy")
    result[0] = NULL
    return _counted(sessions.copy(session, result), result) if session else is_null("session")


@native("api.session_run")
def step(session: Session, inputs: DLTensor, outputs: Array[Managed]) -> Int32:
    if not session:
        system.clear(outputs, len(EXPORT.interface.outputs) * WORD if outputs else 0)
        return is_null("session")
    batch = local(Batch)
    batch.count = 1
    batch.sessions = cast(Array[Session], scratch(1))
    batch.sessions[0] = session
    return _run(batch, cast(OpenModel, session.model), inputs, outputs)


@native("api.session_state")
def read(session: Session, values: Array[Managed]) -> Int32:
    if not session or not values:
        return is_null("state" if session else "session")
    system.clear(values, len(EXPORT.interface.states) * WORD)
    return sessions.read(session, values)


@native("api.session_reset")
def reset(session: Session, given: Array[DLTensor]) -> Int32:
    return sessions.reset(session, given) if session else is_null("session")


@native("api.session_truncate")
def truncate(session: Session, length: int) -> Int32:
    return sessions.truncate(session, length) if session else is_null("session")


@native("api.session_close")
def close_session(session: Session) -> None:
    if session:
        model = cast(OpenModel, session.model)
        sessions.close(session)
        models.drop(model)
