"""Puts anyshape in ONNX Runtime's place, for libraries that import it themselves."""

import sys
from collections.abc import Iterator
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from .aliases import Aliases

NAME = "onnxruntime"
VERSION = "1.32.0"
"""The release of ONNX Runtime whose interface `onnxruntime/` has."""


class _Metadata(Distribution):
    def read_text(self, filename: str) -> str | None:
        fields = f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {VERSION}\n"
        return fields if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _Finder(Aliases):
    """Also answers libraries that ask `importlib.metadata` whether ONNX Runtime is installed."""

    def find_distributions(self, context: Any) -> Iterator[Distribution]:
        if context.name == NAME:
            yield _Metadata()

    def invalidate_caches(self) -> None:
        """It has none."""


def replace_onnxruntime() -> None:
    """From now on, `import onnxruntime` gives anyshape's sessions in this process.

    Call it before importing a library that uses ONNX Runtime, which need not be installed.
    """
    if any(isinstance(x, _Finder) for x in sys.meta_path):
        return
    for name in [x for x in sys.modules if x.partition(".")[0] == NAME]:
        del sys.modules[name]
    finder: Any = _Finder(NAME, f"{__package__}.{NAME}")
    sys.meta_path.insert(0, finder)
