"""Quantises a model to an error budget, and prints each layer's precision and share of the error.

examples:
  anyshape quantize model.onnx --samples calls/*.npz --max-error 0.02 -o small.mlir
  anyshape quantize model.onnx --samples calls --weights int4 -o small.mlir
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from . import options
from .arrays import Array, gather_inputs
from .progress import progress
from .tables import print_tables

if TYPE_CHECKING:
    from ..dialects.graph.program import Program


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "--samples",
        type=Path,
        nargs="+",
        action="extend",
        required=True,
        metavar="FILE.npz",
        help="a file of arrays by input name for each call, or a folder of such files",
    )
    goal = parser.add_mutually_exclusive_group(required=True)
    goal.add_argument(
        "--max-error",
        type=float,
        metavar="SHARE",
        help="the relative error, in the 2-norm, that each float output may have",
    )
    goal.add_argument(
        "--weights", choices=["int8", "int4"], help="find the best codes of this width"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="FILE.mlir",
        help="write the IR here, and the weights beside it as .safetensors",
    )
    parser.add_argument(
        "--cpu",
        default="host",
        metavar="NAME",
        help="the instruction set whose costs count (default: the best one here)",
    )
    parser.add_argument(
        "--threads",
        type=options.count,
        metavar="N",
        help="(default: as many as the process may use)",
    )
    options.add_json(parser)


def layer_rows(program: Program) -> list[dict[str, Any]]:
    """The table of a quantised program. Other programs have no rows."""
    from ..quantization import layer_reports

    return [
        {
            "name": x.name,
            "precision": x.precision,
            "percent of error": None if x.share is None else round(100 * x.share, 1),
        }
        for x in layer_reports(program)
    ]


def _files(path: Path) -> list[Path]:
    found = sorted(path.glob("*.npz")) if path.is_dir() else [path]
    if not found:
        raise InputError(f"{path}: there are no samples, since this folder has no .npz file")
    return found


def _call(path: Path, program: Program) -> dict[str, Array]:
    return gather_inputs(Namespace(inputs=path, input=[], dim=[], seed=0), program.inputs)


def run(args: Namespace) -> None:
    from ..api import quantize
    from ..driver.ir.files import write_program
    from ..quantization.samples import NamedCall

    files = [file for path in args.samples for file in _files(path)]
    program = options.program_of(args)
    samples = [NamedCall(str(file), _call(file, program)) for file in files]
    goal = {"max_error": args.max_error, "weights": args.weights}
    with progress("quantising"):
        result = quantize(program, samples, **goal, cpu=args.cpu, threads=args.threads)
    write_program(result, args.output)
    print_tables({"layers": layer_rows(result)}, args.json)
