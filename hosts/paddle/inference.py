"""Paddle Inference's Python interface, so that the import is the only change."""

import copy
import enum
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ... import api
from ...driver import compiler
from ...errors import InputError, ModelError, UnsupportedError
from ...frontend.paddle import find_program, read_export, translate
from ...frontend.paddle.files import read_weights, tensor_type
from ...runtime.executable import release_memory
from ...runtime.files import companion
from ...runtime.signature import on_host

Array = np.ndarray[Any, Any]

__all__ = [
    "Config", "DataType", "PrecisionType", "Predictor", "PredictorPool", "Tensor",
    "create_predictor", "get_num_bytes_of_data_type", "get_version",
]  # fmt: skip


class PrecisionType(enum.IntEnum):
    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


class DataType(enum.IntEnum):
    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    return np.dtype(dtype.name.lower()).itemsize


def get_version() -> str:
    """The release of Paddle whose interface this is."""
    return "version: 3.3.1\n"


_TUNING = frozenset({
    "delete_pass", "disable_glog_info", "disable_mkldnn", "disable_mkldnn_fc_passes",
    "disable_onednn", "disable_onednn_fc_passes", "disable_onnxruntime", "enable_cinn",
    "enable_memory_optim", "enable_mkldnn", "enable_new_executor", "enable_new_ir", "enable_onednn",
    "enable_onnxruntime", "enable_ort_optimization", "enable_profile", "set_mkldnn_cache_capacity",
    "set_mkldnn_op", "set_onednn_cache_capacity", "set_onednn_op", "set_optim_cache_dir",
    "set_optimization_level", "switch_ir_debug", "switch_ir_optim", "switch_specify_input_names",
    "switch_use_feed_fetch_ops",
})  # fmt: skip
"""Methods of `Config` that only tune Paddle's own engine."""
_REFUSED = frozenset({
    "collect_shape_range_info", "enable_custom_device", "enable_custom_passes", "enable_ipu",
    "enable_low_precision_io", "enable_mkldnn_int8", "enable_onednn_int8",
    "enable_save_optim_model", "enable_tensorrt_engine", "enable_xpu", "set_bfloat16_op",
})  # fmt: skip


class Config:
    """Takes the files of a program and its parameters, a folder and any prefix, or a Config."""

    Precision = PrecisionType

    def __init__(self, model: Any = None, params: Any = None) -> None:
        self._model, self._params = "", ""
        self._buffers: tuple[bytes, bytes] | None = None
        self._options: dict[str, Any] = {}
        if isinstance(model, Config):
            vars(self).update(copy.deepcopy(vars(model)))
        elif model is not None:
            self.set_model(model, params)

    def __getattr__(self, name: str) -> Callable[..., None]:
        def method(*args: Any, **named: Any) -> None:
            if name in _REFUSED:
                raise UnsupportedError(f"Config.{name} is not supported")

        if name not in _TUNING | _REFUSED:
            raise AttributeError(f"anyshape's Config has no attribute {name!r}")
        return method

    def set_model(self, model: Any, params: Any = None) -> None:
        self._model, self._params, self._buffers = os.fspath(model), os.fspath(params or ""), None
        if self._params and os.path.isdir(self._model):
            self._model = os.fspath(find_program(Path(self._model, self._params)))
            self._params = os.fspath(companion(Path(self._model), ".pdiparams"))

    def set_model_buffer(self, program: bytes, size: int, params: bytes, params_size: int) -> None:
        self._buffers = bytes(program[:size]), bytes(params[:params_size])

    def set_prog_file(self, path: Any) -> None:
        self._model = os.fspath(path)

    def set_params_file(self, path: Any) -> None:
        self._params = os.fspath(path)

    def model_from_memory(self) -> bool:
        return self._buffers is not None

    def model_dir(self) -> str:
        return self._model if os.path.isdir(self._model) else ""

    def prog_file(self) -> str:
        return "" if self.model_dir() else self._model

    def params_file(self) -> str:
        return self._params

    def set_cpu_math_library_num_threads(self, count: int) -> None:
        self._options["threads"] = count if count > 0 else None

    def cpu_math_library_num_threads(self) -> int:
        return self._options.get("threads") or 1

    def enable_onednn_bfloat16(self) -> None:
        self._options["precision"] = "bf16"

    enable_mkldnn_bfloat16 = enable_onednn_bfloat16

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: int = 0
    ) -> None:
        if device_id or precision_mode != PrecisionType.Float32:
            raise UnsupportedError("only the first GPU is supported, and only with Float32")
        self._options["target"] = "cuda"

    def disable_gpu(self) -> None:
        self._options.pop("target", None)

    def use_gpu(self) -> bool:
        return "target" in self._options

    def summary(self) -> str:
        settings = {"model_file": self._model, "params_file": self._params, **self._options}
        return "\n".join(f"{name}: {value}" for name, value in settings.items())


def _read(config: Config) -> tuple[Path, Any, Mapping[str, Any]]:
    """The program's path, its ops and its weights."""
    with tempfile.TemporaryDirectory() as folder:
        if config._buffers:
            program, params = config._buffers
            path = Path(folder, "model.json" if program.startswith(b"{") else "model.pdmodel")
            path.write_bytes(program)
            companion(path, ".pdiparams").write_bytes(params)
        elif not config._model:
            raise InputError("the Config names no model")
        else:
            path = find_program(Path(config._model))
        body, stored = read_export(path)
        beside = path
        is_apart = config._params and Path(config._params) != companion(path, ".pdiparams")
        if is_apart and not config._buffers:
            shutil.copyfile(config._params, Path(folder, "model.pdiparams"))
            beside = Path(folder, "model.json")
        return (
            path,
            body,
            {name: np.array(x) for name, x in read_weights(beside, body, stored).items()},
        )


