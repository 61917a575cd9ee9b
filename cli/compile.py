"""Compiles a model for every size of its dynamic dims.

example:
  anyshape compile model.onnx --emit asm --cpu avx2
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from . import options


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="where to write")
    parser.add_argument(
        "--emit", choices=["llvm", "asm", "ptx"], required=True, help="give the code as text"
    )
    options.add_target(parser)


def run(args: Namespace) -> None:
    from ..driver.compiler import emit

    target = "cuda" if args.emit == "ptx" else args.target
    text = emit(options.program_of(args), args.emit, target, args.cpu)
    if args.output:
        args.output.write_text(text, "utf-8")
    else:
        sys.stdout.write(text)
