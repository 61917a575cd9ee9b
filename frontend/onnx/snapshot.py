"""A private copy of a model, from which it can be imported again whatever happens to its files."""

import mmap
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ...errors import ExecutionError
from .files import NIBBLES, Tensors
from .wire import INLINE, ParsedModel


def messages_in(message: Any, kind: type[Any]) -> Iterator[Any]:
    """Those of one kind, in all graphs, functions and attributes."""
    if isinstance(message, kind):
        yield message
    if isinstance(message, onnx.TensorProto | onnx.ValueInfoProto):
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from messages_in(inner, kind)


class Snapshot:
    """The weights go to an unnamed temporary file, so that they take no memory meanwhile.

    Where no such file can be written, they stay in memory.
    """

    def __init__(self, parsed: ParsedModel, path: Path | None) -> None:
        self._model = onnx.ModelProto()
        self._model.CopyFrom(parsed.model)
        source = Tensors(path, parsed.payloads)
        tensors = messages_in(self._model, onnx.TensorProto)
        large = [x for x in tensors if x.data_location == x.EXTERNAL]
        weights = [source.packed(x) if x.data_type in NIBBLES else source.weight(x) for x in large]
        for position, tensor in enumerate(large):
            del tensor.external_data[:]
            tensor.external_data.add(key=INLINE, value=str(position))
        self._sizes: list[int] = []
        self._kept: list[memoryview] | None = None if weights else []
        if weights:
            self._store(weights)

    def _store(self, weights: list[Any]) -> None:
        def payloads() -> Iterator[memoryview]:
            return (np.asarray(x).reshape(-1).view(np.uint8).data for x in weights)

        try:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            with open(self._file.fileno(), "wb", closefd=False) as writer:
                self._sizes = list(map(writer.write, payloads()))
                writer.write(b"\0")  # An empty file cannot be mapped.
        except OSError:
            self._kept = list(payloads())

    def read(self) -> ParsedModel:
        """A model that the caller may change."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        if self._kept is not None:
            return ParsedModel(model, self._kept)
        try:
            rest = memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError:
            raise ExecutionError("out of memory for the weights") from None
        payloads = []
        for size in self._sizes:
            payloads.append(rest[:size])
            rest = rest[size:]
        return ParsedModel(model, payloads)
