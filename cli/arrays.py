"""The arrays of a run: read from files or made up, and written back."""

from __future__ import annotations

import re
import zipfile
import zlib
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from ..errors import InputError
from ..runtime.dtypes import DType
from ..runtime.files import replacing
from ..runtime.signature import TensorSpec
from . import options

Array = np.ndarray[Any, Any]

DEFAULT_SIZE = 8


def _size(text: str) -> tuple[str, int]:
    name, value = options.assignment(text)
    return name, options.count(value.strip())


def add_inputs(parser: ArgumentParser) -> None:
    repeated: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("--inputs", type=Path, metavar="FILE.npz", help="arrays, by input name")
    parser.add_argument(
        "--input", type=options.assignment, metavar="NAME=FILE.npy", help="one array", **repeated
    )
    parser.add_argument(
        "--dim",
        type=_size,
        metavar="NAME=SIZE",
        help=f"a size for random inputs (default: {DEFAULT_SIZE})",
        **repeated,
    )
    parser.add_argument("--seed", type=options.count, default=0, help="for random inputs")


def _read(path: Path | str, archive: bool) -> Any:
    try:
        with open(path, "rb") as file:
            found = np.load(file)
            if isinstance(found, np.ndarray) != archive:
                return dict(found) if archive else found
            cause = "give it with --input NAME=FILE" if archive else "give it with --inputs"
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, TokenError) as error:
        cause = str(error).partition(". ")[0]
    raise InputError(f"{path}: not an {'.npz' if archive else '.npy'} file of numbers: {cause}")


def from_archive(path: Path, specs: Sequence[TensorSpec]) -> dict[str, Array]:
    """Arrays go by name, or else by position as `in_0` or `arr_0`. Others are left alone."""
    stored, found = _read(path, archive=True), {}
    for n, spec in enumerate(specs):
        for key in [key for key in (spec.name, f"in_{n}", f"arr_{n}") if key in stored][:1]:
            found[spec.name] = stored[key]
    if specs and not found:
        names = ", ".join(x.name for x in specs)
        raise InputError(f"{path}: has {', '.join(stored) or 'nothing'}; the inputs are {names}")
    return found


def _evaluate(dim: Any, sizes: Mapping[str, int]) -> int:
    if isinstance(dim, int) or str(dim) in sizes:
        return sizes.get(str(dim), dim)
    from ..shape_infer.parser import parse_dim

    found = parse_dim(str(dim))
    return found if isinstance(found, int) else found.evaluate(sizes)


def _random(spec: TensorSpec, sizes: Mapping[str, int], rng: np.random.Generator) -> Array:
    """Integers are 0 or 1, which suits both indices and masks."""
    shape = [_evaluate(dim, sizes) for dim in spec.shape]
    try:
        if DType.of(spec.dtype).is_float:
            return rng.standard_normal(shape, np.float32).astype(spec.dtype, copy=False)
        return rng.integers(0, 2, shape, np.uint8).astype(spec.dtype)
    except (ValueError, MemoryError) as error:
        raise InputError(f'input "{spec.name}" cannot have shape {shape}: {error}') from None


def gather_inputs(args: Namespace, specs: Sequence[TensorSpec]) -> dict[str, Array]:
    """The arrays that `args` name. Inputs are random if no file is given, or if `--dim` is."""
    given = from_archive(args.inputs, specs) if args.inputs else {}
    given |= {name: _read(path, archive=False) for name, path in args.input}
    dims = [str(dim) for spec in specs for dim in spec.shape]
    symbols = {x for dim in dims for x in re.findall(r"\b[A-Za-z_]\w*\b(?!\()", dim)}
    for name in dict(args.dim).keys() - symbols:
        known = ", ".join(sorted(symbols)) or "none"
        raise InputError(f"there is no size {name}; the dynamic sizes are: {known}")
    sizes = dict.fromkeys(symbols, DEFAULT_SIZE)
    for spec in specs:
        if (array := given.get(spec.name)) is not None:
            sizes |= {str(dim): n for dim, n in zip(spec.shape, array.shape) if str(dim) in symbols}
            if spec.dtype == DType.bf16.numpy and array.dtype == "V2":
                given[spec.name] = array.view(spec.dtype)  # NumPy's files cannot name bf16.
    if given and not args.dim:
        return given
    sizes, rng = sizes | dict(args.dim), np.random.default_rng(args.seed)
    return {x.name: _random(x, sizes, rng) for x in specs if x.name not in given} | given


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Unlike `np.savez`, this takes any names and leaves the path as it is."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
