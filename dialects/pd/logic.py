"""Comparisons, and operations on truth values and bits."""

import math
from collections.abc import Callable

from ...runtime.dtypes import DType
from ..graph import Graph, Tensor
from .registry import op, register


def _binary(name: str, combine: Callable[[Tensor, Tensor], Tensor], logical: bool = False) -> None:
    def rule(g: Graph, x: Tensor, y: Tensor) -> Tensor:
        return combine(x.cast(DType.bool), y.cast(DType.bool)) if logical else combine(x, y)

    register(name, rule)


_binary("equal", Tensor.eq)
_binary("not_equal", Tensor.ne)
_binary("less_than", Tensor.__lt__)
_binary("less_equal", Tensor.__le__)
_binary("greater_than", Tensor.__gt__)
_binary("greater_equal", Tensor.__ge__)
for _name in ("and", "or", "xor"):
    _binary(f"bitwise_{_name}", getattr(Tensor, f"__{_name}__"))
    _binary(f"logical_{_name}", getattr(Tensor, f"__{_name}__"), logical=True)


@op
def bitwise_not(g: Graph, x: Tensor) -> Tensor:
    return ~x


@op
def logical_not(g: Graph, x: Tensor) -> Tensor:
    return ~x.cast(DType.bool)


@op
def isnan(g: Graph, x: Tensor) -> Tensor:
    return x.ne(x) if x.dtype.is_float else g.fill(x.shape, False, DType.bool)


@op
def isinf(g: Graph, x: Tensor) -> Tensor:
    return abs(x).eq(math.inf) if x.dtype.is_float else g.fill(x.shape, False, DType.bool)


@op
def isfinite(g: Graph, x: Tensor) -> Tensor:
    return abs(x) < math.inf if x.dtype.is_float else g.fill(x.shape, True, DType.bool)


@op
def where(g: Graph, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g.where(condition, x, y)


@op
def masked_fill(g: Graph, x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return g.where(mask.cast(DType.bool), value.cast(x.dtype), x)
