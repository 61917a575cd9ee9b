"""A compiled program without its weights."""

from dataclasses import dataclass

from .. import errors
from . import frame
from .signature import TensorSpec


@dataclass(frozen=True)
class Image:
    """`code` is an object file for `triple`, and uses the instruction sets in `features`."""

    code: bytes
    triple: str
    features: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    weights: tuple[TensorSpec, ...]
    messages: tuple[tuple[str, str], ...]
    """For each way in which the program can fail, the error's class and its template."""

    def error(self, status: int, first: int, second: int) -> errors.Error:
        if status == frame.OUT_OF_MEMORY:
            return errors.ExecutionError(f"out of memory: {first:,} bytes could not be allocated")
        if status == frame.OVERFLOW:
            return errors.ShapeError(f"a size from {first} and {second} needs more than 64 bits")
        kind, template = self.messages[status - frame.MESSAGES]
        error = errors.ShapeError if kind == "shape" else errors.ExecutionError
        return error(template.format(first, second))
