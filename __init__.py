"""A tensor compiler: compile a model once, and run it natively at every size."""

import importlib
from typing import TYPE_CHECKING, Any

from .driver.collector import without_collection
from .errors import Error, ExecutionError, InputError, ModelError, ShapeError, UnsupportedError
from .hosts.aliases import add_alias
from .runtime.forking import delaying_fork

if TYPE_CHECKING:
    from .api import (
        compile,
        emit,
        grad,
        interpret,
        link,
        load,
        parse,
        quantize,
        register_dialect,
        run_passes,
    )
    from .dialects.graph.program import Program
    from .driver.artifacts import load_executable
    from .driver.inference_session import (
        ExecutionMode,
        GraphOptimizationLevel,
        InferenceSession,
        SessionOptions,
        get_available_providers,
        get_device,
    )
    from .frontend.net_builder import NetBuilder
    from .hosts.replacing import replace_onnxruntime
    from .runtime.executable import Executable, release_memory

__version__ = "0.2.0"

__all__ = [
    "Error",
    "Executable",
    "ExecutionError",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputError",
    "ModelError",
    "NetBuilder",
    "Program",
    "SessionOptions",
    "ShapeError",
    "UnsupportedError",
    "compile",
    "emit",
    "get_available_providers",
    "get_device",
    "grad",
    "interpret",
    "link",
    "load",
    "load_executable",
    "parse",
    "quantize",
    "register_dialect",
    "release_memory",
    "replace_onnxruntime",
    "run_passes",
]

# Imported on first use, so that running a saved executable needs neither xDSL nor sympy.
# The other functions are in `api.py`.
_HOMES = {
    "Executable": ".runtime.executable",
    "release_memory": ".runtime.executable",
    "NetBuilder": ".frontend.net_builder",
    "Program": ".dialects.graph.program",
    "load_executable": ".driver.artifacts",
    "ExecutionMode": ".driver.inference_session",
    "GraphOptimizationLevel": ".driver.inference_session",
    "InferenceSession": ".driver.inference_session",
    "SessionOptions": ".driver.inference_session",
    "get_available_providers": ".driver.inference_session",
    "get_device": ".driver.inference_session",
    "replace_onnxruntime": ".hosts.replacing",
}
_HOSTS = ("paddle", "transformers")
for _host in _HOSTS:
    add_alias(f"{__name__}.{_host}", f"{__name__}.hosts.{_host}")


def __getattr__(name: str) -> Any:
    if name in _HOSTS:
        return importlib.import_module(f".{name}", __name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with delaying_fork(), without_collection(keeps_all=True):
        globals()[name] = getattr(importlib.import_module(_HOMES.get(name, ".api"), __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
