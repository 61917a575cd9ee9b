"""Prints a model as pd_op IR, which anyshape-opt and the other commands read.

example:
  anyshape import model.onnx -o model.mlir
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from . import options


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="write the IR here, and the weights beside it as .safetensors",
    )


def run(args: Namespace) -> None:
    from ..driver.ir.files import program_text, write_program

    program = options.program_of(args)
    if args.output:
        write_program(program, args.output)
    else:
        sys.stdout.write(program_text(program))
