"""Walks a model's graph, its subgraphs and its functions, and applies a rule to each node."""

from __future__ import annotations

import inspect
import math
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx

from ...dialects import pd
from ...dialects.base import blaming
from ...dialects.graph.program import Program
from ...errors import (
    RULE_FAILURES,
    Error,
    ModelError,
    ShapeError,
    UnsupportedError,
    malformed_or_bug,
)
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import DimExpr
from ..builder import Builder, Value
from ..stated_shapes import Bound, Shapes
from ..weights import DeferredArray
from . import (
    attention,
    control_flow,
    elementwise,
    indexing,
    layers,
    movement,
    quantized,
    randomness,
    reductions,
    sequences,
    windows,
)
from .call import RULES, Call, Subgraph
from .control_flow import RanksDiffer
from .files import NIBBLES, Array, Stored, Tensors
from .functions import Functions, Opsets, has_rule, name_of, opsets_of
from .inputs import input_types
from .nibbles import MOVERS, Nibbles, check_reader, unwrapped
from .order import feeding_products, in_order
from .vendor import attention as vendor_attention
from .vendor import fused, qlinear
from .wire import ParsedModel

_FAMILIES = (
    control_flow, elementwise, indexing, layers, movement, quantized, randomness, reductions,
    sequences, windows, attention, vendor_attention, fused, qlinear,
)  # fmt: skip
_MALFORMED = *RULE_FAILURES, RuntimeError


def _layer(node: onnx.NodeProto) -> str:
    """PyTorch's exporter lists the modules around a node, and then the node itself."""
    listed = (x.value for x in node.metadata_props if x.key == "pkg.torch.onnx.name_scopes")
    modules = re.findall(r"'([^']*)'", next(listed, ""))[:-1]
    return f' in "{modules[-1]}"' if any(modules) else ""


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph or function can refer to."""

    opsets: Opsets
    place: str
    values: ChainMap[str, Any]
    """By name: a value, a list of values for a sequence, or a tensor that may not be needed."""
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    feeding_products: set[str] = field(default_factory=set)


@cache
def _keywords(function: Callable[..., Any]) -> frozenset[str]:
    parameters = inspect.signature(function).parameters.values()
    return frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)


def _initializers(graph: onnx.GraphProto) -> dict[str, Stored]:
    sparse = {x.values.name: x for x in graph.sparse_initializer}
    return {x.name: x for x in graph.initializer} | sparse


def _resolved(node: onnx.NodeProto, scope: Scope) -> dict[str, onnx.AttributeProto]:
    """The node's attributes. Inside a function, some stand for those of its call."""
    return {
        x.name: scope.attributes[x.ref_attr_name] if x.ref_attr_name else x
        for x in node.attribute
        if not x.ref_attr_name or x.ref_attr_name in scope.attributes
    }


def translate(parsed: ParsedModel, path: Path | None, shapes: Shapes) -> Program:
    """A rank must be fixed, so the model is read again if a size turns out to decide one.

    Exporters test `size == 1` before a squeeze. If only a size of 0 would take the branch of
    another rank, that size is required not to be 0. A squeeze without axes keeps the dynamic ones,
    unless the model only fits together if some of them are 1.
    """
    not_empty: frozenset[str] = frozenset()
    while True:
        importer = Importer(parsed, path)
        try:
            return importer.program(shapes, not_empty)
        except RanksDiffer as error:
            if not (more := (error.symbols & importer.b.input_symbols) - not_empty):
                raise
            not_empty |= more
        except (ShapeError, ModelError):
            sizes = sorted(set(map(str, importer.squeezed)) & importer.b.input_symbols)
            for ones in dict.fromkeys([*((x,) for x in sizes), tuple(sizes)] if sizes else ()):
                with suppress(Error):
                    return Importer(parsed, path).program(shapes, not_empty, ones)
            raise


