"""What a program takes and gives, and the check of a call's arguments against it."""

import itertools
import json
import sys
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


def by_position(
    inputs: Sequence[TensorSpec], args: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    """As `order_arguments`, for a call that may also have one dict of all its inputs."""
    if len(args) == 1 and type(args[0]) is dict and not named:
        return order_arguments(inputs, (), args[0])
    return order_arguments(inputs, args, named)


def shapes_help(inputs: Sequence[TensorSpec], arrays: Sequence[Any]) -> str:
    """A line with the `shapes=` under which `arrays` would fit, by naming apart what differs."""
    taken = {str(dim) for spec in inputs for dim in spec.shape}
    unused = (name for n in itertools.count() if (name := f"n{n}") not in taken)
    names: dict[tuple[str, int], int | str] = {}
    declared, mended = {}, {}
    for spec, array in zip(inputs, arrays):
        declared[spec.name] = [n if isinstance(n, int) else str(n) for n in spec.shape]
        mended[spec.name] = []
        for dim, size in zip(declared[spec.name], np.shape(array)):
            if (str(dim), size) not in names:
                is_first = isinstance(dim, str) and all(other != dim for other, _ in names)
                names[str(dim), size] = dim if is_first or dim == size else next(unused)
            mended[spec.name].append(names[str(dim), size])
    split = {dim for (dim, _), name in names.items() if str(name) != dim}
    shapes = {name: x for name, x in mended.items() if split & set(map(str, declared[name]))}
    text = json.dumps(shapes, ensure_ascii=False)
    return f"\n  help: if the model allows these sizes, load it with shapes={text}"


def check_type(spec: TensorSpec, dtype: np.dtype[Any], shape: Sequence[int]) -> None:
    if dtype.newbyteorder("=") != spec.dtype:
        raise InputError(f'input "{spec.name}" must have dtype {spec.dtype}, not {dtype}')
    if len(shape) != len(spec.shape):
        raise InputError(
            f'input "{spec.name}" must have rank {len(spec.shape)} ({spec}), '
            f"but has shape {list(shape)}"
        )


def as_input(spec: TensorSpec, value: Any) -> np.ndarray[Any, Any]:
    """`value` as a dense, aligned array with NumPy's own object for its type, copied if need be."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f'input "{spec.name}" is not an array: {error}') from None
    check_type(spec, array.dtype, array.shape)
    return np.require(array, spec.dtype, ["C", "A", "E"]).view(DType.of(spec.dtype).numpy)


def on_host(value: Any) -> np.ndarray[Any, Any]:
    """`value` as an array, copied from its device if it lies on one."""
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        is_bf16 = value.dtype is torch.bfloat16
        return value.view(torch.int16).numpy().view(DType.bf16.numpy) if is_bf16 else value.numpy()
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        try:
            return np.from_dlpack(value, device="cpu")
        except (BufferError, RuntimeError, TypeError) as error:
            raise InputError(f"a {type(value).__name__} cannot be read: {error}") from None
    return np.asarray(value)
