"""The executables of one ONNX model: that for its declared inputs, and those for other calls.

ONNX Runtime takes calls that the declarations do not cover: sizes with one name differ, an
initializer is overridden, an input has another rank, or a size of 1 is squeezed away. Each such
kind of call is a variant.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx

from ..dialects.base import blaming
from ..dialects.graph.program import Program
from ..errors import Error, InputError, ModelError, ShapeError, UnsupportedError
from ..frontend.onnx import import_model
from ..frontend.onnx.files import dtype_of
from ..frontend.onnx.snapshot import Snapshot, messages_in
from ..frontend.onnx.wire import ParsedModel
from ..runtime.executable import Executable
from ..runtime.forking import ProcessLock
from ..runtime.signature import TensorSpec, check_type, order_arguments
from ..shape_infer import dim_expr as dx
from ..shape_infer.parser import parse_dim
from . import compiler
from .size_checks import SizeChecks
from .targets import Target

MAX_PENDING = 16
"""How many variants that were imported for a call, and refused it, are remembered."""


class Declared(NamedTuple):
    """An input. A dim is a number, a text, or `None`. So is the shape, if it has no rank."""

    name: str
    dtype: np.dtype[Any]
    shape: list[int | str | None] | None
    has_default: bool


_Dims: TypeAlias = tuple[tuple[tuple[str, int], str | int], ...]
"""A new name or size for some axes, by their input and position."""


class _Variant(NamedTuple):
    overridden: tuple[str, ...] = ()
    ranks: tuple[tuple[str, int], ...] = ()
    dims: _Dims = ()


def declared_shape(value: onnx.ValueInfoProto) -> list[int | str | None] | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or None
        for x in value.type.tensor_type.shape.dim
    ]


def _adapt(model: onnx.ModelProto, variant: _Variant) -> None:
    for tensor in [x for x in model.graph.initializer if x.name in variant.overridden]:
        model.graph.initializer.remove(tensor)
    ranks, dims = dict(variant.ranks), dict(variant.dims)
    for value in model.graph.input:
        shape = value.type.tensor_type.shape
        if value.name in ranks:
            shape.SetInParent()
            shape.dim.extend(type(shape).Dimension() for _ in range(ranks[value.name]))
        for axis, dim in enumerate(shape.dim):
            if isinstance(new := dims.get((value.name, axis)), str):
                dim.dim_param = new
            elif new is not None:
                dim.dim_value = new


def _squeezes_all(node: onnx.NodeProto) -> bool:
    return node.op_type == "Squeeze" and not node.attribute and not any(node.input[1:])


class Variants:
    """A call is held against a variant's shape rules first, so a bad one compiles nothing."""

    def __init__(
        self, parsed: ParsedModel, path: Path | None, target: Target, threads: int | None
    ) -> None:
        self._path, self._target, self._threads, self._lock = path, target, threads, ProcessLock()
        graph = parsed.model.graph
        stored = {x.name for x in graph.initializer}
        self._executables: dict[_Variant, Executable] = {}
        self._pending: dict[_Variant, tuple[Program, SizeChecks] | Error] = {}
        inputs = [x for x in graph.input if x.name not in stored or parsed.model.ir_version >= 4]
        shapes = {x.name: declared_shape(x) for x in inputs}
        texts = [n for shape in shapes.values() for n in shape or () if isinstance(n, str)]
        is_tied = len(set(texts)) < len(texts) or not all(x.isidentifier() for x in texts)
        self._snapshot: Snapshot | None = None
        self._squeezes = any(map(_squeezes_all, messages_in(parsed.model, onnx.NodeProto)))
        if is_tied or self._squeezes or not all(shapes.values()) or not stored.isdisjoint(shapes):
            with blaming(path.name if path else graph.name):
                self._snapshot = Snapshot(parsed, path)
            parsed = self._snapshot.read()
        self.declared: Executable | None = None
        if all(shape is not None or name in stored for name, shape in shapes.items()):
            self.declared = self._executables[_Variant()] = self._compile(self._import(parsed))
        dtypes = {x.name: dtype_of(x.type.tensor_type.elem_type).numpy for x in inputs}
        self.inputs = [Declared(x, dtypes[x], shape, x in stored) for x, shape in shapes.items()]
        self._open = [x for x in self.inputs if x.has_default or not x.shape]

    def _import(self, parsed: ParsedModel) -> Program:
        with compiler.compiling():
            return import_model(parsed, path=self._path)

    def _compile(self, program: Program) -> Executable:
        return compiler.executable_of(program, self._target, self._threads)

    def __call__(self, feed: Mapping[str, Any]) -> tuple[Any, ...]:
        variant = _Variant()
        if given := [x for x in self._open if x.name in feed]:
            ranks = [(x, np.ndim(feed[x.name])) for x in given if not x.shape]
            variant = _Variant(
                tuple(x.name for x in given if x.has_default),
                tuple((x.name, rank) for x, rank in ranks if rank or x.shape is None),
            )
        if (executable := self._executables.get(variant)) is not None:
            try:
                return executable(feed)
            except ShapeError:
                if not (dims := self._told_apart(feed) + self._ones(feed)):
                    raise
        else:
            dims = self._told_apart(feed) + self._ones(feed)
        return self._executable(variant._replace(dims=dims), feed)(feed)

    def _ones(self, feed: Mapping[str, Any]) -> _Dims:
        """The dynamic axes that are 1 in `feed`, if that can change a rank."""
        return tuple(
            ((x.name, axis), 1)
            for x in (self.inputs if self._squeezes else ())
            for axis, size in enumerate(np.shape(feed.get(x.name, 0)))
            if size == 1 and (x.shape or [])[axis : axis + 1] != [1]
        )

    def _told_apart(self, feed: Mapping[str, Any]) -> _Dims:
        """Names under which only equal sizes are tied, unless the file's own fit `feed`."""
        classes = {
            (x.name, axis): (text, size)
            for x in self.inputs
            for axis, (text, size) in enumerate(zip(x.shape or (), np.shape(feed.get(x.name, 0))))
            if isinstance(text, str)
        }
        distinct, sizes = list(dict.fromkeys(classes.values())), dict(classes.values())
        if len(distinct) == len(sizes) and all(_holds(text, sizes) for text in sizes):
            return ()
        return tuple((axis, f"n{distinct.index(x)}") for axis, x in classes.items())

    def _check_declared(self, feed: Mapping[str, Any]) -> None:
        """What holds in every variant."""
        used = [x for x in self.inputs if x.name in feed or not x.has_default]
        arrays = order_arguments([TensorSpec(x.name, x.dtype, ()) for x in used], (), feed)
        for x, array in zip(used, arrays):
            shape = np.shape(array)
            spec = TensorSpec(x.name, x.dtype, tuple(x.shape or shape))
            if isinstance(array, np.ndarray | np.generic):
                check_type(spec, array.dtype, shape)
            for axis, (dim, size) in enumerate(zip(spec.shape, shape)):
                if isinstance(dim, int) and dim != size:
                    raise ShapeError(f'axis {axis} of input "{x.name}" is {size}, not {dim}')

    def _executable(self, variant: _Variant, feed: Mapping[str, Any]) -> Executable:
        if variant in self._executables:
            return self._executables[variant]
        self._check_declared(feed)
        with self._lock():
            if variant not in self._executables:
                if variant not in self._pending:
                    while len(self._pending) >= MAX_PENDING:
                        del self._pending[next(iter(self._pending))]
                    self._pending[variant] = self._prepared(variant)
                if isinstance(found := self._pending[variant], Error):
                    raise copy.copy(found)
                program, checks = found
                checks.check([np.shape(feed[x.name]) for x in program.inputs])
                self._executables[variant] = self._compile(program)
                del self._pending[variant]
        return self._executables[variant]

    def _prepared(self, variant: _Variant) -> tuple[Program, SizeChecks] | Error:
        assert self._snapshot is not None
        _adapt((parsed := self._snapshot.read()).model, variant)
        try:
            return (program := self._import(parsed)), SizeChecks(program)
        except (InputError, ModelError, ShapeError, UnsupportedError) as error:
            return copy.copy(error)  # Without the traceback, whose frames hold the model.


def _holds(text: str, sizes: Mapping[str, int]) -> bool:
    """Whether a dim that may be a formula, such as `past + seq`, has the size that it says."""
    if not text.isidentifier():
        with suppress(ShapeError):
            dim = parse_dim(text)
            if isinstance(dim, dx.DimExpr) and dim.symbols <= sizes.keys():
                return dim.evaluate(sizes) == sizes[text]
    return True
