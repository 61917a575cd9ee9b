"""The constant tables that describe a model, and the records of a running one."""

from __future__ import annotations

from dataclasses import dataclass

from .language import NULL, Array, Inline

INPUT_ERROR, SHAPE_ERROR, EXECUTION_ERROR, MODEL_ERROR, UNSUPPORTED, NO_MEMORY, CANCELLED = range(
    1, 8
)
NO_FIELD, FIRST_FIELD, SECOND_FIELD, HELP_FIELD = range(-1, 3)
KEY_BYTES = 16
CPU, PINNED_CPU = 1, 3
INT, UINT, FLOAT, BFLOAT, COMPLEX, BOOL = 0, 1, 2, 4, 5, 6
"""DLPack's codes of devices and of types."""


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
    """Among the model's own inputs or outputs. For a state's part, among the arguments."""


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
class Version:
    """The code for one family of CPUs."""

    main: int
    ragged: int
    """The function that runs many calls as one, or null."""
    messages: list[Message]
    initial: list[int]
    """For each state, the weight with its first value, or -1."""


@dataclass
class Interface:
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
    row_factor: int
    row_axes: list[Axis]
    """Their sizes times the factor are about the rows that a call adds to a ragged run."""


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
    interface: Interface
    version: Version
    threads: int
    weights: Array[int]


@dataclass
class Block:
    """The memory of an argument, which snapshots share."""

    users: int
    data: int
    mapped_bytes: int
    """0 if it is from the allocator."""


@dataclass
class Snapshot:
    """All that a session holds. A call writes only to spare rows, and to elements whose old values
    a journal or a backup has. It then replaces the whole snapshot.
    """

    interface: Interface
    shortest: int
    """The least length at which all states were as they are now, but for the later rows."""
    may_append: bool
    """Whether the spare rows of the blocks that it shares are its own."""
    blocks: Array[Block]
    """For each argument. Those of the caller's inputs, and of empty ones, are null."""
    io: Inline
    """The arguments of the next call."""


@dataclass
class Session:
    lock: int
    """0, or else one more than the number of forks before it was taken."""
    model: Model
    now: Snapshot
    first: Snapshot
    call: Call
    """The one whose writes in place are neither committed nor undone."""


@dataclass
class Call:
    model: Model
    context: int
    """What the client's `anyshape_poll` needs."""
    session: Session
    is_plain: bool
    """Whether the states stand among its inputs and outputs, so that its session is its own."""
    inputs: DLTensor
    outputs: Array[Managed]
    key: int
    is_ready: bool
    """Whether `io` has the arguments, and `backups` is made."""
    next: Snapshot
    """What the session holds once the call is committed."""
    io: Array[int]
    backups: Array[int]
    """For each state, a copy of the rows that the call may replace."""
    frame: Inline


@dataclass
class Batch:
    """Calls that have the meaning of a loop. The client fills in the fields up to `context`."""

    model: Model
    count: int
    sessions: Array[Session]
    """Null, or one for each call, which is null for a plain call."""
    inputs: DLTensor
    outputs: Array[Managed]
    """The tensors of each call follow those of the one before."""
    keys: int
    """Those of a program that draws random numbers: `KEY_BYTES` for each call."""
    is_partial: bool
    """Whether to stop after the calls that run as one, and to keep those before a failure."""
    context: int
    done: int
    """How many have succeeded, and so the number of the one that has failed."""
    has_begun: bool
    """Whether a failure is that of one call."""
    calls: Array[Call]
    locked: int
    inputs_taken: int
    outputs_taken: int


@dataclass
class KnownType:
    descr: int
    dtype: int


@dataclass
class Process:
    """The addresses of the Python objects that `python.py` needs."""

    main_thread: int
    none: int
    array_type: int
    dtypes: list[KnownType]
    errors: Array[int]
    """The exception's class for each status."""
    pause: int
