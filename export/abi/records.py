"""The constant tables that describe a model, and the records of a running one."""

from __future__ import annotations

from dataclasses import dataclass

from .language import NULL, Array, Inline, symbol

ABI = 1
"""The number of the C interface, and of the format of the weights."""
INPUT_ERROR, SHAPE_ERROR, EXECUTION_ERROR, MODEL_ERROR, UNSUPPORTED, NO_MEMORY, CANCELLED = range(
    1, 8
)
NO_FIELD, FIRST_FIELD, SECOND_FIELD, HELP_FIELD = range(-1, 3)
MAGIC = int.from_bytes(b"anyshape", "little")
ALIGNMENT = 64
"""Of each weight, and the size of the header before them."""
MAX_SEED_DIGITS = 100


@dataclass
class Axis:
    text: str
    """As JSON."""
    symbol: int
    """Equal for the axes that are declared with the same size."""
    size: int
    """-1 unless it is fixed."""
    place: int
    """Of its size in `io`."""


@dataclass
class Spec:
    name: str
    json_name: str
    text: str
    dtype_name: str
    dtype: int
    """The 32 bits of a `DLDataType`."""
    itemsize: int
    axes: list[Axis]
    place: int
    """Of its `Tensor` in `io`."""
    number: int
    """Among the model's own inputs or outputs."""


@dataclass
class State:
    """`runtime/state.py` explains the parts. Those that a state lacks are null."""

    input: Spec
    output: Spec
    buffer: Spec
    """The argument of the compiled function."""
    axis: int
    """-1 unless it grows."""
    is_kept: bool
    first_shape: Array[int]
    carried: Spec = NULL
    length: Spec = NULL
    new_length: Spec = NULL
    offset: Spec = NULL
    new_offset: Spec = NULL
    backup: Spec = NULL
    positions: Spec = NULL
    values: Spec = NULL
    journal: int = -1


@dataclass
class Piece:
    text: str
    field: int


@dataclass
class Message:
    status: int
    pieces: list[Piece]
    cramped: State = NULL
    """The state that needs more room, if the failure is only that."""
    is_about_backup: bool = False


@dataclass
class Feature:
    """An instruction set, and what to ask the CPU or the system for it."""

    name: str
    query: int = 0
    subquery: int = 0
    register: int = 0
    bit: int = 0
    saved_state: int = 0
    """The bits of XCR0, by which the system says that it saves the registers."""
    key: str = NULL


@dataclass
class Weight:
    offset: int
    size: int
    """In bytes, with the padding after it."""
    low_sum: int
    high_sum: int
    """Fletcher's checksum."""


@dataclass
class Version:
    """The code for one family of CPUs."""

    main: int
    features: list[Feature]
    weights: list[Weight]
    messages: list[Message]
    initial: list[int]
    """For each state, the weight with its first value, or -1."""


@dataclass
class Interface:
    identity: int
    """A digest of the weights and the signature, which the file of weights also has."""
    file_bytes: int
    versions: list[Version]
    """The best first."""
    threads: int
    seed: str
    key: Spec
    arguments: list[Spec]
    """The inputs of the compiled function."""
    axes: list[Axis]
    """Of all arguments."""
    spare_names: list[str]
    argument_words: int
    io_words: int
    inputs: list[Spec]
    """The arguments that are neither state nor the key."""
    outputs: list[Spec]
    states: list[State]
    counts: Spec
    """The argument with the length of each journal."""


INTERFACE = symbol("interface", Interface)


@dataclass
class Header:
    magic: int
    abi: int
    identity: int


@dataclass
class Tensor:
    """An input or output, as it lies in `io`."""

    data: int
    dims: Inline


@dataclass
class DLTensor:
    data: int
    device: int
    rank_and_dtype: int
    shape: Array[int]
    strides: Array[int]
    byte_offset: int


@dataclass
class Managed(DLTensor):
    """A `DLManagedTensor`, followed by its shape and strides."""

    buffer: int
    deleter: int
    dims: Inline


@dataclass
class Model:
    version: Version
    threads: int
    users: int
    """The handle and the sessions."""
    cancels: int
    draws: int
    pages: int
    page_bytes: int
    weights: Array[int]
    seed: Inline
    """As text, which is empty if the system gives the keys."""


@dataclass
class Session:
    lock: int
    model: Model
    io: Array[int]
    """The arguments of the next call. It owns the buffers that are not null."""
    first: Array[Managed]
    shortest: int
    """The least length at which all states were as they are now, but for the later rows."""


@dataclass
class Call:
    model: Model
    cancels: int
    """The model's count when the call began."""
    frame: Array[int]
    io: Array[int]
    backups: Array[int]
    """For each state, a copy of the rows that the call may replace."""
    key: Inline
    """It is drawn once, however often a session must make room and try again."""
