"""What an ONNX file declares, as plain data that the cache can give back without `onnx`."""

from __future__ import annotations

import marshal
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import onnx


class Declared(NamedTuple):
    """An input or an output."""

    name: str
    element: str
    """ONNX's name of its type."""
    dtype: str | None
    """anyshape's name of that, if it has one."""
    shape: list[int | str | None] | None
    """A dim is a number, a text, or `None`. So is the shape, if it has no rank."""
    has_default: bool


class ModelMetadata(NamedTuple):
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int


class Description(NamedTuple):
    inputs: list[Declared]
    outputs: list[Declared]
    metadata: ModelMetadata
    initializers: list[str]
    locations: list[str]
    """The files of external data."""
    squeezes: bool
    """Whether a node drops every axis that is 1, so that a size can change a rank."""

    @property
    def has_ranks(self) -> bool:
        return all(x.shape is not None or x.has_default for x in self.inputs)

    @property
    def has_variants(self) -> bool:
        """Whether a valid call can lie outside the declarations."""
        texts = [n for x in self.inputs for n in x.shape or () if isinstance(n, str)]
        is_tied = len(set(texts)) < len(texts) or not all(x.isidentifier() for x in texts)
        return is_tied or self.squeezes or any(x.has_default or not x.shape for x in self.inputs)

    def encoded(self) -> bytes:
        sides = [list(map(tuple, side)) for side in (self.inputs, self.outputs)]
        return marshal.dumps((sides, tuple(self.metadata), tuple(self[3:])))

    @staticmethod
    def decoded(data: bytes) -> Description:
        sides, metadata, rest = marshal.loads(data)
        inputs, outputs = (list(map(Declared._make, side)) for side in sides)
        return Description(inputs, outputs, ModelMetadata(*metadata), *rest)


def _declared(value: onnx.ValueInfoProto, has_default: bool = False) -> Declared:
    from ..frontend.onnx.files import DTYPES, element_name

    tensor = value.type.tensor_type
    shape = [
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or None
        for x in tensor.shape.dim
    ]
    dtype = DTYPES.get(tensor.elem_type)
    return Declared(
        value.name,
        element_name(tensor.elem_type),
        dtype and dtype.name,
        shape if tensor.HasField("shape") else None,
        has_default,
    )


def _squeezes_all(node: onnx.NodeProto) -> bool:
    return node.op_type == "Squeeze" and not node.attribute and not any(node.input[1:])


def describe(model: onnx.ModelProto) -> Description:
    import onnx

    from ..frontend.onnx.snapshot import external_locations, messages_in

    graph = model.graph
    stored = dict.fromkeys(x.name for x in graph.initializer)
    inputs = [x for x in graph.input if x.name not in stored or model.ir_version >= 4]
    return Description(
        inputs=[_declared(x, x.name in stored) for x in inputs],
        outputs=[_declared(x) for x in graph.output],
        metadata=ModelMetadata(
            custom_metadata_map={x.key: x.value for x in model.metadata_props},
            description=model.doc_string,
            domain=model.domain,
            graph_description=graph.doc_string,
            graph_name=graph.name,
            producer_name=model.producer_name,
            version=model.model_version,
        ),
        initializers=list(stored),
        locations=external_locations(model),
        squeezes=any(map(_squeezes_all, messages_in(model, onnx.NodeProto))),
    )
