"""The executables of one ONNX model: that for its declared inputs, and those for other calls.

ONNX Runtime takes calls that the declarations do not cover: sizes with one name differ, an
initializer is overridden, an input has another rank, or a size of 1 is squeezed away. Each such
kind of call is a variant. One that is in the cache needs neither `onnx` nor the compiler.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from ..errors import Error, InputError, ModelError, ShapeError, UnsupportedError
from ..runtime.dtypes import DType
from ..runtime.executable import Executable, thread_count
from ..runtime.forking import ProcessLock, delaying_fork
from ..runtime.linking import build_library_early, only_linking
from ..runtime.signature import TensorSpec, check_type, order_arguments
from . import artifacts  # noqa: F401  (It registers pickling.)
from .builds import programs, storing
from .builds.background import in_background
from .collector import without_collection
from .onnx_model import OnnxModel, Replacements, contents_of
from .progress import status_line

if TYPE_CHECKING:
    import onnx

    from ..dialects.graph.program import Program
    from .size_checks import SizeChecks

MAX_PENDING = 16
"""How many variants that were imported for a call, and refused it, are remembered."""


_Dims: TypeAlias = tuple[tuple[tuple[str, int], str | int], ...]
"""A new name or size for some axes, by their input and position."""


class _Variant(NamedTuple):
    overridden: tuple[str, ...] = ()
    ranks: tuple[tuple[str, int], ...] = ()
    dims: _Dims = ()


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


@contextmanager
def _slow_path() -> Iterator[None]:
    """A section that imports the compiler, and that a user has to wait for."""
    with delaying_fork(), status_line(lambda: "anyshape is compiling", patience=1):
        build_library_early()
        with without_collection(keeps_all=True):
            from ..frontend import onnx  # noqa: F401
            from . import compiler  # noqa: F401
        yield


class Variants:
    """A call is held against a variant's shape rules first, so a bad one compiles nothing."""

    def __init__(
        self, source: Path | bytes, replacements: Replacements, target: str, threads: int | None
    ) -> None:
        thread_count(threads)
        self._target, self._threads, self._lock = target, threads, ProcessLock()
        self._executables: dict[_Variant, Executable] = {}
        self._pending: dict[_Variant, tuple[Program, SizeChecks] | Error] = {}
        with delaying_fork():
            self.declared = self._open_model(source, replacements)
        if self.declared:
            self._executables[_Variant()] = self.declared
        self.description = self._model.description
        self.inputs, self._squeezes = self.description.inputs, self.description.squeezes
        for x in (x for x in self.inputs if x.dtype is None):
            raise UnsupportedError(f"the element type {x.element} is not supported")
        self.dtypes = {x.name: DType.of(x.dtype).numpy for x in self.inputs}
        self._open = [x for x in self.inputs if x.has_default or not x.shape]

    def _open_model(self, source: Path | bytes, replacements: Replacements) -> Executable | None:
        """Gives the executable for the declared inputs, if they all have a rank."""
        storing.wait()
        known = OnnxModel.recall(source, replacements)
        if known and (known.snapshot or not known.description.has_variants):
            self._model = known
            if not known.description.has_ranks:
                return None
            if found := self._recalled(_Variant()):
                return found
        unread = [] if known and known.snapshot else [source]
        with in_background(contents_of, unread) as contents, _slow_path():
            for data in contents:
                path = source if isinstance(source, Path) else None
                self._model = OnnxModel.read(path, data, replacements)
            if known:  # Its executable may have outlasted its snapshot.
                self._model.store()
            if self._model.description.has_ranks:
                return self._recalled(_Variant()) or self._compile(
                    _Variant(), self._import(_Variant())
                )
        storing.store(self._model.unstored_bytes, self._model.store)
        return None

    def __getstate__(self) -> dict[str, Any]:
        storing.wait()
        return vars(self)

    def _key(self, variant: _Variant) -> str | None:
        return self._model.key and programs.key_for(".onnx", self._model.key, self._target, variant)

    def _recalled(self, variant: _Variant) -> Executable | None:
        storing.wait()
        if (key := self._key(variant)) and (found := programs.recall(key)):
            with only_linking():
                return Executable(found.image, found.weights, self._threads)
        return None

    def _import(self, variant: _Variant) -> Program:
        from ..frontend.onnx import import_model
        from . import compiler

        _adapt((parsed := self._model.parsed()).model, variant)
        with compiler.compiling():
            return import_model(parsed, path=self._model.path)

    def _compile(self, variant: _Variant, program: Program) -> Executable:
        from . import compiler
        from .targets import target_named

        executable = compiler.executable_of(program, target_named(self._target), self._threads)

        def remember() -> None:
            self._model.store()
            if (key := self._key(variant)) and self._model.is_current():
                programs.remember(key, executable._artifact)

        weights = sum(x.nbytes for x in executable._artifact.weights)
        storing.store(self._model.unstored_bytes + weights, remember)
        return executable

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
        arrays = order_arguments(
            [TensorSpec(x.name, self.dtypes[x.name], ()) for x in used], (), feed
        )
        for x, array in zip(used, arrays):
            shape = np.shape(array)
            spec = TensorSpec(x.name, self.dtypes[x.name], tuple(x.shape or shape))
            if isinstance(array, np.ndarray | np.generic):
                check_type(spec, array.dtype, shape)
            for axis, (dim, size) in enumerate(zip(spec.shape, shape)):
                if isinstance(dim, int) and dim != size:
                    raise ShapeError(f'axis {axis} of input "{x.name}" is {size}, not {dim}')

    def _executable(self, variant: _Variant, feed: Mapping[str, Any]) -> Executable:
        if variant in self._executables:
            return self._executables[variant]
        self._check_declared(feed)
        with self._lock(), delaying_fork():
            if variant not in self._executables:
                found = self._recalled(variant) or self._compile_for(variant, feed)
                self._executables[variant] = found
        return self._executables[variant]

    @_slow_path()
    def _compile_for(self, variant: _Variant, feed: Mapping[str, Any]) -> Executable:
        if variant not in self._pending:
            while len(self._pending) >= MAX_PENDING:
                del self._pending[next(iter(self._pending))]
            self._pending[variant] = self._prepared(variant)
        if isinstance(found := self._pending[variant], Error):
            raise copy.copy(found)
        program, checks = found
        checks.check([np.shape(feed[x.name]) for x in program.inputs])
        executable = self._compile(variant, program)
        del self._pending[variant]
        return executable

    def _prepared(self, variant: _Variant) -> tuple[Program, SizeChecks] | Error:
        from .size_checks import SizeChecks

        try:
            return (program := self._import(variant)), SizeChecks(program)
        except (InputError, ModelError, ShapeError, UnsupportedError) as error:
            return copy.copy(error)  # Without the traceback, whose frames hold the model.


def _holds(text: str, sizes: Mapping[str, int]) -> bool:
    """Whether a dim that may be a formula, such as `past + seq`, has the size that it says."""
    if text.isidentifier():
        return True
    with delaying_fork(), suppress(ShapeError):
        from ..shape_infer.dim_expr import DimExpr
        from ..shape_infer.parser import parse_dim

        dim = parse_dim(text)
        if isinstance(dim, DimExpr) and dim.symbols <= sizes.keys():
            return dim.evaluate(sizes) == sizes[text]
    return True
