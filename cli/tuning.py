"""The option `--tune`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from . import options
from .arrays import from_archive
from .progress import progress

if TYPE_CHECKING:
    from ..dialects.graph.program import Program
    from ..driver.targets import Target


def add_tuning(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--tune",
        type=Path,
        action="append",
        default=[],
        metavar="FILE.npz",
        help="the inputs of a call on which to time candidate schedules",
    )


def tuned_target(args: Namespace, program: Program, name: str | None = None) -> Target:
    """`options.target_of`, after tuning if that was asked for."""
    target = options.target_of(args, name)
    if not args.tune:
        return target
    from ..driver.autotuner import tuned

    calls = [from_archive(path, program.inputs) for path in args.tune]
    with progress("tuning"):
        return tuned(program, target, calls, args.threads)
