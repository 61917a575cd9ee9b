"""ONNX Runtime's Python interface, so that `import anyshape as ort` is the only change."""

import enum
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, UnsupportedError
from ..runtime import cache
from ..runtime.forking import delaying_fork
from ..runtime.signature import on_host
from .builds import programs
from .onnx_description import Declared, ModelMetadata
from .onnx_variants import Variants

Array = np.ndarray[Any, Any]
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_MARKER = np.zeros((0,) * 3, bool)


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
    """The thread count and added initializers count. The rest tunes parts that anyshape lacks."""

    intra_op_num_threads = 0
    inter_op_num_threads = 0
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    initializers: Mapping[str, Array] = {}

    def add_initializer(self, name: str, value: Any) -> None:
        """Replaces the model's weight `name` by an array, or by an `OrtValue`."""
        array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
        self.initializers = {**self.initializers, name: array}

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Accepts a setting of ONNX Runtime's own executor."""


class NodeArg(NamedTuple):
    """An input or an output, as the file declares it."""

    name: str
    type: str
    shape: list[int | str | None]


def get_available_providers() -> list[str]:
    """ONNX Runtime's names for the targets that can run here."""
    try:
        with delaying_fork():
            from ..runtime.cuda.device import current_device

            current_device()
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


def _node_arg(value: Declared, inferred: Sequence[int | str | None] = ()) -> NodeArg:
    """`inferred` stands for a shape that the file leaves out."""
    shape = inferred if value.shape is None else value.shape
    return NodeArg(value.name, f"tensor({value.element.lower()})", list(shape))


def _probe(names: Sequence[str]) -> bytes:
    """A model whose outputs are initializers with these names."""
    import onnx

    graph = onnx.helper.make_graph(
        [],
        "initializers",
        [],
        list(map(onnx.helper.make_empty_tensor_value_info, names)),
        [onnx.numpy_helper.from_array(_MARKER, name) for name in names],
    )
    opsets = [onnx.helper.make_opsetid("", 17)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def _added_initializers(options: Any, names: Sequence[str]) -> Mapping[str, Array]:
    """ONNX Runtime's own options do not show theirs, so it is given a model that outputs them."""
    runtime = sys.modules.get("onnxruntime")
    if not names or not type(options).__module__.startswith("onnxruntime.") or runtime is None:
        added = getattr(options, "initializers", {})
        return {name: added[name] for name in names if name in added}
    probe = cache.fetch(programs.key_for(".onnx", "probe", names), partial(_probe, names))
    quiet = {"optimized_model_filepath": "", "enable_profiling": False}  # They write files.
    before = {name: getattr(options, name) for name in quiet}
    try:
        for name, value in quiet.items():
            setattr(options, name, value)
        found = runtime.capi.onnxruntime_inference_collection.InferenceSession(
            probe, options, [CPU]
        ).run(None, {})
    except Exception as error:  # Its errors have no common base.
        raise UnsupportedError(f"these session options cannot be honoured: {error}") from None
    finally:
        for name, value in before.items():
            setattr(options, name, value)
    return {name: x for name, x in zip(names, found) if x.shape != _MARKER.shape}


class InferenceSession:
    """Compiles the model once, and again only for a valid call that its declarations do not cover.

    Its files are read once, so a later change to them does not reach the session. A model that
    any process has compiled before comes from the cache.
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
        self._providers = _chosen_providers(providers)
        if not isinstance(source := path_or_bytes, str | os.PathLike | bytes):
            raise InputError(f"expected a path or bytes, not a {type(source).__name__}")
        threads = self._options.intra_op_num_threads
        self._variants = Variants(
            source if isinstance(source, bytes) else Path(source).absolute(),
            partial(_added_initializers, self._options),
            target="cuda" if self._providers[0] == CUDA else "cpu",
            threads=threads if threads > 0 else None,
        )
        inputs, outputs = self._variants.inputs, self._variants.description.outputs
        self._inputs = [_node_arg(x) for x in inputs if not x.has_default]
        self._overridable = [_node_arg(x) for x in inputs if x.has_default]
        self._outputs = [_node_arg(x, self._inferred(n)) for n, x in enumerate(outputs)]

    def _inferred(self, position: int) -> list[int | str | None]:
        """The shape of an output, with the file's names for the sizes that have one."""
        if (executable := self._variants.declared) is None:
            return []
        names = {
            ours: theirs
            for spec, declared in reversed(list(zip(executable.inputs, self._inputs)))
            for ours, theirs in zip(spec.shape, declared.shape)
            if theirs
        }
        return [
            n if isinstance(n, int) else names.get(n) for n in executable.outputs[position].shape
        ]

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
        feed = dict(input_feed)
        for x in (x for x in self._variants.inputs if isinstance(feed.get(x.name), list | tuple)):
            try:
                feed[x.name] = np.array(feed[x.name], self._variants.dtypes[x.name])
            except (TypeError, ValueError, OverflowError) as error:
                raise InputError(f'input "{x.name}" is not an array: {error}') from None
        results = list(map(on_host, self._variants(feed)))
        return [results[places[name]] for name in output_names] if output_names else results

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return self._variants.description.metadata

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_session_options(self) -> Any:
        return self._options
