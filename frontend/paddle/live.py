"""Traces a live Paddle layer or function, and imports the trace."""

import inspect
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import paddle as _paddle  # pyright: ignore[reportMissingImports]

from ...dialects.graph.program import Program
from ...errors import Error, InputError, ModelError, UnsupportedError
from ...runtime.dtypes import DType
from ..stated_shapes import Shapes
from . import internals, statistics, translate
from .files import Array, Body, Node, read_program
from .writes import check_writes, find_aliases, written_by

paddle: Any = _paddle
InputSpec: Any = paddle.static.InputSpec

TRACING = threading.RLock()
"""Paddle's static mode is the whole process's."""
DECLARED_SPEC = "input_spec"
"""The attribute in which a wrapped function keeps the specs that it was given."""


@dataclass(frozen=True)
class Output:
    """Stands for a tensor in the structure that a function returns."""

    position: int


@dataclass
class Trace:
    name: str
    body: Body
    captured: dict[str, Any]
    """The eager tensors that it reads, by the names of their `parameter` ops."""
    result: Any
    """What the function returns, with an `Output` for each tensor."""
    tracked: list[int]
    """The outputs whose `stop_gradient` is false."""


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Through lists, tuples and dicts, in their own order."""
    if isinstance(tree, dict):
        mapped = tree.copy()
        for key, x in tree.items():
            mapped[key] = map_leaves(function, x)
        return mapped
    if not isinstance(tree, list | tuple):
        return function(tree)
    items = [map_leaves(function, x) for x in tree]
    kind: Any = type(tree)
    return kind(*items) if hasattr(tree, "_fields") else kind(items)


def dtype_of(tensor: Any) -> np.dtype[Any]:
    return DType.of(str(tensor.dtype).removeprefix("paddle.")).numpy


def _copy_of(tensor: Any) -> Array:
    return tensor.numpy().view(dtype_of(tensor))


def _placeholder(spec: Any) -> Any:
    if not isinstance(spec, InputSpec):
        return spec
    value = paddle.static.data(spec.name, spec.shape, spec.dtype)
    value.stop_gradient = spec.stop_gradient
    return value


def _fetched(result: Any, outputs: list[Any]) -> Any:
    def fetch(x: Any) -> Any:
        if isinstance(x := internals.as_value(x), internals.Value):
            internals.fetch(x, len(outputs))
            outputs.append(x)
            return Output(len(outputs) - 1)
        if not isinstance(x, Number | str | np.ndarray | None):
            raise UnsupportedError(
                f"a {type(x).__name__} cannot be returned\n"
                "  help: return tensors, in lists, tuples or dicts"
            )
        return x

    return map_leaves(fetch, result)


def _run(function: Callable[..., Any], args: Any, named: Any, name: str) -> Any:
    try:
        return internals.converted(function)(*args, **named)
    except Error:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip()}"
        raise ModelError(f"{name}: Paddle cannot trace this: {cause}") from error


def trace(
    function: Callable[..., Any], args: Sequence[Any], named: Mapping[str, Any], name: str
) -> Trace:
    """Calls `function` in Paddle's static mode. Each named `InputSpec` becomes an input."""
    with TRACING, internals.tracing() as program, tempfile.TemporaryDirectory() as folder:
        args, named = map_leaves(_placeholder, (args, named))
        inputs: list[Any] = []
        map_leaves(inputs.append, (args, named))
        result = _fetched(_run(function, args, named, name), outputs := [])
        captured = internals.captured_tensors(program)
        for value in (*inputs, *(x for _, x in captured)):
            is_value = isinstance(value, internals.Value)
            if is_value and (latest := internals.latest_value(program, value)) is not None:
                paddle.assign(latest, value)
        tensors = {value.name: x for x, value in captured}
        if len(tensors) < len(captured):
            raise UnsupportedError(f"{name}: two of its tensors have the same name")
        internals.write_program(program, path := Path(folder, "program.json"))
        body = read_program(path, shown_as=Path(name))
        tracked = [n for n, x in enumerate(outputs) if not x.stop_gradient]
    statistics.expose_updates(body)
    return Trace(name, body, tensors, result, tracked)