class Importer:
    def __init__(self, parsed: ParsedModel, path: Path | None) -> None:
        model = parsed.model
        self._source = path.name if path else model.graph.name or "the model"
        self.b, self._model = Builder(declared=True), model
        self._tensors, self._functions = Tensors(path, parsed.payloads), Functions(model)
        self._arrays: dict[int, tuple[Stored, Array | DeferredArray]] = {}
        self._made: ChainMap[Any, Any] = ChainMap()
        """What the open regions hold already. An export repeats its shape arithmetic per layer."""
        self.makers: dict[Value, tuple[str, tuple[Any, ...]]] = {}
        """The op that gives each value, and its operands."""
        self.stored: dict[Value, Array | DeferredArray] = {}
        """The array of each constant."""
        self.squeezed: set[DimExpr] = set()
        """The sizes that a squeeze without axes takes not to be 1."""

    def program(
        self, shapes: Shapes, not_empty: frozenset[str], ones: Sequence[str] = ()
    ) -> Program:
        graph, opsets = self._model.graph, opsets_of(self._model.opset_import)
        scope = Scope(opsets, self._source, ChainMap(_initializers(graph)))
        with blaming(self._source):
            try:
                self._check(graph, opsets)
                inputs = [x for x in graph.input if x.name not in scope.values]
                bounds: list[Bound] = []
                fixed = dict.fromkeys(map(DimExpr.symbol, ones), 1)
                for name, shape, dtype in input_types(inputs, shapes, bounds, self._source):
                    shape = [dx.substitute(dim, fixed) for dim in shape]
                    scope.values[name] = self.b.input(name, shape, dtype)
                self.b.bound(bounds)
                for name in sorted(not_empty - set(ones)):
                    message = f"a result's rank must be fixed, so {name} must not be 0"
                    self.b.op(
                        "ensure_at_least", size=DimExpr.symbol(name), least=1, message=message
                    )
                names = [x.name for x in graph.output]
                outputs = self._walk(graph.node, names, scope)
            except _MALFORMED as error:
                raise malformed_or_bug("the model", error) from error
            for name in (name for name, x in zip(names, outputs) if not isinstance(x, Value)):
                raise UnsupportedError(f'the output "{name}" is not a tensor of whole bytes')
        return self.b.build(outputs, names=names)

    def _check(self, graph: onnx.GraphProto, opsets: Opsets) -> None:
        if not graph.output or not opsets:
            raise ModelError(f"the model has no {'opset' if graph.output else 'outputs'}")
        if (opset := opsets.get("", 1)) > (newest := onnx.defs.onnx_opset_version()):
            raise UnsupportedError(f"opset {opset} needs a newer onnx package; it knows {newest}")
        self._functions.check(graph.node, opsets)

    def op(self, kind: str, /, *operands: Any, **attrs: Any) -> Any:
        """One `pd_op`, or an earlier one that gives the same."""
        while operands and operands[-1] is None:
            operands = operands[:-1]
        if pd.OPS[kind].is_random:
            return self.b.op(kind, *operands, **attrs)
        key = (kind, repr(attrs), *(tuple(x) if isinstance(x, list) else x for x in operands))
        if (found := self._made.get(key)) is None:
            if isinstance(found := self.b.op(kind, *operands, **attrs), Value):
                self.makers[found] = kind, operands
            found = self._made[key] = self._shared(found)
        return found

    def _shared(self, x: Any) -> Any:
        if isinstance(x, Value) and x.dtype.kind == "i" and (data := x.data) is not None:
            return self._made.setdefault((x.dtype, x.shape, *data), x)
        return x

    def constant(self, array: Array | DeferredArray, name: str | None = None) -> Value:
        small = math.prod(array.shape) <= 8
        key = (array.dtype, array.shape, np.asarray(array).tobytes()) if small else id(array)
        if key not in self._made:
            self._made[key] = self._shared(self.b.constant(array, name=name)), array
            self.stored[self._made[key][0]] = array
        return self._made[key][0]

    @contextmanager
    def region(self) -> Iterator[None]:
        """What is made inside is not at hand afterwards."""
        outer, self._made = self._made, self._made.new_child()
        try:
            yield
        finally:
            self._made = outer

    def _value(self, name: str, scope: Scope) -> Any:
        if not name:
            return None
        if name not in scope.values:
            raise ModelError(f'"{name}" is used before it is defined')
        if not isinstance(found := scope.values[name], Stored):
            return found
        is_packed = isinstance(found, onnx.TensorProto) and found.data_type in NIBBLES
        if id(found) not in self._arrays:
            array = (
                self._tensors.packed(cast(Any, found)) if is_packed else self._tensors.weight(found)
            )
            self._arrays[id(found)] = found, array
        array = self._arrays[id(found)][1]
        if isinstance(found, onnx.TensorProto) and is_packed:
            call = Call(self, scope.opsets.get("", 1), [name], feeds_product=False)
            return Nibbles.stored(call, array, name, found.dims, NIBBLES[found.data_type])
        return self.constant(array, name)

    def _walk(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: Scope) -> Any:
        nodes = in_order(nodes)
        scope = replace(scope, feeding_products=feeding_products(nodes))
        for node in nodes:
            first = next(filter(None, node.output), "")
            name = f'"{node.name}"' if node.name else f'for "{first}"'
            with self.b.at(place := f"{scope.place}, {node.op_type} node {name}{_layer(node)}"):
                try:
                    results = self._node(node, scope, place)
                except _MALFORMED as error:
                    raise malformed_or_bug("the node", error) from error
                for name in filter(None, node.output[len(results) :]):
                    raise UnsupportedError(f'the output "{name}" is not supported')
                scope.values.update(zip(node.output, results))
        return [self._value(name, scope) for name in outputs]

    def _node(self, node: onnx.NodeProto, scope: Scope, place: str) -> Sequence[Any]:
        operands, given = [self._value(x, scope) for x in node.input], _resolved(node, scope)
        if (function := self._functions.local(node)) is not None or not has_rule(node):
            return self._expand(node, function, operands, given, replace(scope, place=place))
        rule = RULES[name_of(node)]
        check_reader(name_of(node), operands)
        for name in given.keys() - _keywords(rule):
            raise UnsupportedError(f"the attribute {name} is not supported")
        attrs = {name: self._attribute(x, scope) for name, x in given.items()}
        feeds_product = not scope.feeding_products.isdisjoint(node.output)
        call = Call(self, scope.opsets.get("", 1), list(node.output), feeds_product)
        if node.op_type in MOVERS and isinstance(operands[0], Nibbles):
            return [Nibbles(rule(call, *map(unwrapped, operands), **attrs))]
        found = rule(call, *operands, **attrs)
        return found if type(found) is tuple else (found,)

    def _expand(
        self,
        node: onnx.NodeProto,
        function: onnx.FunctionProto | None,
        operands: list[Any],
        given: dict[str, onnx.AttributeProto],
        scope: Scope,
    ) -> list[Any]:
        if function is None:
            call = onnx.helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
            for name, attribute in given.items():
                call.attribute.append(attribute)
                call.attribute[-1].name = name
            function = self._functions.standard(call, operands, scope.opsets)
        values = dict.fromkeys(function.input) | dict(zip(function.input, operands))
        attributes = {x.name: x for x in function.attribute_proto} | given
        opsets = {**scope.opsets, **opsets_of(function.opset_import)}
        wanted = [inner if outer else "" for inner, outer in zip(function.output, node.output)]
        inner = Scope(opsets, scope.place, ChainMap(values), attributes)
        return self._walk(function.node, wanted, inner)

    def _attribute(self, attribute: onnx.AttributeProto, scope: Scope) -> Any:
        match value := onnx.helper.get_attribute_value(attribute):
            case bytes():
                return value.decode()
            case list():
                return tuple(x.decode() if isinstance(x, bytes) else x for x in value)
            case onnx.TensorProto() | onnx.SparseTensorProto():
                return self._tensors.array(value)
            case onnx.GraphProto():
                return self._subgraph(value, scope)
            case _:
                return value

    def _subgraph(self, graph: onnx.GraphProto, scope: Scope) -> Subgraph:
        stored = _initializers(graph)

        def translate(*operands: Any) -> list[Any]:
            given = dict(zip((x.name for x in graph.input), operands, strict=True))
            inner = replace(scope, values=scope.values.new_child(stored | given))
            return self._walk(graph.node, [x.name for x in graph.output], inner)

        return Subgraph(graph, translate)
