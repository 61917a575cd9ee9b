"""Reads what `shapes=` says of one axis: a number, a name or an expression, and its bounds."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..dialects.base import blaming
from ..dialects.literals import plain
from ..errors import ShapeError
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr
from ..shape_infer.parser import parse_dim

Shapes: TypeAlias = Mapping[str, Sequence[Dim | str | None]]


class Bound(NamedTuple):
    """`high >= low`, which the user wrote as `text`."""

    high: Dim
    low: Dim
    text: str

    @property
    def message(self) -> str:
        return f"the inputs must have {self.text}"


def _parse(spec: Any, bounds: list[Bound]) -> Dim | None:
    if spec is None or spec == -1 or (isinstance(spec, str) and spec.strip() in ("?", "-1")):
        return None
    if not isinstance(spec, str):
        if type(spec) is not DimExpr and (type(spec) is not int or spec < 0):
            raise ShapeError(f"{spec!r} cannot be a size")
        if any(name.startswith("_") for name in dx.symbols(spec)):
            raise ShapeError("the name of a size must start with a letter")
        return spec
    texts = re.split(r"([<>]=?)", spec)
    dims = [plain(parse_dim(text)) for text in texts[::2]]
    for left, relation, right in zip(dims, texts[1::2], dims[1:]):
        high, low = (left, right) if ">" in relation else (right, left)
        bounds.append(Bound(high, low + ("=" not in relation), spec.strip()))
    if len(dims) > 3:
        raise ShapeError(f"expected a size between at most two bounds, found {spec!r}")
    first = len(dims) == 1 or (len(dims) == 2 and isinstance(dims[0], DimExpr))
    return _parse(dims[0 if first else 1], bounds)


def stated_dims(shapes: Shapes, name: str, rank: int, bounds: list[Bound]) -> list[Dim | None]:
    """A size or `None` for each axis of the input `name`. Their bounds are added to `bounds`."""
    shape = plain(shapes.get(name, [None] * rank))
    if not isinstance(shape, tuple) or len(shape) != rank:
        raise ShapeError(f"expected {rank} sizes for {name}, not {shapes[name]}")
    dims = []
    for axis, spec in enumerate(shape):
        with blaming(f'axis {axis} of input "{name}"'):
            dims.append(_parse(spec, bounds))
    return dims
