"""The message of each thread's last failure."""

from dataclasses import dataclass
from typing import cast

from .. import frame
from . import records, system
from .language import GROUPED_NUMBER, TEXT, Array, Bytes, Inline, Text, address, scratch, symbol
from .records import Axis, Interface, Model, Spec

MAX_LENGTH = 8000
"""`glue.ll` has room for that."""
PREFIX_ROOM = 32
DIGIT_ZERO, COMMA, MINUS = b"0,-"


@dataclass
class Buffer:
    length: int
    text: Inline


MESSAGE = symbol("glue.message", Buffer)


def write_number(text: Bytes, at: int, value: int, is_grouped: bool) -> int:
    """Writes at most 26 bytes, and gives the place after them."""
    if value < 0:
        text[at] = MINUS
        at += 1
    backwards = cast(Bytes, scratch(4))
    count = 0
    while value or not count:
        if is_grouped and count % 4 == 3:
            backwards[count] = COMMA
            count += 1
        backwards[count] = DIGIT_ZERO + max(value % 10, -(value % 10))
        value //= 10
        count += 1
    for n in range(count):
        text[at + n] = backwards[count - 1 - n]
    return at + count


def _append(piece: Bytes) -> None:
    text = cast(Bytes, MESSAGE.text)
    n = 0
    while piece[n] and MESSAGE.length < MAX_LENGTH:
        text[MESSAGE.length] = piece[n]
        MESSAGE.length += 1
        n += 1
    text[MESSAGE.length] = 0


def _append_all(words: list[int]) -> None:
    for n in range(len(words) // 2):
        if words[2 * n] == TEXT:
            _append(cast(Bytes, words[2 * n + 1]))
        else:
            digits = cast(Bytes, scratch(4))
            write_number(digits, 0, words[2 * n + 1], words[2 * n] == GROUPED_NUMBER)
            _append(digits)


def say(text: Text) -> None:
    """Continues the message."""
    _append_all(cast(list[int], text))


def fail(status: int, text: Text) -> int:
    """Starts a new message, and gives `status`."""
    MESSAGE.length = 0
    _append_all(cast(list[int], text))
    return status


def name_call(number: int) -> None:
    """Puts the number of one of several calls before the message."""
    length = min(MESSAGE.length, MAX_LENGTH - PREFIX_ROOM)
    old = cast(Bytes, address(MESSAGE.text) + PREFIX_ROOM)
    system.move(old, MESSAGE.text, length)
    old[length] = 0
    fail(0, f"call {number}: {cast(str, old)}")


def no_memory(size: int) -> int:
    return fail(records.NO_MEMORY, f"out of memory: {size:,} bytes could not be allocated")


def is_null(name: str) -> int:
    return fail(records.INPUT_ERROR, f"{name} must not be null")


def _is_renamed(interface: Interface, axis: Axis, io: Array[int]) -> bool:
    """Whether its size differs from the fixed one, or from that of the first axis of its name."""
    if axis.size >= 0:
        return io[axis.place] != axis.size
    for other in interface.axes:
        if other.symbol == axis.symbol:
            return io[other.place] != io[axis.place]
    return False


def _first_equal(interface: Interface, axis: Axis, io: Array[int]) -> Axis:
    for other in interface.axes:
        if other.symbol == axis.symbol and io[other.place] == io[axis.place]:
            return other
    return axis


def _mended_name(interface: Interface, axis: Axis, io: Array[int]) -> str:
    if not _is_renamed(interface, axis, io):
        return axis.text
    first = _first_equal(interface, axis, io)
    taken = 0
    for other in interface.axes:
        if other is first:
            break
        if _is_renamed(interface, other, io) and _first_equal(interface, other, io) is other:
            taken += 1
    return interface.spare_names[taken]


def _needs_mending(interface: Interface, spec: Spec, io: Array[int]) -> bool:
    for axis in spec.axes:
        for other in interface.axes:
            if other.symbol == axis.symbol and _is_renamed(interface, other, io):
                return True
    return False


def _say_shapes_help(interface: Interface, io: Array[int]) -> None:
    """The `shapes=` under which the arguments would fit, by naming apart what differs."""
    say("\n  help: if the model allows these sizes, load it with shapes={")
    separator = ""
    for spec in interface.arguments:
        if _needs_mending(interface, spec, io):
            say(f"{separator}{spec.json_name}: [")
            for n, axis in enumerate(spec.axes):
                say(f"{', ' if n else ''}{_mended_name(interface, axis, io)}")
            say("]")
            separator = ", "
    say("}")


def cancelled() -> int:
    return fail(records.CANCELLED, "the call was cancelled")


def report(model: Model, words: Array[int], io: Array[int]) -> int:
    """The status and the message for the failure in the frame `words`."""
    status = words[frame.STATUS]
    first = words[frame.FIRST]
    second = words[frame.SECOND]
    if status == frame.OUT_OF_MEMORY:
        return no_memory(first)
    if status == frame.OVERFLOW:
        return fail(
            records.SHAPE_ERROR, f"a size from {first} and {second} needs more than 64 bits"
        )
    if status == frame.INTERRUPTED:
        return cancelled()
    message = model.version.messages[status - frame.MESSAGES]
    fail(message.status, "")
    for piece in message.pieces:
        say(piece.text)
        if piece.field == records.FIRST_FIELD:
            say(f"{first}")
        elif piece.field == records.SECOND_FIELD:
            say(f"{second}")
        elif piece.field == records.HELP_FIELD and not len(model.interface.states):
            _say_shapes_help(model.interface, io)
    return message.status
