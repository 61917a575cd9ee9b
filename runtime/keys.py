"""The hidden input from which a program's random ops derive their numbers."""

import ctypes
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..errors import InputError
from .signature import TensorSpec

KEY = TensorSpec("random.key", np.dtype(np.uint32), (2, 2))
"""The first row is new entropy. The second counts the calls, for ops with a seed of their own."""


def without_key(inputs: Sequence[TensorSpec]) -> list[TensorSpec]:
    return [x for x in inputs if x.name != KEY.name]


def check_seed(seed: Any) -> None:
    if seed is not None and not isinstance(seed, int | np.integer):
        raise InputError(f"seed must be an integer, not {seed!r}")


@cache
def _native_entropy() -> Callable[[bytes, int], int]:
    from .linking import runtime_address

    kinds = ctypes.c_uint64, ctypes.c_char_p, ctypes.c_uint64
    return ctypes.PYFUNCTYPE(*kinds)(runtime_address("anyshape_entropy"))


class Keys:
    """A key for each call. Without a seed the system gives them, so forked processes differ too."""

    def __init__(self, seed: int | None = None) -> None:
        check_seed(seed)
        self.seed = None if seed is None else int(seed)
        self._calls: Iterator[int] = itertools.count()

    def entropy(self, call: int) -> bytes:
        if self.seed is None:
            return os.urandom(8)
        return _native_entropy()(str(self.seed).encode(), call).to_bytes(8, "little")

    def draw(self) -> np.ndarray[Any, Any]:
        data = self.entropy(call := next(self._calls)) + call.to_bytes(8, "little")
        return np.frombuffer(data, KEY.dtype).reshape(KEY.shape)

    def inserted(self, inputs: Sequence[TensorSpec], arguments: Sequence[Any]) -> list[Any]:
        """The arguments for `inputs`, from those for all but the key."""
        arguments = list(arguments)
        for position, spec in enumerate(inputs):
            if spec.name == KEY.name:
                arguments.insert(position, self.draw())
        return arguments


class SameKey(Keys):
    """Repeats one call's numbers."""

    def __init__(self, key: np.ndarray[Any, Any]) -> None:
        super().__init__()
        self._entropy = key[0].tobytes()
        self._calls = itertools.repeat(int.from_bytes(key[1].tobytes(), "little"))

    def entropy(self, call: int) -> bytes:
        return self._entropy
