"""Checks the calls that a user gives as samples, and runs programs on them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.func import FuncOp

from ..dialects.base import blaming
from ..dialects.function import input_specs
from ..errors import InputError
from ..reference.interpreter import input_sizes
from ..runtime.dtypes import DType
from ..runtime.executable import Executable
from ..runtime.keys import Keys, without_key
from ..runtime.signature import TensorSpec, as_input, on_host, order_arguments
from .layers import Array

MAX_HELD_OUT = 32
"""Their exact outputs stay in memory."""
_HELP = "\n  help: give a list of calls, each a tuple or a dict of the program's inputs"


class NamedCall(NamedTuple):
    """A call that errors refer to by `name`, and not by its position."""

    name: str
    inputs: Any


class Sample(NamedTuple):
    """`sizes` has the value of each symbol of the inputs."""

    name: str
    seed: int
    arrays: list[Array]
    sizes: dict[str, int]

    def run(self, executable: Executable, more: Sequence[Array] = ()) -> tuple[Array, ...]:
        """The outputs. Any random numbers are the same in each run of one sample."""
        executable.reseed(self.seed)
        with blaming(self.name):
            return executable(*self.arrays, *more)


def _checked(spec: TensorSpec, value: Any) -> Array:
    array = as_input(spec, value if isinstance(value, list | tuple) else on_host(value))
    if DType.of(spec.dtype).is_float and np.isnan(array).any():
        raise InputError(f'input "{spec.name}" holds NaN')
    return array


def _sample(function: FuncOp, name: str, seed: int, call: Any) -> Sample:
    specs = without_key(all_specs := input_specs(function))
    if isinstance(call, Mapping):
        given = order_arguments(specs, (), call)
    else:
        given = order_arguments(specs, call if isinstance(call, list | tuple) else [call], {})
    arrays = list(map(_checked, specs, given))
    return Sample(name, seed, arrays, input_sizes(function, Keys(0).inserted(all_specs, arrays)))


def checked_samples(function: FuncOp, calls: Any) -> list[Sample]:
    """A call is a tuple or a dict of arrays, or one array."""
    is_one_call = isinstance(calls, Mapping | str | bytes) or hasattr(calls, "shape")
    if calls is not None and (is_one_call or not isinstance(calls, Iterable)):
        raise InputError(f"samples must be a list of calls, not a {type(calls).__name__}{_HELP}")
    found = []
    for position, call in enumerate(calls or ()):
        name, inputs = call if isinstance(call, NamedCall) else (f"sample {position}", call)
        with blaming(name):
            found.append(_sample(function, name, position, inputs))
    if not found:
        raise InputError(f"there are no samples, and quantize needs at least one{_HELP}")
    if found[0].arrays and not any(x.size for sample in found for x in sample.arrays):
        raise InputError("the inputs of all samples are empty")
    return found


def split(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """The samples to calibrate on, and those to judge by, which are spread evenly among them."""
    count = min((len(samples) + 1) // 2, MAX_HELD_OUT)
    held = {n * len(samples) // count for n in range(count)}
    return [x for n, x in enumerate(samples) if n not in held], [samples[n] for n in sorted(held)]
