"""ONNX Runtime's Python interface, so that `import anyshape as ort` is the only change."""

import enum
import os
import sys
import threading
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, ModelError, ShapeError, UnsupportedError
from ..runtime.executable import Executable
from ..runtime.signature import on_host
from . import compiler
from .targets import target_named

Array = np.ndarray[Any, Any]
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    """Accepted for code that sets it. anyshape always optimises."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Accepted for code that sets it. Kernels always run one after another."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Only `intra_op_num_threads` has an effect. The others tune parts that anyshape lacks."""

    intra_op_num_threads = 0
    inter_op_num_threads = 0
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode = ExecutionMode.ORT_SEQUENTIAL

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accepts a setting of ONNX Runtime's own executor."""


class NodeArg(NamedTuple):
    """An input or an output, as the file declares it."""

    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int


def get_available_providers() -> list[str]:
    """ONNX Runtime's names for the targets that can run here."""
    try:
        target_named("cuda").require_runnable()
    except UnsupportedError:
        return [CPU]
    return [CUDA, CPU]


def get_device() -> str:
    """`"GPU"` if the `cuda` target can run here, and else `"CPU"`."""
    return "GPU" if CUDA in get_available_providers() else "CPU"


def _chosen_providers(providers: Sequence[Any] | None) -> list[str]:
    """A provider is a name, or a name and its options. The CPU always comes last."""
    names = [x if isinstance(x, str) else x[0] for x in providers or ()]
    available = get_available_providers() if CUDA in names else [CPU]
    for name in (name for name in names if name not in available):
        warnings.warn(f"the provider {name} is not available", stacklevel=3)
    return list(dict.fromkeys([*(name for name in names if name in available), CPU]))


def _node_arg(value: Any) -> NodeArg:
    tensor = value.type.tensor_type
    element = sys.modules["onnx"].TensorProto.DataType.Name(tensor.elem_type).lower()
    shape = [
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or None
        for x in tensor.shape.dim
    ]
    return NodeArg(value.name, f"tensor({element})", shape)


class InferenceSession:
    """Compiles the model once, and again only for a call that its declarations do not cover.

    That is one in which sizes with one name differ, an initializer is overridden, or an input
    without a declared rank has a new one.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **options: Any,
    ) -> None:
        self._options = SessionOptions() if sess_options is None else sess_options
        self._providers, self._lock = _chosen_providers(providers), threading.Lock()
        if not isinstance(path_or_bytes, bytes | str | os.PathLike):
            raise InputError(f"expected a path or bytes, not a {type(path_or_bytes).__name__}")
        self._source = (
            path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes).absolute()
        )
        parsed = self._read()
        model, graph = parsed.model, parsed.model.graph
        stored = {x.name for x in graph.initializer}
        self._inputs = [_node_arg(x) for x in graph.input if x.name not in stored]
        self._overridable = [
            _node_arg(x) for x in graph.input if x.name in stored and model.ir_version >= 4
        ]
        self._unranked = [x.name for x in graph.input if not x.type.tensor_type.HasField("shape")]
        self._outputs = list(map(_node_arg, graph.output))
        self._meta = ModelMetadata(
            {x.key: x.value for x in model.metadata_props}, model.doc_string, model.domain,
            graph.doc_string, graph.name, model.producer_name, model.model_version,
        )  # fmt: skip
        self._symbols: dict[tuple[str, int], str] = {}
        """Once calls have told sizes of one name apart: a symbol for each named axis."""
        self._executables: dict[Any, Executable] = {}
        if not self._unranked:
            self._executable({}, parsed)

    def _read(self) -> Any:
        from ..frontend.onnx import parse_model, read_model

        if isinstance(self._source, bytes):
            return parse_model(self._source, "the given bytes")
        try:
            return read_model(self._source)
        except OSError as error:
            raise ModelError(f"{self._source}: {error.strerror}") from None

    def _executable(self, feed: Mapping[str, Any], parsed: Any = None) -> Executable:
        overridden = tuple(x.name for x in self._overridable if x.name in feed)
        ranks = {name: np.ndim(feed[name]) for name in self._unranked if name in feed}
        if (key := (overridden, *ranks.items())) not in self._executables:
            with self._lock:
                if key not in self._executables:
                    self._executables[key] = self._compile(
                        parsed or self._read(), overridden, ranks
                    )
        return self._executables[key]

    def _compile(
        self, parsed: Any, overridden: Sequence[str], ranks: Mapping[str, int]
    ) -> Executable:
        from ..frontend.onnx import import_model

        model = parsed.model
        for tensor in [x for x in model.graph.initializer if x.name in overridden]:
            model.graph.initializer.remove(tensor)
        for value in model.graph.input:
            shape = value.type.tensor_type.shape
            if value.name in ranks:
                shape.SetInParent()
                shape.dim.extend(type(shape).Dimension() for _ in range(ranks[value.name]))
            for axis, dim in enumerate(shape.dim):
                if (value.name, axis) in self._symbols:
                    dim.dim_param = self._symbols[value.name, axis]
        with compiler.compiling():
            program = import_model(
                parsed, path=self._source if isinstance(self._source, Path) else None
            )
        target = target_named("cuda" if self._providers[0] == CUDA else "cpu")
        threads = self._options.intra_op_num_threads
        return compiler.executable_of(program, target, threads if threads > 0 else None)

    def _tell_apart(self, feed: Mapping[str, Any]) -> bool:
        """Renames sizes that share a symbol and differ in `feed`. Says whether any did."""
        classes = {
            (x.name, axis): (self._symbols.get((x.name, axis), name), size)
            for x in (*self._inputs, *self._overridable)
            for axis, (name, size) in enumerate(zip(x.shape, np.shape(feed.get(x.name, 0))))
            if isinstance(name, str)
        }
        distinct, names = list(dict.fromkeys(classes.values())), {x for x, _ in classes.values()}
        has_formulas = not all(name.isidentifier() for name in names)
        if len(distinct) == len(names) and not has_formulas:
            return False
        with self._lock:
            self._symbols = {axis: f"n{distinct.index(x)}" for axis, x in classes.items()}
            self._executables = {}
        return True

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Array]:
        """The named outputs, or all. A nested list is taken as an array of its input's type."""
        places = {x.name: n for n, x in enumerate(self._outputs)}
        for name in (name for name in output_names or () if name not in places):
            raise InputError(f'there is no output "{name}"; the outputs are {", ".join(places)}')
        try:
            results = self._call(input_feed)
        except ShapeError:
            if not self._tell_apart(input_feed):
                raise
            results = self._call(input_feed)
        return [results[places[name]] for name in output_names] if output_names else results

    def _call(self, feed: Mapping[str, Any]) -> list[Array]:
        executable, feed = self._executable(feed), dict(feed)
        for spec in (x for x in executable.inputs if isinstance(feed.get(x.name), list | tuple)):
            try:
                feed[spec.name] = np.array(feed[spec.name], spec.dtype)
            except (TypeError, ValueError, OverflowError) as error:
                raise InputError(f'input "{spec.name}" is not an array: {error}') from None
        return list(map(on_host, executable(feed)))

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return self._meta

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_session_options(self) -> Any:
        return self._options
