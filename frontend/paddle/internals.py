"""Paddle's private API: the tracer of `to_static`, and the writer of programs."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import paddle  # pyright: ignore[reportMissingImports]
from paddle.base import framework  # pyright: ignore[reportMissingImports]
from paddle.jit.dy2static import (  # pyright: ignore[reportMissingImports]
    convert_operators,
    parameter_recorder,
    program_translator,
    utils,
)

_paddle: Any = paddle
Value: Any = _paddle.pir.Value
StaticFunction: Any = program_translator.StaticFunction
SETTLED_BY_A_CALL = ("_built", "_data_format")
"""The attributes that Paddle's layers change in their first call, without a change of meaning."""


@contextmanager
def _sizes_as_values() -> Iterator[None]:
    """Paddle rewrites `x.shape` only in source that it converts. Other code would read a -1."""
    declared = Value.shape

    def shape(x: Any) -> Any:
        is_paddle = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] == "paddle"
        return declared.fget(x) if is_paddle else convert_operators.convert_shape(x)

    Value.shape = property(shape, declared.fset)
    try:
        yield
    finally:
        Value.shape = declared


@contextmanager
def tracing() -> Iterator[Any]:
    """Inside, Paddle's ops are added to the program that this gives."""
    # Paddle's converted functions hold copies of their globals and closures, which may be old.
    program_translator._FUNCTION_CACHE._converted_static_func_caches.clear()
    program = _paddle.static.Program()
    with (
        framework._dygraph_guard(None),
        _paddle.static.program_guard(program, _paddle.static.Program()),
        utils.graph_tracing_guard(program),
        _sizes_as_values(),
    ):
        try:
            yield program
        finally:  # Paddle keeps these by the program's address, and leaves them after a failure.
            parameter_recorder._global_parameter_recorder.pop(program)
            parameter_recorder._global_inplace_map.pop(program)


def captured_tensors(program: Any) -> list[tuple[Any, Any]]:
    """The eager tensors that the traced code has read, each with its value, in order of use."""
    recorder, key = parameter_recorder._global_parameter_recorder, id(program)
    tensors = {id(x): x for x in recorder.params_dict.get(key, ())}
    return [(tensors[n], x) for n, x in recorder.tensor2value.get(key, {}).items() if n in tensors]


def latest_value(program: Any, value: Any) -> Any:
    """What `value[index] = ...` has made of `value`, or `None`."""
    return parameter_recorder._global_inplace_map.get(program, value)


def as_value(tensor: Any) -> Any:
    return convert_operators.convert_load(tensor)


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with its Python control flow as Paddle's, if its source can be read."""
    if not inspect.isfunction(function) or function.__name__ == "<lambda>":
        return function
    try:
        return program_translator.convert_to_static(function)
    except OSError:
        return function


def converted_forward(layer: Any, function: Callable[..., Any]) -> Any:
    """A context in which a call of `layer` runs its hooks and the converted `function`."""
    return utils.patch_method_guard(layer, "forward", converted(function).__get__(layer))


def has_data(tensor: Any) -> bool:
    return tensor._is_initialized()


def fetch(value: Any, position: int) -> None:
    _paddle._pir_ops.fetch(value, f"out_{position}", position)


def declared_spec(function: Any) -> Any:
    """The `input_spec` that a `StaticFunction` was given."""
    return function._input_spec


def write_program(program: Any, path: Path) -> None:
    _paddle.base.core.serialize_pir_program(program, str(path))


def layer_tables(layer: Any) -> tuple[list[dict[str, Any]], list[dict[Any, Any]]]:
    """The dicts that hold a layer's tensors, and those that hold its sublayers and hooks."""
    parts = [layer._sub_layers, layer._forward_pre_hooks, layer._forward_post_hooks]
    return [layer._parameters, layer._buffers], parts
