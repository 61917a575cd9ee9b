"""Runs the self-checking test functions of a module, or generated tests of matrix products.

examples:
  anyshape e2e tests.mlir
  anyshape e2e --matmul i8:i32 f32 --size 7x300x65 --profile
"""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from functools import partial
from pathlib import Path

from ..errors import ModelError
from . import options

FAILED, SKIPPED = 1, 3
DEFAULT_DELTA = 1e-5


def _delta(text: str) -> float:
    if not float(text) >= 0:
        raise ArgumentTypeError(f"must not be negative, unlike {text}")
    return float(text)


def _size(text: str) -> tuple[int, ...]:
    if text.count("x") != 2:
        raise ArgumentTypeError(f"expected rows, depth and columns, such as 7x300x65, not {text!r}")
    return tuple(map(options.count, text.split("x")))


def configure(parser: ArgumentParser) -> None:
    add, source = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
    source.add_argument("file", nargs="?", type=Path, metavar="FILE.mlir")
    source.add_argument(
        "--matmul",
        nargs="*",
        metavar="TYPE[:ACCUMULATOR]",
        help="generate tests of matrix products (default: of every usual type)",
    )
    add("--size", type=_size, action="append", metavar="MxKxN", help="a size for --matmul")
    add("--print", action="store_true", help="print the module instead of running it")
    add("--filter", default="", metavar="TEXT", help="run the tests whose names contain this")
    add(
        "--require-exact-results",
        action=BooleanOptionalAction,
        help="(default: yes, unless a delta is given)",
    )
    add(
        "--acceptable-fp-delta",
        type=_delta,
        metavar="DELTA",
        help=f"how far floats may differ if they need not be exact (default: {DEFAULT_DELTA})",
    )
    add(
        "--max-elements-to-check",
        type=options.count,
        default=10_000,
        metavar="N",
        help="of each matrix product; 0 for all (default: %(default)s)",
    )
    add("--profile", action="store_true", help="print each test's time to compile and to run")
    options.add_target(parser)


def run(args: Namespace) -> int | None:
    from ..api import compile
    from ..checking import matmuls
    from ..checking.e2e import Suite
    from ..checking.expectations import Expectations
    from ..checking.scopes import printable
    from ..driver.ir.files import read_text, read_weights
    from ..driver.ir.text import Source

    if args.file and args.size:
        args.usage_error("--size applies to --matmul")
    if args.file:
        source = Source(text := read_text(args.file), str(args.file))
    else:
        text = matmuls.matmul_tests(args.matmul or matmuls.TYPES, args.size or matmuls.SHAPES)
        source = Source(text, "<matmul>")
    if args.print:
        print(text, end="")
        return None
    exact, delta = args.require_exact_results, args.acceptable_fp_delta
    if exact is not None:
        delta = None if exact else DEFAULT_DELTA if delta is None else delta
    suite = Suite(
        source,
        partial(compile, target=options.target_of(args), threads=args.threads),
        Expectations(delta, args.max_elements_to_check),
        partial(read_weights, args.file) if args.file else None,
    )
    if missing := suite.missing_features():
        print(printable(f"skipped: this CPU lacks {', '.join(missing)}"))
        return SKIPPED
    if not (names := [name for name in suite.tests if args.filter in name]):
        which = f" whose name contains {args.filter!r}" if args.filter else ""
        raise ModelError(f"{source.name}: there is no test{which}")
    failed = 0
    for outcome in map(suite.run, names):
        line = f"{'FAIL' if outcome.failure else 'PASS'} {outcome.name}"
        line += f": {outcome.description}" if outcome.description else ""
        if args.profile:
            line += (
                f" (compile {1e3 * outcome.compiling:.0f} ms, run {1e3 * outcome.running:.3f} ms)"
            )
        details = outcome.failure.split("\n") if outcome.failure else []
        print("\n  ".join(printable(x.expandtabs()) for x in [line, *details]), flush=True)
        failed += bool(outcome.failure)
    print(f"{len(names) - failed} passed, {failed} failed")
    return FAILED if failed else None
