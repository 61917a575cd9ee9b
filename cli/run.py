"""Runs a model or a saved executable on arrays from files, or on random ones.

examples:
  anyshape run model.onnx --dim batch=8 --dim seq=128
  anyshape run model.anyshape --inputs in.npz -o out.npz
  anyshape run model.onnx --check --reproducer fault.mlir
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import numpy as np

from ..runtime.executable import Executable
from ..runtime.signature import TensorSpec
from . import checks, options
from .arrays import Array, add_inputs, gather_inputs, write_arrays
from .cached import CachedModel
from .tables import print_tables, spec_row
from .tuning import add_tuning, tuned_target


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser, saved=True)
    add_inputs(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.npz", help="save the outputs")
    options.add_target(parser)
    add_tuning(parser)
    options.add_json(parser)
    checks.configure(parser)


def _describe(name: str, array: Array) -> dict[str, Any]:
    row, wide = spec_row(TensorSpec(name, array.dtype, array.shape)), array.astype(np.float64)
    for statistic in ("min", "mean", "max"):
        with np.errstate(all="ignore"):
            value = float(getattr(wide, statistic)()) if array.size else None
        row[statistic] = value if value is None or np.isfinite(value) else str(value)
    return row


def _prepare(args: Namespace, checked: bool) -> tuple[Any, dict[str, Array]]:
    """The executable and its inputs. Bad inputs are found before a compile."""
    if executable := options.saved_executable(args):
        return executable, gather_inputs(args, executable.inputs)
    cached = None if checked else CachedModel(args)
    if cached and (found := cached.recall()) and not found.image.obstacle():
        executable = Executable(found.image, found.weights, args.threads)
        return executable, gather_inputs(args, executable.inputs)
    program = options.program_of(args)
    inputs = gather_inputs(args, program.inputs)
    target = tuned_target(args, program)
    if cached is None:
        return checks.executable_of(args, program, target), inputs
    executable = options.executable_of(args, program, target)
    cached.remember(program, executable._artifact)
    return executable, inputs


def run(args: Namespace) -> int | None:
    executable, inputs = _prepare(args, checked := checks.wanted(args))
    outputs = dict(zip((x.name for x in executable.outputs), executable(**inputs)))
    if args.output:
        write_arrays(args.output, outputs)
    print_tables({"outputs": [_describe(*x) for x in outputs.items()]}, args.json)
    return checks.conclude(args, executable) if checked else None
