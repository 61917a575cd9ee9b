"""Python as a client of the runtime. `runtime/client.py` says how each function is called.

The GIL is released only while compiled code runs, or a session is waited for. So a fork, and a
signal's handler, find every session either whole or with a call that can be undone.
"""

from dataclasses import fields
from typing import cast

from .. import frame
from . import batches, calls, cpython, messages, sessions, system, tensors
from .cpython import as_array
from .language import NULL, WORD, Array, Pointer, address, local, native, scratch, size_of, symbol
from .records import (
    CANCELLED,
    CPU,
    NO_MEMORY,
    SHAPE_ERROR,
    Batch,
    Call,
    DLTensor,
    Managed,
    Model,
    Process,
    Session,
)
from .tensors import LOW_HALF, at, nth

POLL_NANOSECONDS = 50_000_000
SMALL_IO_WORDS = 24
SMALL_CALL_WORDS = len(fields(Call)) + frame.WORDS + SMALL_IO_WORDS
UNFIT = -1
"""The status of arguments that Python must first convert or reorder."""

PROCESS = symbol("glue.client", Array[Process])


@native("anyshape_start")
def start(process: Process) -> None:
    PROCESS[0] = process


@native("anyshape_nanoseconds")
def nanoseconds() -> int: ...


@native("anyshape_poll")
def poll(pointer: Pointer) -> None:
    """Lets Python handle its signals now and then, so that Ctrl-C stops a call between kernels.

    Only the main thread handles any, so the others never wait for the GIL.
    """
    words = cast(Array[int], pointer)
    now = nanoseconds()
    if words[frame.POLLED] and now - words[frame.POLLED] <= POLL_NANOSECONDS:
        return
    is_due = words[frame.POLLED] and words[frame.CLIENT] and not words[frame.STATUS]
    if is_due and cpython.thread_number() & LOW_HALF == PROCESS[0].main_thread & LOW_HALF:
        cpython.take_gil(words[frame.CLIENT])
        words[frame.STATUS] = frame.INTERRUPTED if cpython.check_signals() else 0
        cpython.release_gil()
    words[frame.POLLED] = now


@native("host.enter")
def enter(call: Call, function: int) -> None:
    """The `context` says that there are several calls, between which signals are handled too."""
    if call.context and cpython.check_signals():
        call.frame[frame.STATUS] = frame.INTERRUPTED
        return
    call.frame[frame.CLIENT] = cpython.release_gil()
    system.enter(function, call.frame, call.model.weights, call.io)
    cpython.take_gil(call.frame[frame.CLIENT])


@native("host.wait")
def wait() -> bool:
    result = cpython.call(PROCESS[0].pause)
    cpython.release(result)
    return result != NULL


@native("host.delete")
def delete(tensor: Pointer) -> None:
    tensors.delete(cast(Managed, tensor))


def _none() -> int:
    cpython.retain(PROCESS[0].none)
    return PROCESS[0].none


def _failed(status: int) -> int:
    """Raises the message, unless an exception is on its way already."""
    if status == UNFIT:
        return _none()
    if cpython.has_exception():
        return NULL
    if text := cpython.to_str(messages.MESSAGE.text, messages.MESSAGE.length, "replace"):
        cpython.set_exception(PROCESS[0].errors[status], text)
        cpython.release(text)
    return NULL


def _model(table: int) -> Model:
    return cast(Model, as_array(table).data)


def _session(value: int) -> Session:
    return cast(Session, NULL if value == PROCESS[0].none else cpython.pointer_in(value, NULL))


def _describe(value: int, tensor: DLTensor) -> bool:
    """Whether `value` is a dense array of one of NumPy's own type objects."""
    array = as_array(value)
    if array.type != PROCESS[0].array_type or not array.flags & cpython.DENSE:
        return False
    for known in PROCESS[0].dtypes:
        if known.descr == array.descr:
            tensor.data = array.data
            tensor.device = CPU
            tensor.rank_and_dtype = array.rank & LOW_HALF | known.dtype << 32
            tensor.shape = array.dims
            return True
    return False


@native("python.collect")
def _collect(capsule: Pointer) -> None:
    system.release(cpython.pointer_in(capsule, NULL))


def _descr(dtype: int) -> int:
    for known in PROCESS[0].dtypes:
        if known.dtype == dtype:
            return known.descr
    return NULL


