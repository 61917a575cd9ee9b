"""One run of the compiled function."""

from typing import cast

from ...runtime import frame
from . import keys, system, tensors
from .language import WORD, Array, Pointer, address, native, place_of, size_of
from .records import INTERFACE, NO_MEMORY, Call, DLTensor, Managed, Model
from .tensors import at, nth

KEY_BYTES = 16


def _frame_offset() -> int:
    return size_of(Call) + KEY_BYTES


def cancel_count(model: Model) -> int:
    return system.atomic_add(place_of(model.cancels), 0)


def begin(model: Model, cancels: int) -> Call:
    """Null, with a message, if there is no memory."""
    words = frame.WORDS + INTERFACE.io_words + len(INTERFACE.states)
    if call := cast(Call, tensors.zeros(_frame_offset() + words * WORD)):
        call.model = model
        call.cancels = cancels
        call.frame = cast(Array[int], address(call) + _frame_offset())
        call.io = cast(Array[int], address(call.frame) + frame.WORDS * WORD)
        call.backups = cast(Array[int], address(call.io) + INTERFACE.io_words * WORD)
        call.frame[frame.THREADS] = model.threads
        if INTERFACE.key:
            keys.next_key(model, call.key)
    return call


def end(call: Call) -> None:
    if call:
        system.abandon(call.frame)
        system.free(call)


@native("anyshape_poll")
def poll(words: Pointer) -> None:
    """Compiled code calls this between kernels. A frame lies after its `Call`."""
    call = cast(Call, address(words) - _frame_offset())
    if call.model.cancels != call.cancels and not call.frame[frame.STATUS]:
        call.frame[frame.STATUS] = frame.INTERRUPTED


def bind_inputs(call: Call, inputs: DLTensor, has_states: bool) -> int:
    """`has_states` says that the states stand among `inputs`, in the model's order."""
    for n, spec in enumerate(INTERFACE.inputs):
        given = nth(inputs, spec.number if has_states else n)
        if status := tensors.bind(call.frame, at(call.io, spec), spec, given):
            return status
    if INTERFACE.key:
        key = at(call.io, INTERFACE.key)
        key.data = address(call.key)
        for axis, dim in enumerate(INTERFACE.key.axes):
            key.dims[axis] = dim.size
    return 0


def launch(call: Call) -> bool:
    """Whether the run succeeded. If not, the frame says why."""
    poll(call.frame)
    if not call.frame[frame.STATUS]:
        system.enter(call.model.version.main, call.frame, call.model.weights, call.io)
    return not call.frame[frame.STATUS]


def take_outputs(call: Call, outputs: Array[Managed], has_states: bool) -> int:
    for n, spec in enumerate(INTERFACE.outputs):
        result = at(call.io, spec)
        if not (tensor := tensors.describe(spec, result.dims)):
            return NO_MEMORY
        system.disown(result.data)
        tensors.adopt(tensor, result.data)
        outputs[spec.number if has_states else n] = tensor
    return 0
