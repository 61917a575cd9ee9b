"""The options that several commands share, and the calls that they stand for."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from .progress import progress

if TYPE_CHECKING:
    from ..dialects.graph.program import Program
    from ..driver.targets import Target
    from ..runtime.executable import Executable


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name.strip(), value


def _shape(text: str) -> tuple[str, list[str]]:
    name, sizes = assignment(text)
    sizes = sizes.strip().removeprefix("[").removesuffix("]")
    return name, re.split(r",(?![^(]*\))", sizes) if sizes else []


def count(text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise ArgumentTypeError(f"expected a whole number of at most 18 digits, not {text!r}")
    return int(text)


def add_model(parser: ArgumentParser, saved: bool = False) -> None:
    formats = "a saved executable, " * saved + "a Paddle export, or an .onnx, .pt2 or .mlir file"
    parser.add_argument("model", type=Path, metavar="MODEL", help=formats)
    parser.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="INPUT=SIZES",
        help="name, tie, bound or fix an input's sizes: 'x=batch,seq<=512,768'",
    )
    parser.add_argument("--entry", metavar="NAME", help="the function of an .mlir file to take")


def add_target(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--target", choices=["cpu", "cuda", "cuda-tf32"], default="cpu", help="(default: cpu)"
    )
    parser.add_argument(
        "--cpu",
        default="host",
        metavar="NAME",
        help="the instruction set, such as avx512, avx2 or neon (default: the best one here)",
    )
    parser.add_argument(
        "--precision", choices=["f32", "bf16"], help="what products round their operands to"
    )
    parser.add_argument(
        "--weights", choices=["f32", "bf16", "int8", "int4"], help="how weights are stored"
    )
    parser.add_argument(
        "--state",
        type=assignment,
        action="append",
        default=[],
        metavar="INPUT=OUTPUT",
        help="an output that becomes an input in a session's next call",
    )
    parser.add_argument(
        "--ragged", action="store_true", help="let map and submit run many calls as one"
    )
    parser.add_argument(
        "--threads", type=count, metavar="N", help="(default: as many as the process may use)"
    )


def target_of(args: Namespace, name: str | None = None) -> Target:
    from ..driver.targets import target_named

    return target_named(
        name or args.target, args.cpu, args.precision, args.weights, dict(args.state), args.ragged
    )


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def spare_the_model(args: Namespace) -> None:
    output = getattr(args, "output", None)
    if output and output.is_file() and args.model.is_file() and output.samefile(args.model):
        args.usage_error(f"-o {output} would overwrite the model")


def program_of(args: Namespace) -> Program:
    spare_the_model(args)
    with progress("reading the model"):
        from ..api import load

        return load(args.model, dict(args.shape), entry=args.entry)


def saved_executable(args: Namespace) -> Executable | None:
    """The executable that `args.model` names, if it names one instead of a model."""
    from ..runtime.artifact import is_artifact

    if not is_artifact(args.model):
        return None
    spare_the_model(args)
    for name in ("shape", "entry", "precision", "weights", "state", "ragged", "tune"):
        if getattr(args, name, None):
            args.usage_error(f"--{name} applies to a model, not to a saved executable")
    from ..driver.artifacts import load_executable

    return load_executable(args.model, threads=args.threads)


def executable_of(args: Namespace, program: Program, target: Target) -> Executable:
    with progress("compiling"):
        from ..api import compile

        return compile(program, target, threads=args.threads)
