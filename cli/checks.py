"""The options of `anyshape run` that turn on the accuracy checker."""

from __future__ import annotations

import shlex
import sys
import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..runtime.artifact import is_artifact
from .progress import progress

if TYPE_CHECKING:
    from ..checking import CheckedExecutable
    from ..dialects.graph.program import Program
    from ..driver.targets import Target

FAILED = 1


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("accuracy checks (each option implies --check)").add_argument
    add("--check", action="store_true", help="hold each kernel against the reference")
    add("--check-log", type=Path, metavar="FILE", help="report tensors here, not on stderr")
    add(
        "--reproducer",
        type=Path,
        metavar="FILE.mlir",
        help="write the first faulty kernel here, and its inputs to FILE.npz",
    )


def wanted(args: Namespace) -> bool:
    if (found := bool(args.check or args.check_log or args.reproducer)) and is_artifact(args.model):
        args.usage_error("--check applies to a model, not to a saved executable")
    return found


def executable_of(args: Namespace, program: Program, target: Target) -> CheckedExecutable:
    warnings.filterwarnings("ignore", "the accuracy check")  # `conclude` says it.
    with progress("compiling"):
        from ..api import compile

        log = args.check_log or True
        return compile(program, target, threads=args.threads, check=log)


def conclude(args: Namespace, executable: Any) -> int | None:
    """Names the first fault, if there is one, and gives the exit status."""
    if not executable.findings:
        return None
    first, *others = executable.findings
    lines = [f"error: {first}"]
    lines += [f"  note: the report has {len(others)} later faults"] * bool(others)
    if first.instruction and args.reproducer:
        code, inputs = first.save(args.reproducer)
        command = ["anyshape", "run", str(code), "--inputs", str(inputs), "--check"]
        command += ["--target", args.target] * (args.target != "cpu")
        command += ["--cpu", args.cpu] * (args.cpu != "host")
        lines.append(f"  help: to see it again: {shlex.join(command)}")
    elif first.instruction:
        lines.append("  help: --reproducer FILE.mlir writes this kernel and its inputs")
    print("\n".join(lines), file=sys.stderr)
    return FAILED
