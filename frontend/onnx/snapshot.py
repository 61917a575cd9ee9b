"""Takes a model apart into arrays that need none of its files, and puts it together again."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..weights import Array, DeferredArray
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


def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [x for x in messages_in(model, onnx.TensorProto) if x.data_location == x.EXTERNAL]


def external_locations(model: onnx.ModelProto) -> list[str]:
    """The files that the model's tensors name."""
    tensors = [{x.key: x.value for x in each.external_data} for each in _external_tensors(model)]
    named = (x["location"] for x in tensors if "location" in x and INLINE not in x)
    return list(dict.fromkeys(named))


def parts_of(parsed: ParsedModel, path: Path | None) -> list[Array | DeferredArray]:
    """The bytes of the model without its large tensors, and then those. It changes `parsed`."""
    source, large = Tensors(path, parsed.payloads), _external_tensors(parsed.model)
    weights = [source.packed(x) if x.data_type in NIBBLES else source.weight(x) for x in large]
    for position, tensor in enumerate(large):
        del tensor.external_data[:]
        tensor.external_data.add(key=INLINE, value=str(position))
    return [np.frombuffer(parsed.model.SerializeToString(), np.uint8), *weights]


def model_from(parts: Sequence[memoryview]) -> ParsedModel:
    return ParsedModel(onnx.ModelProto.FromString(bytes(parts[0])), list(parts[1:]))
