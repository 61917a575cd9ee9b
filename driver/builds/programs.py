"""The cache of whole executables, by their model's files. It imports no part of the compiler."""

import os
from contextlib import suppress

from ...errors import Error
from ...frontend.model_files import MLIR_SUFFIXES
from ...runtime import artifact, cache, linking
from ...runtime.artifact import Artifact
from .fingerprint import fingerprint, installed

_READERS = {".onnx": ["onnx"], ".pt2": ["torch"], ".pdmodel": ["paddle"]}
_READERS |= {suffix: ["jaxlib"] for suffix in MLIR_SUFFIXES}
"""The libraries that take part in reading each format."""


def key_for(suffix: str, *parts: object) -> str:
    """`parts` are the digests and the options of a model whose file has `suffix`."""
    host = linking.host_key(), os.environ.get("ANYSHAPE_CPU") or ""
    readers = list(map(installed, _READERS.get(suffix.lower(), ())))
    return cache.key_of(fingerprint(), host, readers, *parts)


def recall(key: str) -> Artifact | None:
    """Its weights are mapped. That is safe, since an entry is only ever replaced or deleted."""
    if file := cache.open_file(key, cache.PROGRAM):
        with file, suppress(Error):
            return artifact.read(file, key, mapped=True)
    return None


def remember(key: str, found: Artifact) -> None:
    image, weights = found.image, found.weights
    size = sum(x.nbytes for x in weights) + sum(map(len, [*image.code, image.program, image.ptx]))
    cache.put_file(
        key, cache.PROGRAM, size, lambda file: artifact.write(file, Artifact(image, weights))
    )
