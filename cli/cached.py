"""Finds the executable for a command's model and options in the cache, and stores it there."""

from __future__ import annotations

from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..driver import onnx_model
from ..driver.builds import programs
from ..driver.builds.sources import Sources
from ..errors import Error
from ..frontend.model_files import MLIR_SUFFIXES, files_of
from ..runtime import cache
from ..runtime.artifact import Artifact
from . import options
from .progress import progress

if TYPE_CHECKING:
    from ..dialects.graph.program import Program

_NOT_IN_THE_KEY = {
    "model", "output", "emit", "threads", "inputs", "input", "dim", "seed", "json", "check",
    "check_log", "reproducer", "run", "usage_error",
}  # fmt: skip
"""The arguments on which no code depends. Any other counts, and a file by its contents."""


class CachedModel:
    """A model that cannot be read has no entry, and loading it then names the fault."""

    def __init__(self, args: Namespace) -> None:
        options.spare_the_model(args)
        self._key: str | None = None
        self._sources: list[Sources] = []
        if cache.limit():
            with suppress(OSError, Error), progress("reading the model"):
                self._key = self._key_for(args)

    def _digests(self, paths: list[Path]) -> list[str | None]:
        self._sources.append(Sources(paths))
        return self._sources[-1].digests

    def _key_for(self, args: Namespace) -> str | None:
        chosen = sorted(x for x in vars(args).items() if x[0] not in _NOT_IN_THE_KEY)
        values = [x for _, value in chosen for x in (value if isinstance(value, list) else [value])]
        main, *others = files_of(args.model)
        digests = self._digests([main, *others, *(x for x in values if isinstance(x, Path))])
        if (digest := digests[0]) is None:
            return None
        if (suffix := main.suffix.lower()) == ".onnx":
            if onnx_model.external_files(main, digest) is None:
                onnx_model.learn(main)
            if (external := onnx_model.external_files(main, digest)) is None:
                return None
            digests = digests + self._digests(external)
        name = main if suffix in MLIR_SUFFIXES else main.name  # As errors at run time hold it.
        return programs.key_for(suffix, name, [x.name for x in others], digests, chosen)

    def recall(self) -> Artifact | None:
        return programs.recall(self._key) if self._key else None

    def remember(self, program: Program, found: Artifact) -> None:
        """A plug-in's files are in no key, so a program with its ops is not stored."""
        from ..driver.plugins import plugin_dialects

        dialects = {op.dialect_name() for op in program.module.walk()}
        is_own = dialects.isdisjoint(plugin_dialects())
        if self._key and is_own and all(x.are_unchanged() for x in self._sources):
            programs.remember(self._key, found)