def _array(dtype: int, rank: int, dims: Array[int], buffer: int) -> int:
    """It takes `buffer`, even if it fails. That is recycled when its last view dies."""
    if not (capsule := cpython.new_capsule(buffer, NULL, _collect)):
        system.release(buffer)
        return NULL
    cpython.retain(descr := _descr(dtype))
    kind = PROCESS[0].array_type
    if array := cpython.new_array(kind, descr, rank, dims, NULL, buffer, cpython.WRITABLE, NULL):
        cpython.give_base(array, capsule)
        return array
    cpython.clear_exception()
    cpython.release(capsule)
    return _failed(messages.fail(SHAPE_ERROR, "an output's shape needs more than 64 bits"))


def _arrays(outputs: Array[Managed], first: int, count: int) -> int:
    """A tuple, or null with an exception."""
    if not (found := cpython.new_tuple(count)):
        return NULL
    for n in range(count):
        tensor = outputs[first + n]
        rank = tensor.rank_and_dtype & LOW_HALF
        array = _array(tensor.rank_and_dtype >> 32, rank, tensor.shape, tensor.buffer)
        tensor.buffer = NULL
        if not array:
            cpython.release(found)
            return NULL
        cpython.give_item(found, n, array)
    return found


def _outputs_of_each(batch: Batch) -> int:
    if not (found := cpython.new_tuple(batch.done)):
        return NULL
    first = 0
    for n in range(batch.done):
        count = batches.output_count(batch.model.interface, batches.session_of(batch, n))
        if not (outputs := _arrays(batch.outputs, first, count)):
            cpython.release(found)
            return NULL
        cpython.give_item(found, n, outputs)
        first += count
    return found


def _run(batch: Batch, args: Array[int], count: int, output_count: int, is_single: bool) -> int:
    for n in range(count):
        if not _describe(args[n], nth(batch.inputs, n)):
            return _failed(UNFIT)
    batch.context = batch.count > 1
    status = batches.run(batch)
    if not status and batch.sessions and cpython.check_signals():
        status = CANCELLED
    if status and batch.has_begun and not is_single and not batch.is_partial:
        messages.name_call(batch.done)
    if status:
        result = _failed(status)
    else:
        result = _arrays(batch.outputs, 0, output_count) if is_single else _outputs_of_each(batch)
    batches.finish(batch, result != NULL)
    tensors.delete_all(batch.outputs, output_count)
    return result


def _serve(batch: Batch, args: Array[int], count: int, is_single: bool) -> int:
    """The outputs of the one call, or a tuple with those of each call that is done."""
    inputs = 0
    outputs = 0
    for n in range(batch.count):
        inputs += batches.input_count(batch.model.interface, batches.session_of(batch, n))
        outputs += batches.output_count(batch.model.interface, batches.session_of(batch, n))
    if count != inputs or (batch.model.interface.key and not batch.keys):
        return _failed(UNFIT)
    if not (memory := tensors.zeros(inputs * size_of(DLTensor) + outputs * WORD)):
        return _failed(NO_MEMORY)
    batch.inputs = cast(DLTensor, memory)
    batch.outputs = cast(Array[Managed], address(nth(batch.inputs, inputs)))
    result = _run(batch, args, count, outputs, is_single)
    system.free(memory)
    return result


def _batch(batch: Batch, table: int, count: int, keys: int) -> Batch:
    batch.model = _model(table)
    batch.count = count
    batch.keys = NULL if keys == PROCESS[0].none else as_array(keys).data
    return batch


def _after(args: Array[int], count: int) -> Array[int]:
    return cast(Array[int], address(args) + count * WORD)


def _results(call: Call) -> int:
    specs = call.model.interface.outputs
    if not (found := cpython.new_tuple(len(specs))):
        return NULL
    for n, spec in enumerate(specs):
        result = at(call.io, spec)
        system.disown(result.data)
        if not (array := _array(spec.dtype, len(spec.axes), result.dims, result.data)):
            cpython.release(found)
            return NULL
        cpython.give_item(found, n, array)
    return found


def _run_small(model: Model, args: Array[int]) -> int:
    """A call without state or key, on the stack. For tiny tensors a batch would cost too much."""
    call = cast(Call, scratch(SMALL_CALL_WORDS))
    calls.set_up(call, model)
    given = local(DLTensor)
    for n, spec in enumerate(model.interface.inputs):
        if not _describe(args[n], given):
            return _failed(UNFIT)
        if status := tensors.check(spec, given):
            return _failed(status)
        at(call.io, spec).data = given.data
        tensors.set_dims(at(call.io, spec), spec, given.shape)
    if calls.launch(call, model.version.main):
        result = _results(call)
    else:
        result = _failed(messages.report(model, call.frame, call.io))
    if call.frame[frame.LIVE]:
        system.abandon(call.frame)
    return result


