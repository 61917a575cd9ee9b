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


def _size_key(size: int) -> str:
    """It has an entry if a model of this size is known, so that a new one need not be hashed."""
    return programs.key_for(".onnx", "size", size)


def _describe_to_cache(data: bytes, description: Description) -> str:
    """Gives the digest of `data`."""
    cache.put(_description_key(digest := digest_of(data)), description.encoded())
    cache.put(_size_key(len(data)), b"known")
    return digest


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
        from ..frontend.onnx.files import parse_model

    description = describe(parse_model(data := path.read_bytes(), path).model)
    _describe_to_cache(data, description)


def contents_of(source: Path | bytes) -> bytes:
    try:
        return source.read_bytes() if isinstance(source, Path) else source
    except OSError as error:
        raise ModelError(f"{source}: {error.strerror or error}") from None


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

    _other_parts: list[object] | None = None
    """What `key` stands for beside the model's own file."""
    _unstored: bytes | None = None
    """That file's contents, until `store` has run."""

    def _note_other_parts(self, replaced: Mapping[str, Array]) -> None:
        with suppress(*_UNREADABLE):
            self._external = _external_sources(self.path, self.description)
            arrays = [
                (k, x.dtype, x.shape, digest_of(bytes_of(x).data)) for k, x in replaced.items()
            ]
            name = self.path and self.path.name  # Errors at run time hold it.
            self._other_parts = [name, self._external.digests, arrays]

    def _identify(self, digest: str) -> None:
        if self._other_parts:
            self.key = programs.key_for(".onnx", digest, *self._other_parts)

    @staticmethod
    def recall(source: Path | bytes, replacements: Replacements) -> OnnxModel | None:
        """What the cache knows of a model. It can be imported only if it has a `snapshot`."""
        if not cache.limit() or not isinstance(source, Path):
            return None
        try:
            if not cache.get(_size_key(source.stat().st_size)):
                return None
            digest = file_digest(source)
        except OSError:
            return None
        if not (data := cache.get(_description_key(digest))):
            return None
        model = OnnxModel(source, Description.decoded(data))
        model._note_other_parts(replacements(model.description.initializers))
        model._identify(digest)
        model._external = None
        if model.key and model.description.has_variants:
            model.snapshot = Snapshot.recall(model.key)
        return model if model.key else None

    @staticmethod
    def read(path: Path | None, data: bytes, replacements: Replacements) -> OnnxModel:
        """It may lack its key until `store` has run."""
        from ..dialects.base import blaming
        from ..frontend.onnx.files import parse_model, replace_initializers
        from ..frontend.onnx.snapshot import parts_of

        parsed = parse_model(data, path or "the given bytes")
        model = OnnxModel(path, description := describe(parsed.model), _unstored=data)
        replace_initializers(parsed.model, replaced := replacements(description.initializers))
        if cache.limit() and path:  # Bytes may have been decrypted, and must not stay on the disk.
            model._note_other_parts(replaced)
        if not description.has_variants:
            model._parsed = parsed
            return model
        with blaming(path.name if path else description.metadata.graph_name):
            parts = parts_of(parsed, path)
            if description.locations:  # Those files may change as soon as the session is open.
                model._store(parts)
            else:
                model.snapshot = Snapshot.in_memory(parts)
        return model

    @property
    def unstored_bytes(self) -> int:
        return len(self._unstored or b"")

    def store(self) -> None:
        """Finds the key, and moves the snapshot out of memory."""
        if self._unstored is not None:
            self._store(self.snapshot and list(map(np.asarray, self.snapshot.read())))

    def _store(self, parts: Sequence[Any] | None) -> None:
        data, self._unstored = self._unstored, None
        if data and self._other_parts:
            self._identify(_describe_to_cache(data, self.description))
        if parts is None:
            return
        found = Snapshot.cached(self.key, parts, self.is_current) if self.key else None
        if found is None:
            found = Snapshot.temporary(parts)
            self.key = self.key if self.is_current() else None
        self.snapshot, self._external = found, None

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
