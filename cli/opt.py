"""`anyshape-opt`: parses IR, runs passes on it, and prints the result or its code."""

from __future__ import annotations

import argparse
import gc
import io
import os
import re
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import __version__
from ..errors import Error, ModelError, UnsupportedError
from ..runtime.files import replacing

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from ..driver.ir.text import Diagnostic, Source

_SEPARATOR = "// -----"
_TARGETS = {"mlir": "cpu", "llvm": "cpu", "asm": "cpu", "ptx": "cuda", "linalg": "cpu"}
"""What `-t` can print, and the device that it is for unless an option names another."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="anyshape-opt", description="Runs passes on IR, and prints the result or its code."
    )
    add = parser.add_argument

    def flag(*names: str, help: str) -> None:
        add(*names, action="store_true", help=help)

    add("input", nargs="?", default="-", metavar="FILE", help="default: standard input")
    add("-o", "--output-file", default="-", metavar="FILE", help="default: standard output")
    add("-p", "--passes", action="append", default=[], help="passes and pipelines: a,b{x=1 y=2}")
    add(
        "-t",
        "--target",
        default="mlir",
        help="mlir (default), llvm, asm, ptx or linalg; the rest of the pipeline runs first. "
        "Options: asm{cpu=neon}, llvm{target=cuda}",
    )
    flag("--list-passes", help="list the passes and pipelines, with their options")
    flag("--split-input-file", help=f"treat each part between {_SEPARATOR!r} lines on its own")
    flag("--verify-diagnostics", help="fail unless errors match the expected-error comments")
    flag("--parsing-diagnostics", help="print syntax errors as output, and do not fail")
    flag("--print-between-passes", help="print the IR after each pass but the last")
    flag("--time-passes", "--mlir-timing", help="report the time of each pass on standard error")
    flag("--print-op-generic", "--mlir-print-op-generic", help="print ops in the generic form")
    flag("--print-debuginfo", "--mlir-print-debuginfo", help="print where each op comes from")
    flag("--print-no-properties", help="print properties as attributes, in the generic form")
    flag("--syntax-highlight", help="print in colour")
    flag("--disable-verify", help="verify neither the input nor the result of each pass")
    flag("--allow-unregistered-dialect", help="accept unknown ops in the generic form")
    flag("--no-implicit-module", help="require the input to be one builtin.module")
    add("-v", "--version", action="version", version=f"anyshape-opt {__version__}")
    return parser


def _target(text: str) -> tuple[str, dict[str, str]]:
    """The form to print, and the arguments of `emit`."""
    found = re.fullmatch(r"(\w+)(?:\{((?: *(?:cpu|target)=\w+)*) *\})?", text)
    if not found or found[1] not in _TARGETS:
        choices = ", ".join(_TARGETS)
        raise UnsupportedError(f"cannot print {text!r}: choose from {choices}, or asm{{cpu=neon}}")
    options = dict(re.findall(r"(\w+)=(\w+)", found[2] or ""))
    return found[1], {"target": _TARGETS[found[1]]} | options


def _read(path: str) -> tuple[str, str]:
    name = "<stdin>" if path == "-" else path
    data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n"), name
    except UnicodeError as error:
        raise ModelError(f"{name}: not UTF-8 text: {error}") from None


def _parts(text: str) -> Iterator[str]:
    """Each part stands on the lines that it has in the whole."""
    lines = 0
    for part in re.split(rf"^[ \t]*{_SEPARATOR}[ \t]*$", text, flags=re.MULTILINE):
        yield "\n" * lines + part
        lines += part.count("\n")


class _Run:
    """One run of the command. The compiler is imported here, so that `--help` is quick."""

    def __init__(self, args: argparse.Namespace) -> None:
        from ..driver.ir.context import new_context
        from ..driver.pass_names import named_passes

        self.args, self.out = args, io.StringIO()
        self.form, self.options = _target(args.target)
        self.passes = named_passes(args.passes)
        self.seconds = [0.0] * len(self.passes)
        self.context = new_context()
        self.context.allow_unregistered = args.allow_unregistered_dialect

    def everything(self, text: str, name: str) -> bool:
        from ..driver.ir.text import Source
        from .expectations import mismatches

        succeeded = True
        for n, part in enumerate(_parts(text) if self.args.split_input_file else [text]):
            self.out.write(f"{_SEPARATOR}\n" if n else "")
            found = self._part(source := Source(part, name))
            for x in mismatches(source, found) if self.args.verify_diagnostics else [found]:
                if x is not None:
                    print(x.text("error: "), file=sys.stderr)
                    succeeded = False
        if self.args.time_passes:
            rows = [*zip(self.seconds, (x.name for x in self.passes)), (sum(self.seconds), "total")]
            sys.stderr.writelines(f"{seconds:9.4f} s  {name}\n" for seconds, name in rows)
        return succeeded

    def _part(self, source: Source) -> Diagnostic | None:
        from xdsl.utils.exceptions import DiagnosticException, ParseError

        from ..dialects.verifier import blaming_author, verify
        from ..driver.pipeline import deep_recursion

        check = (lambda _: None) if self.args.disable_verify else partial(verify, complete=False)
        doing = "reading the IR"
        try:
            with deep_recursion():
                check(module := source.parse(self.context, not self.args.no_implicit_module))
                for n, step in enumerate(self.passes):
                    doing, start = step.name, time.perf_counter()
                    step.apply(self.context, module)
                    self.seconds[n] += time.perf_counter() - start
                    with blaming_author(f"the pass {step.name}"):
                        check(module)
                    if self.args.print_between_passes and n + 1 < len(self.passes):
                        self.out.write(f"// IR after {step.name}:\n{self._ir(module)}")
                doing = f"printing {self.form}"
                self.out.write(self._ir(module) if self.form == "mlir" else self._code(module))
        except ParseError as error:
            if not self.args.parsing_diagnostics:
                return source.diagnose(error)
            print(source.diagnose(error).text("error: "), file=self.out)
        except (Error, DiagnosticException) as error:
            return source.diagnose(error)
        except Exception as error:
            # A pass can fail so, or any code with --disable-verify. The note says which did.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            note = f"note: raised at {frame.filename}:{frame.lineno}"
            return source.diagnose(ModelError(f"{doing} failed: {error!r}\n  {note}"))
        return None

    def _ir(self, module: ModuleOp) -> str:
        from xdsl.targets.mlir import MLIRTarget

        MLIRTarget(
            print_generic_format=self.args.print_op_generic,
            print_properties_as_attributes=self.args.print_no_properties,
            print_debuginfo=self.args.print_debuginfo,
            syntax_highlight=self.args.syntax_highlight,
        ).emit(self.context, module, text := io.StringIO())
        return text.getvalue().rstrip("\n") + "\n"

    def _code(self, module: ModuleOp) -> str:
        from ..api import emit
        from ..dialects.graph.program import Program

        options: dict[str, Any] = dict(self.options)
        return emit(Program(module), self.form, **options).rstrip("\n") + "\n"


def _write(text: str, path: str) -> None:
    if path != "-":
        with replacing(path) as file:
            file.write(text.encode())
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status is 0 when done, 1 for bad IR or an unmet expectation, and 2 for bad usage."""
    args = (parser := _parser()).parse_args(argv)
    gc.disable()
    try:
        try:
            run = _Run(args)
        except Error as error:
            parser.exit(2, f"anyshape-opt: error: {error}\n")
        if args.list_passes:
            from ..driver.pass_names import listing

            _write("".join(f"{line}\n" for line in listing()), args.output_file)
            return 0
        succeeded = run.everything(*_read(args.input))
        if succeeded or args.output_file == "-":
            _write(run.out.getvalue(), args.output_file)
        return 0 if succeeded else 1
    except (Error, OSError) as error:
        cause = f"{error.filename}: {error.strerror}" if not isinstance(error, Error) else error
        print(f"anyshape-opt: error: {cause}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        gc.freeze()
        gc.enable()


if __name__ == "__main__":
    sys.exit(main())
