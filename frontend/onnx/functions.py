"""The ops that are defined by other ops: a model's own functions, and those of the standard."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import onnx
from onnx import defs, helper

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from .call import RULES
from .files import CODES

Opsets: TypeAlias = Mapping[str, int]

MAX_NESTING = 32
"""Of functions and subgraphs."""
MAX_NODES = 200_000
"""Once every function is expanded."""
OLDEST_OPSET = 7
"""Before it, broadcasting was not NumPy's. `onnx.version_converter` misplaces its `axis`."""


def domain_of(item: Any) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(x): x.version for x in imports}


def name_of(node: onnx.NodeProto) -> str:
    """With its domain, unless that is the standard's."""
    return f"{domain}.{node.op_type}" if (domain := domain_of(node)) else node.op_type


def has_rule(node: onnx.NodeProto) -> bool:
    return name_of(node) in RULES and "." not in node.op_type


def _schema(node: onnx.NodeProto, opsets: Opsets) -> Any:
    """The standard's definition of the op, if that has a function."""
    try:
        schema = defs.get_schema(node.op_type, opsets.get(domain_of(node), 0), domain_of(node))
    except defs.SchemaError:
        return None
    defined = schema.has_function or schema.has_context_dependent_function  # pyright: ignore
    return schema if defined else None


def _is_outdated(node: onnx.NodeProto, opsets: Opsets) -> bool:
    """Whether the node means something from before the oldest opset that the rules know."""
    if domain_of(node) or (opset := opsets.get("", OLDEST_OPSET)) >= OLDEST_OPSET:
        return False
    try:
        return defs.get_schema(node.op_type, OLDEST_OPSET).since_version > opset
    except defs.SchemaError:
        return True


def _type_of(x: Any) -> bytes:
    if x is None:
        return b""
    shape = [dim if isinstance(dim, int) else str(dim) for dim in x.shape]
    return helper.make_tensor_type_proto(CODES[DType.of(x.dtype)], shape).SerializeToString()


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((n for n in versions if n <= opset), default=min(versions))


class Functions:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._local = {(domain_of(f), f.name, f.overload): f for f in model.functions}
        self._sizes: dict[Any, int] = {}
        self._unknown: set[str] = set()

    def local(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._local.get((domain_of(node), node.op_type, node.overload))

    def check(self, nodes: Sequence[onnx.NodeProto], opsets: Opsets) -> None:
        """Refuses, in one message, all the ops that cannot be translated."""
        if self._count(nodes, opsets, 0) > MAX_NODES:
            raise UnsupportedError(f"a model may expand to at most {MAX_NODES} nodes")
        if self._unknown:
            names = ", ".join(sorted(self._unknown))
            raise UnsupportedError(f"these ops are not supported: {names}")

    def _count(self, nodes: Sequence[onnx.NodeProto], opsets: Opsets, depth: int) -> int:
        if depth > MAX_NESTING:
            raise UnsupportedError(f"functions and subgraphs may nest at most {MAX_NESTING} deep")
        total = len(nodes)
        for node in nodes:
            if self._local and (function := self.local(node)) is not None:
                if (key := (node.domain, node.op_type, node.overload)) not in self._sizes:
                    inner = {**opsets, **opsets_of(function.opset_import)}
                    self._sizes[key] = self._count(function.node, inner, depth + 1)
                total += self._sizes[key]
            elif not has_rule(node) and _schema(node, opsets) is None:
                self._unknown.add(name_of(node))
            elif _is_outdated(node, opsets):
                self._unknown.add(f"{node.op_type} before opset {OLDEST_OPSET}")
            for graph in (x.g for x in node.attribute if x.type == x.GRAPH):
                total += self._count(graph.node, opsets, depth + 1)
        return total

    def standard(
        self, node: onnx.NodeProto, operands: Sequence[Any], opsets: Opsets
    ) -> onnx.FunctionProto:
        """The standard's function for this call, with the defaults of its attributes."""
        if (schema := _schema(node, opsets)) is None:
            raise UnsupportedError("the op is not supported")
        for name in {x.name for x in node.attribute} - schema.attributes.keys():
            raise UnsupportedError(f"the attribute {name} is not supported")
        opset = opsets[domain_of(node)]
        if versions := schema.context_dependent_function_opset_versions:
            body = schema.get_context_dependent_function_with_opset_version(
                _nearest(versions, opset), node.SerializeToString(), list(map(_type_of, operands))
            )
        else:
            body = schema.get_function_with_opset_version(
                _nearest(schema.function_opset_versions, opset)
            )
        function = onnx.FunctionProto.FromString(body)
        if not function.node:
            raise UnsupportedError("ONNX has no function for these shapes and attributes")
        defaults = (x.default_value for x in schema.attributes.values())
        function.attribute_proto.extend(x for x in defaults if x.type)
        return function
