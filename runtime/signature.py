"""What a program takes and gives, and the check of a call's arguments against it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from .dtypes import DType


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. A dynamic dim is a `DimExpr` in a program, and text in an executable."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{self.name}: {DType.of(self.dtype)}[{', '.join(map(str, self.shape))}]"


def order_arguments(
    inputs: Sequence[TensorSpec], args: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    """One argument for each input, from those given by position and by name."""
    names = [spec.name for spec in inputs]
    expected = f"expected {len(names)} input{'s' * (len(names) != 1)} ({', '.join(names)})"
    if len(args) > len(names):
        raise InputError(f"{expected}, but got {len(args) + len(named)}")
    for name in named:
        if name not in names[len(args) :]:
            cause = "is given twice" if name in names else "is not one of them"
            raise InputError(f'{expected}, but "{name}" {cause}')
    if missing := [name for name in names[len(args) :] if name not in named]:
        raise InputError(f"{expected}, but got no {', '.join(missing)}")
    return [*args, *(named[name] for name in names[len(args) :])]


def check_type(spec: TensorSpec, dtype: np.dtype[Any], shape: Sequence[int]) -> None:
    if dtype.newbyteorder("=") != spec.dtype:
        raise InputError(f'input "{spec.name}" must have dtype {spec.dtype}, not {dtype}')
    if len(shape) != len(spec.shape):
        raise InputError(
            f'input "{spec.name}" must have rank {len(spec.shape)} ({spec}), '
            f"but has shape {list(shape)}"
        )


def as_input(spec: TensorSpec, value: Any) -> np.ndarray[Any, Any]:
    """`value` as a dense, aligned array. It is copied only if it is not one already."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f'input "{spec.name}" is not an array: {error}') from None
    check_type(spec, array.dtype, array.shape)
    return np.require(array, spec.dtype, ["C", "A", "E"])
