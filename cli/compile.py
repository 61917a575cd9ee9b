"""Compiles a model for every size of its dynamic dims, and saves it as one file.

examples:
  anyshape compile model.onnx -o model.anyshape
  anyshape compile model.onnx --emit asm --cpu avx2
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..runtime import artifact
from ..runtime.executable import thread_count
from ..runtime.files import replacing
from . import options
from .cached import CachedModel
from .progress import progress
from .tuning import add_tuning, tuned_target


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="where to write")
    parser.add_argument(
        "--emit",
        choices=["llvm", "asm", "ptx", "linalg"],
        help="give the generated code as text instead",
    )
    options.add_target(parser)
    add_tuning(parser)


def _save(args: Namespace) -> None:
    """Nothing is linked, so the code may be for another machine."""
    thread_count(args.threads)
    if found := (cached := CachedModel(args)).recall():
        with replacing(args.output) as file:
            artifact.write(file, found._replace(threads=args.threads))
        return
    program = options.program_of(args)
    target = tuned_target(args, program)
    with progress("compiling"):
        from ..driver.compiler import build

        with replacing(args.output) as file:
            made = build(program, target)
            artifact.write(file, found := artifact.Artifact(made.image, made.weights, args.threads))
        cached.remember(program, found)


def _emit(args: Namespace) -> None:
    from ..api import emit

    program = options.program_of(args)
    target = "cuda" if args.emit == "ptx" and args.target == "cpu" else args.target
    chosen = tuned_target(args, program, target)
    with progress("compiling"):
        text = emit(program, args.emit, chosen)
    if args.output:
        with replacing(args.output) as file:
            file.write(text.encode())
    else:
        sys.stdout.write(text)


def run(args: Namespace) -> None:
    if not (args.output or args.emit):
        args.usage_error("say where to save it with -o FILE, or print code with --emit")
    (_emit if args.emit else _save)(args)
