"""The public functions. `load_executable` needs no compiler, so it is in `driver/artifacts.py`."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TextIO, overload

import numpy as np
from xdsl.dialects import get_all_dialects
from xdsl.ir import Dialect

from . import te
from .checking.executable import CheckedExecutable
from .dialects.function import entry_function, input_specs
from .dialects.graph.program import Program, with_module
from .driver import artifacts, autotuner, compiler, pipeline  # noqa: F401  (`artifacts` registers pickling.)
from .driver.collector import without_collection
from .driver.ir.context import own_dialects
from .driver.ir.files import parse_program
from .driver.libraries import Library
from .driver.loading import load_program
from .driver.pass_names import Passes
from .driver.plugins import add_dialect
from .driver.targets import Target, target_named
from .errors import InputError
from .frontend.functions import as_program
from .frontend.stated_shapes import Shapes
from .quantization.metrics import Metric
from .quantization.quantizer import quantize_program
from .reference.interpreter import run_function
from .runtime.executable import Executable
from .runtime.forking import delaying_fork
from .runtime.keys import Keys, check_seed
from .runtime.linking import build_library_early
from .runtime.signature import as_input, order_arguments
from .transforms.differentiation import GradPass
from .transforms.precision.formats import WeightFormat
from .transforms.shapes.inlining import keep_only
from .transforms.shapes.passes import BindIOPass

if TYPE_CHECKING:
    from jax.export import Exported
    from onnx import ModelProto
    from torch.export import ExportedProgram


@delaying_fork()
@without_collection(keeps_all=True)
def load(
    path: str | os.PathLike[str] | bytes | ModelProto | ExportedProgram | Exported | Callable,
    shapes: Shapes | None = None,
    *,
    entry: str | None = None,
    input_spec: Sequence[Any] | None = None,
) -> Program:
    """Reads a Paddle export (or its folder), an `.mlir` file, an ONNX model (its file, bytes or
    `ModelProto`), a `torch.export` program (or its `.pt2` file), or what `jax.export` gives.
    An `.mlir` file has anyshape's IR, linalg, loops over memrefs, or StableHLO.

    `shapes` gives sizes for inputs, by name: `{"x": ["batch", "seq <= 512", 768]}`. A number fixes
    a size, equal names tie sizes together, and `None` leaves a size as it is. They override
    what an ONNX or Paddle file declares, unless the model's ops need that.

    `entry` picks one of the functions of an `.mlir` file. A live Paddle layer or function is traced
    with `input_spec`, as by `paddle.jit.save`.
    """
    if shapes is not None and not isinstance(shapes, Mapping):
        hint = "\n  help: a Paddle model's parameters are found beside it" * isinstance(
            shapes, str | os.PathLike
        )
        raise InputError(f"shapes must be a dict of the inputs' shapes, not {shapes!r}{hint}")
    build_library_early()
    return load_program(path, shapes, entry, input_spec)


@delaying_fork()
@without_collection()
def parse(
    text: str, weights: Mapping[str, Any] | None = None, *, entry: str | None = None
) -> Program:
    """The program in a text of IR at any stage. `weights` has the arrays that it names."""
    if not isinstance(text, str):
        raise InputError(f"expected IR as a str, not a {type(text).__name__}")
    program = parse_program(text.removeprefix("\ufeff").replace("\r\n", "\n"), entry=entry)
    program.weights.update({name: np.asarray(x) for name, x in (weights or {}).items()})
    return program


def register_dialect(dialect: Dialect) -> None:
    """Lets this process parse the ops of `dialect`, as if a plug-in offered it."""
    if not isinstance(dialect, Dialect):
        raise InputError(f"expected an xDSL Dialect, not a {type(dialect).__name__}")
    if dialect.name in own_dialects() | get_all_dialects():
        raise InputError(f"there is a dialect {dialect.name} already")
    add_dialect(dialect)


def _program(source: Program | te.Function, entry: str | None) -> Program:
    program = as_program(source)
    if entry is None:
        return program
    keep_only(module := compiler.module_of(program), entry)
    return with_module(program, module)


def run_passes(program: Program | te.Function, passes: Passes) -> Program:
    """A new program, after `passes`: names of passes or pipelines, or instances of `ModulePass`.

    The IR is verified after each pass that is not anyshape's own.
    """
    chosen = compiler.passes_for(program := as_program(program), passes)
    with compiler.compiling():
        return with_module(program, pipeline.run_passes(chosen, compiler.module_of(program)))


def grad(
    program: Program | te.Function, wrt: str | Sequence[str] | None = None, *, of: str | None = None
) -> Program:
    """A program with the same outputs, and then the gradient of the first for each name in `wrt`.

    Those are names of inputs or weights, by default of all float inputs. `of` names another
    output. It must have one element. The gradient for `x` is called `x.grad`.
    """
    names = [wrt] if isinstance(wrt, str) else wrt
    if names is not None and not (
        isinstance(names, Collection) and names and all(isinstance(x, str) for x in names)
    ):
        raise InputError(f"wrt must list names of inputs or weights, not {wrt!r}")
    program = as_program(program)
    with compiler.compiling():
        passes = [BindIOPass(), GradPass(tuple(names or ()), of, pullbacks=program.pullbacks)]
        return with_module(program, compiler.primitives_of(program, passes))


def quantize(
    program: Program | te.Function,
    samples: Iterable[Any],
    max_error: float | None = None,
    *,
    metric: Metric | None = None,
    weights: str | None = None,
    cpu: str = "host",
    threads: int | None = None,
) -> Program:
    """A program with the same inputs and outputs, whose products use narrower arithmetic.

    `samples` are typical calls: each a tuple or a dict of arrays, or one array.

    With `max_error`, each layer gets the arithmetic that is cheapest on `cpu` while the relative
    error of each float output, in the 2-norm, stays within that on held-out samples. Or
    `metric(exact, quantised)` gives the error, from one call's two tuples of outputs. If nothing
    can be gained, a warning says so and `program` comes back.

    With `weights="int4"` or `"int8"`, all layers get the most accurate codes of that width.
    """
    return quantize_program(
        as_program(program),
        samples,
        max_error=max_error,
        metric=metric,
        weights=weights,
        cpu=cpu,
        threads=threads,
    )


def emit(
    program: Program | te.Function,
    form: str,
    target: str | Target | None = None,
    *,
    passes: Passes | None = None,
    cpu: str = "host",
    entry: str | None = None,
    precision: str | None = None,
    weights: str | WeightFormat | None = None,
    state: Mapping[str, str] | None = None,
) -> str:
    """The generated code as text: `"llvm"`, `"asm"` or `"ptx"`, or upstream MLIR with `"linalg"`.

    The target is by default `"cuda"` for PTX, and else `"cpu"`. The rest is as in `compile`.
    """
    chosen = target_named(
        target or ("cuda" if form == "ptx" else "cpu"), cpu, precision, weights, state
    )
    with compiler.compiling():
        if form == "linalg":
            return compiler.as_linalg(_program(program, entry), chosen, passes)
        return chosen.emit(compiler.lower(_program(program, entry), chosen, passes), form)


@overload
def compile(
    program: Program | te.Function,
    target: str | Target = ...,
    *,
    check: Literal[False] = ...,
    **options: Any,
) -> Executable: ...
@overload
def compile(
    program: Program | te.Function,
    target: str | Target = ...,
    *,
    check: Literal[True] | str | os.PathLike[str] | TextIO,
    **options: Any,
) -> CheckedExecutable: ...
@delaying_fork()
def compile(  # pyright: ignore[reportInconsistentOverload]
    program: Program | te.Function,
    target: str | Target = "cpu",
    *,
    threads: int | None = None,
    passes: Passes | None = None,
    cpu: str = "host",
    entry: str | None = None,
    precision: str | None = None,
    weights: str | WeightFormat | None = None,
    state: Mapping[str, str] | None = None,
    ragged: bool = False,
    seed: int | None = None,
    tune: Sequence[Any] | None = None,
    tune_seconds: float = autotuner.SECONDS,
    check: bool | str | os.PathLike[str] | TextIO = False,
) -> Executable | CheckedExecutable:
    """Native code for every size of the program's dynamic dims.

    `threads` defaults to as many as the process may use. `cpu` holds the code to an
    instruction set, such as `"avx2"` or `"neon"`. `entry` picks one of several functions.

    `precision="bf16"` lets products and convolutions round their operands to bf16. `weights` stores
    their weights in `"bf16"`, `"int8"` or `"int4"`. Inputs and outputs keep their types.

    `state` maps inputs to the outputs that become them in the next call of a `session`.
    `ragged` lets the executable's `map` and `submit` run calls of different sizes as one.
    `seed` makes the series of calls repeat its random numbers, on any number of threads.

    `tune` lists calls, on which candidate schedules are timed for about `tune_seconds` at most.
    The result still runs at every size.

    `passes` has names or instances of passes, to run in place of the usual optimisations. They see
    primitives, except for those that stand before a `"to-primitives"` in the list.

    With `check`, each call also holds every kernel against the reference, and reports its tensors
    to standard error, or to the file or stream that `check` is.
    """
    program = _program(program, entry)
    chosen = target_named(target, cpu, precision, weights, state, ragged)
    check_seed(seed)
    if tune is not None:
        chosen = autotuner.tuned(program, chosen, tune, threads, passes, tune_seconds)
    if not check:
        executable = compiler.executable_of(program, chosen, threads, passes)
        executable.reseed(seed)
        return executable
    if not isinstance(check, bool | str | os.PathLike) and not hasattr(check, "write"):
        raise InputError(f"check must be True, a path or a stream, not {check!r}")
    return CheckedExecutable(program, chosen, log=check, threads=threads, passes=passes, seed=seed)


def link(module: te.Module, target: str | Target = "cpu", **options: Any) -> Library:
    """Native code for each function of `module`. The options are those of `compile`."""
    if not isinstance(module, te.Module):
        raise InputError(f"expected what te.ModuleBuilder builds, not a {type(module).__name__}")
    functions = {name: compile(x, target, **options) for name, x in module.functions.items()}
    return Library(module.name, functions)


def interpret(
    program: Program | te.Function, /, *args: Any, **named: Any
) -> tuple[np.ndarray[Any, Any], ...]:
    """The outputs of `program`, from NumPy. Each op works in f64 and rounds its result once."""
    program = as_program(program)
    inputs = program.inputs
    arrays = list(map(as_input, inputs, order_arguments(inputs, args, named)))
    module = compiler.primitives_of(program)
    function, weights = entry_function(module), compiler.with_derived(program.weights, module)
    return run_function(function, weights, Keys().inserted(input_specs(function), arrays))
