"""ONNX Runtime's options. Those that would change a result are honoured or refused."""

import enum
from collections.abc import Mapping, Sequence
from typing import Any

from ...driver import inference_session
from .capi import onnxruntime_pybind11_state as errors

_REFUSED_ENTRIES = {
    "session.set_denormal_as_zero": ("0",),
    "session.load_model_format": ("", "ONNX"),
    "session.model_external_initializers_file_folder_path": ("",),
    "ep.context_enable": ("0",),
}
"""The entries that do more than tune, each with the values that ask for nothing."""


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no configuration entry {key}")
    return entries[key]


class SessionOptions(inference_session.SessionOptions):
    enable_cpu_mem_arena = True
    enable_mem_pattern = True
    enable_mem_reuse = True
    enable_profiling = False
    execution_order = ExecutionOrder.DEFAULT
    log_severity_level = -1
    log_verbosity_level = 0
    logid = ""
    optimized_model_filepath = ""
    profile_file_prefix = "onnxruntime_profile_"
    use_deterministic_compute = False
    use_per_session_threads = True
    entries: Mapping[str, str] = {}
    free_dimensions: Mapping[str, int] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.entries = {**self.entries, key: value}

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self.entries, key)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.free_dimensions = {**self.free_dimensions, name: size}

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        raise errors.NotImplemented("a size can be fixed by its name, but not by its denotation")

    def register_custom_ops_library(self, path: str) -> None:
        raise errors.NotImplemented(f"{path}: libraries of custom ops are not supported")

    def check(self) -> None:
        if self.optimized_model_filepath:
            raise errors.NotImplemented("optimized_model_filepath is not supported")
        for key, value in self.entries.items():
            if value not in _REFUSED_ENTRIES.get(key, (value,)):
                raise errors.NotImplemented(f"the session entry {key}={value} is not supported")


class RunOptions:
    """`terminate` fails a run that starts or ends while it is set. It interrupts no kernel."""

    log_severity_level = -1
    log_verbosity_level = 0
    logid = ""
    only_execute_path_to_fetches = False
    terminate = False
    entries: Mapping[str, str] = {}

    def add_run_config_entry(self, key: str, value: str) -> None:
        self.entries = {**self.entries, key: value}

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self.entries, key)