class _Model:
    """Paddle Inference does not hold inputs to their declared sizes, and PaddleOCR relies on that.

    So a size that a call contradicts becomes dynamic, with one more compile.
    """

    def __init__(self, config: Config) -> None:
        try:
            self._path, self._body, self._weights = _read(config)
        except OSError as error:
            raise ModelError(f"{error.filename}: {error.strerror}") from None
        nodes, self._options = self._body.nodes, dict(config._options)
        feeds = [x for x in nodes if x.kind in ("data", "feed")]
        self.inputs = {x.attrs["name"]: tensor_type(x.types[0]) for x in feeds}
        fetches = sorted((x for x in nodes if x.kind == "fetch"), key=lambda x: x.attrs["col"])
        self.outputs: list[str] = [x.attrs["name"] for x in fetches]
        self._freed: set[tuple[str, int]] = set()
        self._lock = threading.Lock()
        self.executable, self.has_state = self._compile(self._freed)

    def _compile(self, freed: set[tuple[str, int]]) -> tuple[Any, bool]:
        shapes = {
            name: [
                f"size_{n}_{axis}" if (name, axis) in freed else None for axis in range(len(dims))
            ]
            for n, (name, (dims, _)) in enumerate(self.inputs.items())
        }
        with compiler.compiling():
            program = translate(self._body, str(self._path), lambda: dict(self._weights), shapes)
        return api.compile(program, **self._options), len(program.inputs) > len(self.inputs)

    def executable_for(self, feed: Mapping[str, Array]) -> Any:
        differing = {
            (name, axis)
            for name, (dims, _) in self.inputs.items()
            for axis, (declared, size) in enumerate(zip(dims, feed[name].shape))
            if declared >= 0 and declared != size
        }
        with self._lock:
            if not differing <= self._freed:
                self.executable, _ = self._compile(self._freed | differing)
                self._freed |= differing
            return self.executable


class Tensor:
    """The handle of an input or an output."""

    def __init__(self, name: str, shape: Sequence[int] = (), dtype: Any = np.float32) -> None:
        self._name, self._shape, self._dtype = name, list(shape), np.dtype(dtype)
        self._array: Array | None = None

    def _set(self, array: Array) -> None:
        self._array, self._shape, self._dtype = array, list(array.shape), array.dtype

    def _get(self) -> Array:
        if self._array is None:
            raise InputError(f'"{self._name}" has no value yet')
        return self._array

    def reshape(self, shape: Sequence[int]) -> None:
        """As in Paddle, the array that is copied in afterwards decides the shape."""
        self._shape = list(shape)

    def copy_from_cpu(self, data: Array) -> None:
        if not isinstance(data, np.ndarray):
            raise InputError(f'"{self._name}" takes a NumPy array, not a {type(data).__name__}')
        self._set(np.array(data, order="C"))

    def share_external_data(self, data: Any) -> None:
        self._set(on_host(data.detach() if hasattr(data, "detach") else data))

    def copy_to_cpu(self) -> Array:
        return self._get().copy()

    def shape(self) -> list[int]:
        return list(self._shape)

    def type(self) -> DataType:
        return DataType[self._dtype.name.upper()]

    def lod(self) -> list[list[int]]:
        return []

    def set_lod(self, lod: Any) -> None:
        raise UnsupportedError("tensors with levels of detail (LoD) are not supported")


def _handle(handles: Mapping[str, Tensor], name: str, side: str) -> Tensor:
    if name not in handles:
        raise InputError(f'there is no {side} "{name}"; the {side}s are {", ".join(handles)}')
    return handles[name]


class Predictor:
    """One thread at a time may use it. Its clones share its code and weights."""

    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise InputError(f"expected anyshape's Config, not {type(config).__qualname__}")
        self._start(_Model(config))

    def _start(self, model: _Model) -> None:
        self._model = model
        self._inputs = {k: Tensor(k, dims, x.numpy) for k, (dims, x) in model.inputs.items()}
        self._outputs = {name: Tensor(name) for name in model.outputs}
        self._state = model.executable.session().state if model.has_state else {}

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return list(self._model.outputs)

    def get_input_handle(self, name: str) -> Tensor:
        return _handle(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> Tensor:
        return _handle(self._outputs, name, "output")

    def run(self, inputs: Sequence[Any] | None = None) -> Any:
        """Runs on what the handles hold. Given a list of Paddle tensors, it returns such a list."""
        if inputs is not None:
            if len(inputs) != len(self._inputs):
                raise InputError(f"expected {len(self._inputs)} inputs, but got {len(inputs)}")
            for handle, x in zip(self._inputs.values(), inputs):
                handle.share_external_data(x)
        feed = {name: handle._get() for name, handle in self._inputs.items()}
        results = list(map(on_host, self._model.executable_for(feed)(feed | self._state)))
        count = len(self._model.outputs)
        self._state = dict(zip(self._state, results[count:]))
        for name, array in zip(self._model.outputs, results):
            self._outputs[name]._set(array)
        if inputs is None:
            return True
        from .tensors import adopt

        return list(map(adopt, results[:count]))

    def clone(self) -> "Predictor":
        (other := copy.copy(self))._start(self._model)
        other._state = self._state
        return other

    def clear_intermediate_tensor(self) -> None:
        """A run keeps none."""

    def try_shrink_memory(self) -> None:
        release_memory()


class PredictorPool:
    def __init__(self, config: Config, size: int = 1) -> None:
        first = Predictor(config)
        self._predictors = [first, *(first.clone() for _ in range(size - 1))]

    def retrieve(self, index: int) -> Predictor:
        return self._predictors[index]


def create_predictor(config: Config) -> Predictor:
    """Compiles the model for every size of its inputs."""
    return Predictor(config)
