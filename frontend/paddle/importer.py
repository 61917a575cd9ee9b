"""Translates a Paddle program to `pd_op`s, which have Paddle's own operands and attributes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ...dialects import pd
from ...dialects.pd.operands import Ints
from ...errors import ModelError, UnsupportedError
from ..builder import Builder, Value
from ..program import Program
from .files import Array, Body, Node, find_program, read_program, read_weights, tensor_type

_WITHOUT_EFFECT = frozenset(
    {"struct_name", "stop_gradient", "persistable", "place", "op_callstack", "op_role"}
    | {"op_namescope", "seed", "fix_seed", "infer_flags", "sparse", "input_size", "hidden_size"}
)
"""Attributes that label an op, steer training, or repeat what the operands' shapes say."""
_RENAMED = {"lambda": "threshold"}

_HANDLERS: dict[str, Callable[[Importer, Node], list[Any]]] = {}


def handles(*kinds: str) -> Callable[[Any], Any]:
    def register(handler: Any) -> Any:
        _HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


@cache
def _parameters(name: str) -> tuple[list[inspect.Parameter], dict[str, Any]]:
    """The operands of a `pd_op`, and the default of each attribute."""
    found = list(inspect.signature(pd.OPS[name].decompose).parameters.values())[1:]
    operands = [p for p in found if p.kind is p.POSITIONAL_OR_KEYWORD]
    return operands, {p.name: p.default for p in found if p.kind is p.KEYWORD_ONLY}


class Importer:
    """`values` holds what each number stands for: a value, or a list of values."""

    def __init__(self, source: str, weights: dict[str, Array]) -> None:
        self.b = Builder()
        self.source, self.weights = source, weights
        self.values: dict[int, Any] = {0: None}
        self.makers: dict[int, Node] = {}
        self.outputs: list[tuple[int, Value]] = []

    def value(self, number: int) -> Any:
        if number in self.values:
            return self.values[number]
        if number in self.makers:
            maker = self.makers[number]
            position = maker.results.index(number)
            raise UnsupportedError(f"result {position} of {maker.kind} exists only in training")
        raise ModelError(f"the value {number} is used before it is defined")

    def operands(self, node: Node) -> list[Any]:
        return list(map(self.value, node.operands))

    @contextmanager
    def at(self, node: Node) -> Iterator[None]:
        layer = str(node.attrs.get("struct_name", "")).rstrip("/")
        place = f"{self.source}, {node.kind}" + (f" %{node.results[0]}" if node.results else "")
        with self.b.at(f'{place} in "{layer}"' if layer else place):
            try:
                yield
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                raise ModelError(f"the op is malformed: {error!r}") from error

    def block(self, body: Body) -> list[Any]:
        """Translates `body`, and gives what it yields."""
        for node in body.nodes:
            with self.at(node):
                if node.kind == "cf.yield":
                    return self.operands(node)
                results = _HANDLERS.get(node.kind, Importer.generic)(self, node)
                self.values.update(zip(node.results, results))
                self.makers.update(dict.fromkeys(node.results, node))
        return []

    def emit(self, node: Node, operands: list[Any], **changed: Any) -> Any:
        name = node.kind.removesuffix("_")
        defaults, attrs = _parameters(name)[1], {}
        for key, value in (node.attrs | changed).items():
            key = _RENAMED.get(key, key)
            if key not in defaults and key not in _WITHOUT_EFFECT:
                raise UnsupportedError(f"the attribute {key} is not supported")
            if key in defaults and value is not None and value != defaults[key]:
                attrs[key] = value
        while operands and operands[-1] is None:
            operands = operands[:-1]
        return self.b.op(name, *operands, **attrs)

    def generic(self, node: Node) -> list[Any]:
        operands = self.operands(node)
        for n, parameter in enumerate(_parameters(node.kind.removesuffix("_"))[0][: len(operands)]):
            if isinstance(operands[n], Value) and _takes_pieces(parameter.annotation):
                operands[n] = self.pieces(node.operands[n])
        found = self.emit(node, operands)
        return found if isinstance(found, list) and node.types[0]["#"] != "0.t_vec" else [found]

    def pieces(self, number: int) -> Any:
        """A vector of integers that is not wholly known, as the parts that it was joined from."""
        maker, value = self.makers.get(number), self.value(number)
        if value.data is None and maker and maker.kind in ("stack", "concat") and value.rank == 1:
            return self.value(maker.operands[0])
        return value


