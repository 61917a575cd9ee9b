"""One run of the compiled function."""

from typing import cast

from .. import frame
from . import host, system, tensors
from .language import WORD, Array, address, size_of
from .records import NO_MEMORY, Call, Model
from .tensors import at, nth


def set_up(call: Call, model: Model) -> None:
    """`call` is zeros, with room for its frame and then for `io`."""
    call.model = model
    call.io = cast(Array[int], address(call.frame) + frame.WORDS * WORD)
    call.frame[frame.THREADS] = model.threads


def begin(model: Model, context: int, io_words: int) -> Call:
    """Null, with a message, if there is no memory."""
    words = frame.WORDS + io_words + len(model.interface.states)
    if call := cast(Call, tensors.zeros(size_of(Call) + words * WORD)):
        set_up(call, model)
        call.context = context
        call.backups = cast(Array[int], address(call.io) + io_words * WORD)
    return call


def end(call: Call) -> None:
    system.abandon(call.frame)
    system.free(call)


def bind_inputs(call: Call) -> int:
    interface = call.model.interface
    for n, spec in enumerate(interface.inputs):
        given = nth(call.inputs, spec.number if call.is_plain else n)
        if status := tensors.bind(call.frame, at(call.io, spec), spec, given):
            return status
    if interface.key:
        key = at(call.io, interface.key)
        key.data = call.key
        for axis, dim in enumerate(interface.key.axes):
            key.dims[axis] = dim.size
    return 0


def launch(call: Call, function: int) -> bool:
    """Whether the run succeeded. If not, the frame says why."""
    host.enter(call, function)
    return not call.frame[frame.STATUS]


def take_outputs(call: Call) -> int:
    for n, spec in enumerate(call.model.interface.outputs):
        result = at(call.io, spec)
        if not (tensor := tensors.describe(spec, result.dims)):
            return NO_MEMORY
        system.disown(result.data)
        tensors.adopt(tensor, result.data)
        call.outputs[spec.number if call.is_plain else n] = tensor
    return 0
