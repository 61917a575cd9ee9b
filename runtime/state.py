"""How an executable keeps state: which inputs and outputs a session supplies and takes.

The compiled function has the model's inputs, and after them some of the session's own. A tensor
that is written in place is given with spare capacity, and is not among the function's outputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, NamedTuple

from .dtypes import DType
from .signature import TensorSpec

CAPACITY_MESSAGE = 'the capacity of "{0}" is too small'
"""Starts the message of the failure on which a session makes room, and calls again."""
JOURNAL_COUNTS = "state.counts"
"""The input in which each overwritten state notes how many entries its journal has."""


class Mode(StrEnum):
    CARRIED = auto()
    """The output takes the input's place."""
    UNCHANGED = auto()
    APPENDED = auto()
    """The output is the input with more rows, which are written after its own."""
    OVERWRITTEN = auto()
    """Some elements change in place. A journal has their old values, in case the call fails."""


class State(NamedTuple):
    """`axis` is the one whose length changes, if there is just one.

    The states that are appended to and have one length share a `group`. The input of that name
    has the shape `[length, 0]`, as has the output for the new length. `is_kept` says of a carried
    state that the output is proved to be the input, or to begin with it.

    A group that `slides` drops its first rows, and so starts at an `offset` in its buffers. One
    that `rewrites` may replace its last rows, as many as the session has a `backup` of.
    """

    input: str
    output: str
    mode: str = Mode.CARRIED
    axis: int | None = None
    group: str | None = None
    is_kept: bool = False
    slides: bool = False
    rewrites: bool = False

    @property
    def offset(self) -> str:
        return f"{self.group}.offset"

    @property
    def backup(self) -> str:
        return f"{self.group}.backup"

    @property
    def initial(self) -> str:
        """The weight that has the model's own first value, if there is one."""
        return f"{self.input}.initial"

    @property
    def journal(self) -> tuple[str, str]:
        """The inputs for the flat positions and the old values of what is overwritten."""
        return f"{self.input}.positions", f"{self.input}.values"


@dataclass(frozen=True)
class StateLayout:
    """`inputs` and `outputs` are the model's own."""

    states: tuple[State, ...]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    @staticmethod
    def of(listed: Sequence[Any]) -> StateLayout:
        """From its form in IR and in a manifest: the states, the inputs and the outputs."""
        states, *sides = listed
        inputs, outputs = (
            tuple(TensorSpec(name, DType.of(dtype).numpy, tuple(shape)) for name, dtype, shape in x)
            for x in sides
        )
        return StateLayout(tuple(State(*x) for x in states), inputs, outputs)

    def listed(self) -> list[Any]:
        def text(x: TensorSpec) -> list[Any]:
            shape = [n if isinstance(n, int) else str(n) for n in x.shape]
            return [x.name, DType.of(x.dtype).value, shape]

        states = [list(x._replace(mode=str(x.mode))) for x in self.states]
        return [states, list(map(text, self.inputs)), list(map(text, self.outputs))]