@cache
def _takes_pieces(annotation: Any) -> bool:
    return annotation in (Ints, Ints | None)


@handles("parameter")
def _parameter(self: Importer, node: Node) -> list[Any]:
    name = node.attrs["name"]
    return [self.b.constant(self.weights[name], name=name)] if node.attrs["stored"] else []


@handles("data")
def _data(self: Importer, node: Node) -> list[Any]:
    return [self.b.input(node.attrs["name"], *tensor_type(node.types[0]))]


@handles("fetch")
def _fetch(self: Importer, node: Node) -> list[Any]:
    self.outputs.append((int(node.attrs["col"]), *self.operands(node)))
    return self.operands(node)


@handles("builtin.combine")
def _combine(self: Importer, node: Node) -> list[Any]:
    return [self.operands(node)]


@handles("builtin.split")
def _unpack(self: Importer, node: Node) -> list[Any]:
    return list(self.value(node.operands[0]))


@handles("builtin.slice")
def _item(self: Importer, node: Node) -> list[Any]:
    return [self.value(node.operands[0])[node.attrs["index"]]]


@handles("full")
def _full(self: Importer, node: Node) -> list[Any]:
    """A variable that a loop or branch assigns first starts as a scalar with the later type."""
    declared, dtype = tensor_type(node.types[0])
    return [self.emit(node, [], shape=[max(n, 0) for n in declared], dtype=dtype)]


@handles("assign_value_", "assign_value")
def _literal(self: Importer, node: Node) -> list[Any]:
    shape, dtype = node.attrs["shape"], tensor_type(node.types[0])[1]
    values = np.array([dtype.convert(x) for x in node.attrs["values"]], dtype.numpy)
    return [self.b.constant(values.reshape(shape))]


@handles("arange")
def _arange(self: Importer, node: Node) -> list[Any]:
    """Paddle casts the bounds to the result's type, which would hide that they are sizes."""
    bounds = []
    for number in node.operands:
        maker = self.makers.get(number)
        source = self.value(maker.operands[0]) if maker and maker.kind == "cast" else None
        bounds.append(source if source and source.dtype.kind == "i" else self.value(number))
    return [self.emit(node, bounds)]


@handles("rnn")
def _rnn(self: Importer, node: Node) -> list[Any]:
    outputs, *state = self.emit(node, list(map(self.value, node.operands[:4])))
    return [outputs, None, state]


@handles("if")
def _if(self: Importer, node: Node) -> list[Any]:
    then, otherwise = node.regions
    (condition,) = self.operands(node)
    return self.b.cond(condition, lambda: self.block(then), lambda: self.block(otherwise))


@handles("while")
def _while(self: Importer, node: Node) -> list[Any]:
    (region,), (condition, *first) = node.regions, self.operands(node)

    def body(*carried: Value) -> list[Any]:
        self.values.update(zip(region.args, carried, strict=True))
        return self.block(region)

    return self.b.while_loop(condition, first, body)


def import_paddle(path: Path) -> Program:
    """The program of an export, named by its JSON file, its prefix or its folder."""
    body = read_program(path := find_program(Path(path)))
    kinds = {node.kind for node in body.walk()} - {"cf.yield", *_HANDLERS}
    if unknown := sorted(kind for kind in kinds if kind.removesuffix("_") not in pd.OPS):
        raise UnsupportedError(f"{path}: these ops are not supported: {', '.join(unknown)}")
    try:
        weights = read_weights(path, body)
    except (LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{path}: a parameter is malformed: {error!r}") from None
    importer = Importer(path.name, weights)
    importer.block(body)
    if not importer.outputs:
        raise ModelError(f"{path}: the program has no outputs")
    return importer.b.build([value for _, value in sorted(importer.outputs, key=lambda x: x[0])])