@dataclass
class Functional:
    """A trace without state: its weights are inputs, and what it changes in place is returned."""

    program: Program
    weights: dict[str, Any]
    """The eager tensor for each input that follows the function's own."""
    written: list[str]
    """The inputs whose new values follow the function's outputs."""


def import_functional(found: Trace) -> Functional:
    """Weights are named by position, so that equal layers share their cached code."""
    check_writes(found.body, found.name)
    own = [x for x in found.body.nodes if x.kind == "data"]
    used = {n for x in found.body.walk() for n in x.operands}
    stored = [x for x in found.body.nodes if x.kind == "parameter" and x.attrs["stored"]]
    lifted, weights = [], {}
    for node in (x for x in stored if x.results[0] in used):
        weights[name := f"weight.{len(weights)}"] = found.captured[node.attrs["name"]]
        lifted.append(replace(node, kind="data", attrs={"name": name}))
    moved = set(map(id, (*own, *stored)))
    rest = [x for x in found.body.nodes if id(x) not in moved]
    aliases = find_aliases(found.body)
    changed = {aliases.get(n, n) for n in map(written_by, found.body.walk()) if n}
    written = [x for x in (*own, *lifted) if x.results[0] in changed]
    count = sum(x.kind == "fetch" for x in rest)
    fetches = [
        Node("fetch", x.results, [], [], {"col": count + n}, []) for n, x in enumerate(written)
    ]
    body = Body([], [*own, *lifted, *rest, *fetches])
    program = translate(body, found.name, dict, {}, statistics.HANDLERS)
    return Functional(program, weights, [x.attrs["name"] for x in written])


def unwrapped(model: Any) -> tuple[Callable[..., Any], tuple[Any, ...], Any]:
    """The plain function of a layer, method or function; its `self`, if any; and its specs."""
    function = model.forward if isinstance(model, paddle.nn.Layer) else model
    if isinstance(function, internals.StaticFunction):
        function, spec = function.dygraph_function, internals.declared_spec(function)
    else:
        spec = getattr(function, DECLARED_SPEC, None)
    owner = (function.__self__,) if inspect.ismethod(function) else ()
    function = getattr(function, "__func__", function)
    return getattr(function, "dygraph_function", function), owner, spec


def _named_specs(specs: Sequence[Any], parameters: Sequence[str]) -> list[Any]:
    """Each spec without a name gets that of its parameter. A tensor stands for its own shape."""
    taken: set[str] = set()

    def with_name(spec: Any, name: str) -> Any:
        if isinstance(spec, InputSpec):
            name = spec.name or name
        elif not isinstance(spec, paddle.Tensor):
            return spec
        taken.add(name := f"{name}_{len(taken)}" if name in taken else name)
        return InputSpec(spec.shape, spec.dtype, name, spec.stop_gradient)

    names = [*parameters, *["input"] * len(specs)]
    return [map_leaves(lambda x, name=name: with_name(x, name), x) for x, name in zip(specs, names)]


def import_live(model: Any, input_spec: Sequence[Any] | None, shapes: Shapes) -> Program:
    """The program of a layer or function, with a copy of its weights as they are now."""
    function, owner, declared = unwrapped(model)
    name = getattr(function, "__qualname__", type(function).__name__)
    specs = declared if input_spec is None else input_spec
    if not isinstance(specs, list | tuple):
        raise InputError(
            f"{name}: input_spec must be a list with a paddle.static.InputSpec for each input, "
            f"not {specs!r}"
        )
    args = _named_specs(specs, list(inspect.signature(function).parameters)[len(owner) :])
    if isinstance(model, paddle.nn.Layer) and owner:
        with internals.converted_forward(model, function):
            found = trace(model, args, {}, name)
    else:
        found = trace(function, [*owner, *args], {}, name)
    weights = {key: _copy_of(x) for key, x in found.captured.items() if internals.has_data(x)}
    return translate(found.body, name, lambda: weights, shapes, statistics.HANDLERS)
