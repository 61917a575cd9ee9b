"""A compiled program without its weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from . import linking
from .signature import TensorSpec
from .state import StateLayout


@dataclass(frozen=True)
class Image:
    """`code` is object files for `triple`, which use the instruction sets in `features`."""

    code: tuple[bytes, ...]
    triple: str
    features: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    weights: tuple[TensorSpec, ...]
    messages: tuple[tuple[str, str], ...]
    """For each way in which the program can fail, the error's class and its template."""
    program: str = field(default="", repr=False)
    """IR over `weights`, from which the code can be made again."""
    target: str = "cpu"
    ptx: str = field(default="", repr=False)
    kernels: Sequence[str] = ()
    """For a GPU, the kernels of `ptx` in the order in which `code` numbers them."""
    state: StateLayout | None = None
    ragged: tuple[int, Sequence[tuple[int, int]]] | None = None
    """If the code has the ragged entry: a factor, and the (input, axis) pairs whose sizes it is
    multiplied by to estimate the rows of a call.
    """
    runtime: str = field(default_factory=linking.runtime_version)

    def obstacle(self) -> str | None:
        """Why the code cannot run in this process, if it cannot."""
        if self.runtime != linking.runtime_version():
            return "was made for another release of anyshape"
        lacking = linking.lacking(self.triple, self.features)
        return f"needs {lacking}, which this machine lacks" if lacking else None
