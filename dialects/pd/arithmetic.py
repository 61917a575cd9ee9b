"""Elementwise arithmetic, with NumPy's broadcasting."""

from ..graph import Graph
from ..tensor import Tensor
from .registry import register


def _unary(name: str, primitive: str) -> None:
    def rule(g: Graph, x: Tensor) -> Tensor:
        return x.apply(primitive)

    register(name, rule)


def _binary(name: str, primitive: str) -> None:
    def rule(g: Graph, x: Tensor, y: Tensor) -> Tensor:
        return x.apply(primitive, y)

    register(name, rule)


for _name in [
    "abs",
    "sqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "sin",
    "cos",
    "tan",
    "atan",
    "tanh",
    "erf",
]:
    _unary(_name, _name)
for _name in [
    "add",
    "subtract",
    "multiply",
    "divide",
    "floor_divide",
    "remainder",
    "maximum",
    "minimum",
]:
    _binary(_name, _name)
_unary("negative", "negate")
