"""What `import onnxruntime` gives after `anyshape.replace_onnxruntime()`."""

from typing import Any

from ...driver.inference_session import (
    CPU,
    CUDA,
    ExecutionMode,
    GraphOptimizationLevel,
    ModelMetadata,
    NodeArg,
    get_available_providers,
    get_device,
)
from ..replacing import VERSION
from . import capi
from .capi.onnxruntime_inference_collection import InferenceSession
from .options import ExecutionOrder, RunOptions, SessionOptions
from .values import IOBinding, OrtValue

__version__ = VERSION

__all__ = [
    "ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "IOBinding", "InferenceSession",
    "ModelMetadata", "NodeArg", "OrtValue", "RunOptions", "SessionOptions", "capi",
    "disable_telemetry_events", "enable_telemetry_events", "get_all_providers",
    "get_available_providers", "get_device", "get_version_string", "preload_dlls",
    "set_default_logger_severity", "set_default_logger_verbosity",
]  # fmt: skip


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_version_string() -> str:
    return VERSION


def _accept(*args: Any, **named: Any) -> None:
    """anyshape has no log, no telemetry and no libraries to preload."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _accept
set_default_logger_severity = set_default_logger_verbosity = _accept