@native("anyshape_run")
def run(table: Pointer, args: Array[int], count: int) -> Pointer:
    interface = _model(table).interface
    is_plain = len(interface.arguments) == len(interface.inputs) == count
    if is_plain and interface.io_words <= SMALL_IO_WORDS:
        return _run_small(_model(table), args)
    return _serve(_batch(local(Batch), table, 1, PROCESS[0].none), args, count, True)


@native("anyshape_step")
def step(table: Pointer, args: Array[int], count: int) -> Pointer:
    batch = _batch(local(Batch), table, 1, args[1])
    batch.sessions = cast(Array[Session], scratch(1))
    batch.sessions[0] = _session(args[0])
    return _serve(batch, _after(args, 2), count - 2, True)


@native("anyshape_map")
def run_all(table: Pointer, args: Array[int], count: int) -> Pointer:
    batch = _batch(local(Batch), table, cpython.tuple_length(args[0]), args[1])
    batch.is_partial = cpython.from_int(args[2]) != 0
    batch.sessions = cast(Array[Session], tensors.zeros(batch.count * WORD))
    if not batch.sessions:
        return _failed(NO_MEMORY)
    for n in range(batch.count):
        batch.sessions[n] = _session(cpython.item(args[0], n))
    result = _serve(batch, _after(args, 3), count - 3, False)
    system.free(batch.sessions)
    return result


@native("anyshape_raise")
def raise_failure(table: Pointer, args: Array[int], count: int) -> Pointer:
    words = cast(Array[int], as_array(args[0]).data)
    return _failed(messages.report(_model(table), words, cast(Array[int], as_array(args[1]).data)))


@native("python.close")
def _close(capsule: Pointer) -> None:
    sessions.close(_session(capsule))
    cpython.release(cpython.context_of(capsule))


def _capsule(status: int, table: int, made: Array[Session]) -> int:
    """It owns the session, and keeps the model's tables alive."""
    if status:
        return _failed(status)
    if not (capsule := cpython.new_capsule(made[0], NULL, _close)):
        sessions.close(made[0])
        return NULL
    cpython.retain(table)
    cpython.set_context(capsule, table)
    return capsule


def _states(args: Array[int], count: int) -> Array[DLTensor]:
    """A pointer for each argument, which is null for `None`. The tensors follow the pointers."""
    given = cast(Array[DLTensor], tensors.zeros(count * (WORD + size_of(DLTensor))))
    for n in range(count if given else 0):
        tensor = nth(cast(DLTensor, address(given) + count * WORD), n)
        given[n] = tensor if _describe(args[n], tensor) else NULL
    return given


@native("anyshape_open")
def open_session(table: Pointer, args: Array[int], count: int) -> Pointer:
    made = cast(Array[Session], scratch(1))
    given = _states(args, count)
    status = sessions.start(_model(table), given, made) if given else NO_MEMORY
    system.free(given)
    return _capsule(status, table, made)


@native("anyshape_copy")
def copy(table: Pointer, args: Array[int], count: int) -> Pointer:
    made = cast(Array[Session], scratch(1))
    return _capsule(sessions.copy(_session(args[0]), made), table, made)


@native("anyshape_reset")
def reset(table: Pointer, args: Array[int], count: int) -> Pointer:
    given = _states(_after(args, 1), count - 1)
    status = sessions.reset(_session(args[0]), given if count > 1 else NULL) if given else NO_MEMORY
    system.free(given)
    return _failed(status) if status else _none()


@native("anyshape_read")
def read(table: Pointer, args: Array[int], count: int) -> Pointer:
    count = len(_model(table).interface.states)
    values = cast(Array[Managed], tensors.zeros(count * WORD))
    if status := sessions.read(_session(args[0]), values) if values else NO_MEMORY:
        result = _failed(status)
    else:
        result = _arrays(values, 0, count)
        tensors.delete_all(values, count)
    system.free(values)
    return result


@native("anyshape_truncate")
def truncate(table: Pointer, args: Array[int], count: int) -> Pointer:
    length = cpython.from_int(args[1])
    status = CANCELLED if cpython.has_exception() else sessions.truncate(_session(args[0]), length)
    return _failed(status) if status else _none()


@native("anyshape_shortest")
def shortest(table: Pointer, args: Array[int], count: int) -> Pointer:
    now = _session(args[0]).now
    if count > 1:
        now.shortest = cpython.from_int(args[1])
    return cpython.to_int(now.shortest)
