"""Parses a model without copying its weights.

Protobuf's parser copies each `bytes` field, and so does every read of one, which for a large model
takes longer than translating it. So the large payloads are found in the wire format first.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError

INLINE = "anyshape.payload"
"""The key of the `external_data` entry that holds the position of a tensor's payload."""
MIN_PAYLOAD = 1 << 16
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class ParsedModel(NamedTuple):
    """A model, and the raw data that was left out of it."""

    model: onnx.ModelProto
    payloads: list[memoryview]


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise DecodeError


def _merge_others(message: Any, data: memoryview, number: int) -> Iterator[memoryview]:
    """Gives each occurrence of the field `number`, and merges all other fields into `message`."""
    merged = position = 0
    while (start := position) < len(data):
        tag, position = _varint(data, position)
        field, kind = divmod(tag, 8)
        if kind in _FIXED_BYTES:
            position += _FIXED_BYTES[kind]
            continue
        if kind not in (_VARINT, _LENGTH_DELIMITED):
            break
        length, position = _varint(data, position)
        if kind == _VARINT:
            continue
        position += length
        if field == number and position <= len(data):
            message.MergeFromString(bytes(data[merged:start]))
            yield data[position - length : position]
            merged = position
    message.MergeFromString(bytes(data[merged:]))


def _read_tensor(tensor: onnx.TensorProto, data: memoryview, payloads: list[memoryview]) -> None:
    if len(data) < MIN_PAYLOAD:
        tensor.MergeFromString(bytes(data))
        return
    found = list(_merge_others(tensor, data, onnx.TensorProto.RAW_DATA_FIELD_NUMBER))
    if found and tensor.data_location != onnx.TensorProto.EXTERNAL:
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key=INLINE, value=str(len(payloads)))
        payloads.append(found[-1])


def parse(data: memoryview) -> ParsedModel:
    """Raises `DecodeError` as protobuf does. The payloads are views of `data`."""
    model, payloads = onnx.ModelProto(), []
    for graph in _merge_others(model, data, onnx.ModelProto.GRAPH_FIELD_NUMBER):
        model.graph.SetInParent()
        for tensor in _merge_others(model.graph, graph, onnx.GraphProto.INITIALIZER_FIELD_NUMBER):
            _read_tensor(model.graph.initializer.add(), tensor, payloads)
    return ParsedModel(model, payloads)
