"""The `anyshape` command.

Each subcommand is a module with a docstring for its help, `configure(parser)` and `run(args)`,
which may give an exit status. Only the one that is named is imported.
"""

import argparse
import importlib
import io
import keyword
import os
import sys
import warnings
from collections.abc import Sequence

from .. import __version__
from ..errors import Error

COMMANDS = {
    "import": "print a model as IR",
    "shapes": "print a model's symbolic shapes and constraints",
    "run": "run a model or a saved executable",
    "compile": "write a saved executable, or the generated code",
    "export": "write a C object file or WebAssembly, which run without Python",
    "quantize": "make a model faster within an error budget",
    "e2e": "run the self-checking test functions of a module",
    "explain": "report on fusion, shapes, generated code and time per kernel",
    "cache": "show or clear the cache",
}
FAILED, INTERRUPTED = 1, 130


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="anyshape",
        description="Compile a model once, and run it natively at every size.",
        epilog="example:\n  anyshape run model.onnx --dim batch=8",
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=f"anyshape {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, formatter_class=layout)
        if name in argv[:1]:
            module = importlib.import_module(f".{name}{'_' * keyword.iskeyword(name)}", __package__)
            command.description, _, command.epilog = (module.__doc__ or "").partition("\n\n")
            command.set_defaults(run=module.run, usage_error=command.error)
            module.configure(command)
    return parser


def _fail(message: object) -> int:
    print(f"error: {message}", file=sys.stderr)
    return FAILED


def main(argv: Sequence[str] | None = None) -> int:
    """Gives the exit status: 0 done, 1 bad input or a failed check, 2 bad usage, 3 skipped."""
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = _parser(argv).parse_args(argv)
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_: print(f"warning: {text}", file=sys.stderr)
            status = args.run(args)
        sys.stdout.flush()
    except Error as error:
        return _fail(error)
    except BrokenPipeError:
        # The reader has what it wanted, and Python's own flush at exit must not fail as well.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError:
        return _fail("out of memory")
    except KeyboardInterrupt:
        return INTERRUPTED
    return status or 0
