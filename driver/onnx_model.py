"""An ONNX model as it was when it was opened, and its key in the cache.

The digest of the model's file leads to its description, which lists the files of external data.
Their digests complete the key. Only reading the model imports `onnx` and the compiler.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..errors import ModelError
from ..frontend.model_files import external_data
from ..runtime import cache
from ..runtime.weights import bytes_of
from .builds import programs
from .builds.snapshots import Snapshot
from .builds.sources import Sources, digest_of, file_digest
from .collector import without_collection
from .onnx_description import Description, describe

if TYPE_CHECKING:
    from ..frontend.onnx.wire import ParsedModel

Array: TypeAlias = np.ndarray[Any, Any]
Replacements: TypeAlias = Callable[[Sequence[str]], Mapping[str, Array]]
"""From the names of a model's initializers to the arrays that replace some of them."""

_UNREADABLE = OSError, ModelError, ValueError, TypeError, RuntimeError
"""What a bad path raises. Such a model is not cached, and its importer names the fault."""


def _description_key(digest: str) -> str:
    return programs.key_for(".onnx", "description", digest)


def _external_sources(path: Path | None, description: Description) -> Sources:
    if path is None and description.locations:
        raise ModelError("a model with external data must be loaded from its file")
    return Sources(external_data(path, x) for x in description.locations if path)


def external_files(path: Path, digest: str) -> list[Path] | None:
    """The external data of the model whose file has `digest`, if the cache knows that model."""
    if data := cache.get(_description_key(digest)):
        with suppress(*_UNREADABLE):
            return [external_data(path, x) for x in Description.decoded(data).locations]
    return None


def learn(path: Path) -> None:
    """Describes a model to the cache. The command line then knows its `external_files`."""
    with without_collection(keeps_all=True):
        from ..frontend.onnx.files import parse_model, read_bytes

    description = describe(parse_model(data := read_bytes(path), path).model)
    cache.put(_description_key(digest_of(data)), description.encoded())


@dataclass
class OnnxModel:
    path: Path | None
    description: Description
    key: str | None = None
    """It stands for all that the model is made of. There is none if it cannot be cached."""
    snapshot: Snapshot | None = None
    """A model that has variants is imported from this, whatever happens to its files."""
    _parsed: ParsedModel | None = None
    _external: Sources | None = None
    """The files that importing `_parsed` reads."""

    def _identify(self, digest: str, replaced: Mapping[str, Array]) -> None:
        with suppress(*_UNREADABLE):
            self._external = _external_sources(self.path, self.description)
            arrays = [
                (k, x.dtype, x.shape, digest_of(bytes_of(x).data)) for k, x in replaced.items()
            ]
            name = self.path and self.path.name  # Errors at run time hold it.
            self.key = programs.key_for(".onnx", name, digest, self._external.digests, arrays)

    @staticmethod
    def recall(source: Path | bytes, replacements: Replacements) -> OnnxModel | None:
        """What the cache knows of a model. It can be imported only if it has a `snapshot`."""
        if not cache.limit() or not isinstance(source, Path):
            return None
        try:
            digest = file_digest(source)
        except OSError:
            return None
        if not (data := cache.get(_description_key(digest))):
            return None
        model = OnnxModel(source, Description.decoded(data))
        model._identify(digest, replacements(model.description.initializers))
        model._external = None
        if model.key and model.description.has_variants:
            model.snapshot = Snapshot.recall(model.key)
            return model if model.snapshot else None
        return model if model.key else None

    @staticmethod
    def read(source: Path | bytes, replacements: Replacements) -> OnnxModel:
        from ..frontend.onnx.files import parse_model, read_bytes, replace_initializers

        path = source if isinstance(source, Path) else None
        try:
            data = read_bytes(source) if isinstance(source, Path) else source
        except OSError as error:
            raise ModelError(f"{path}: {error.strerror or error}") from None
        parsed = parse_model(data, path or "the given bytes")
        model = OnnxModel(path, describe(parsed.model))
        replace_initializers(parsed.model, replaced := replacements(model.description.initializers))
        if cache.limit() and path:  # Bytes may have been decrypted, and must not stay on the disk.
            cache.put(_description_key(digest := digest_of(data)), model.description.encoded())
            model._identify(digest, replaced)
        if model.description.has_variants:
            model._take_snapshot(parsed)
        else:
            model._parsed = parsed
        return model

    def _take_snapshot(self, parsed: ParsedModel) -> None:
        from ..dialects.base import blaming
        from ..frontend.onnx.snapshot import parts_of

        with blaming(self.path.name if self.path else self.description.metadata.graph_name):
            parts = parts_of(parsed, self.path)
            if self.key:
                self.snapshot = Snapshot.cached(self.key, parts, self.is_current)
            if self.snapshot is None:
                self.snapshot = Snapshot.temporary(parts)
                self.key = self.key if self.is_current() else None
        self._external = None

    def is_current(self) -> bool:
        """Whether all that an import has read is what `key` stands for."""
        return self._external is None or self._external.are_unchanged()

    def parsed(self) -> ParsedModel:
        """A model that the caller may change. Without a `snapshot` it can be had once."""
        if self.snapshot:
            from ..frontend.onnx.snapshot import model_from

            return model_from(self.snapshot.read())
        parsed, self._parsed = self._parsed, None
        assert parsed is not None
        return parsed
