"""The shapes of a model's inputs. Equal names in the file become one symbol."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import TypeAlias

import onnx

from ...dialects.base import blaming
from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ...shape_infer.parser import parse_dim
from ..stated_shapes import Bound, Shapes, stated_dims
from .files import dtype_of

_Written: TypeAlias = int | str | None

_NO_NAME = re.compile(r"\W*|-1|None")
_RESERVED = {*dx.CONSTRUCTORS, *DType.__members__, "true", "false", "none", "inf", "nan"}


def _written(dim: onnx.TensorShapeProto.Dimension) -> _Written:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if _NO_NAME.fullmatch(dim.dim_param) else dim.dim_param


def _declared(value: onnx.ValueInfoProto, stated: Shapes) -> list[_Written]:
    if (kind := value.type.WhichOneof("value")) != "tensor_type":
        raise UnsupportedError(f"{kind or 'a missing type'} is not supported, only tensors")
    if value.type.tensor_type.HasField("shape"):
        return list(map(_written, value.type.tensor_type.shape.dim))
    if value.name not in stated:
        raise UnsupportedError("the model gives no rank; state the input's shape when loading it")
    return [None] * len(stated[value.name])


def _is_symbol(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z]\w*", text, re.ASCII)) and text not in _RESERVED


class _Symbols:
    """A name in the file stands for the first size that the user has stated in its place."""

    def __init__(self, texts: set[str], stated: dict[str, Dim], taken: set[str]) -> None:
        self._plain = set(filter(_is_symbol, texts))
        self._fixed = {DimExpr.symbol(x): stated[x] for x in self._plain & stated.keys()}
        self._taken = self._plain | taken
        self._counts: dict[str, Iterator[int]] = {}
        self._dims: dict[str, Dim] = {x: DimExpr.symbol(x) for x in self._plain} | stated

    def _fresh(self, stem: str, first: str) -> DimExpr:
        names = (f"{stem}{n}" if n else first for n in self._counts.setdefault(first, count()))
        self._taken.add(name := next(x for x in names if _is_symbol(x) and x not in self._taken))
        return DimExpr.symbol(name)

    def _formula(self, text: str) -> Dim | None:
        """`past + seq` is believed. `past + 1` is not: exporters also write it for prompts."""
        with suppress(ShapeError):
            dim = parse_dim(text)
            if dx.symbols(dim) <= self._plain and () not in dx.terms(dim):
                return dx.substitute(dim, self._fixed)
        return None

    def dim(self, written: _Written) -> Dim:
        if not isinstance(written, str):
            return self._fresh("S", "S0") if written is None else written
        if written not in self._dims:
            stem = re.sub(r"^[^A-Za-z]*", "", re.sub(r"\W+", "_", written, flags=re.ASCII)) or "S"
            formula = self._formula(written)
            self._dims[written] = self._fresh(stem, stem) if formula is None else formula
        return self._dims[written]


def input_types(
    values: Sequence[onnx.ValueInfoProto], shapes: Shapes, bounds: list[Bound], source: str
) -> list[tuple[str, list[Dim], DType]]:
    """The name, shape and element type of each input. `shapes` overrides what the file declares."""
    axes, dtypes = [], []
    for value in values:
        with blaming(f'{source}, input "{value.name}"'):
            declared = _declared(value, shapes)
            dtypes.append(dtype_of(value.type.tensor_type.elem_type))
        axes.append(list(zip(declared, stated_dims(shapes, value.name, len(declared), bounds))))
    pairs = [pair for shape in axes for pair in shape]
    symbols = _Symbols(
        {written for written, _ in pairs if isinstance(written, str)},
        {text: dim for text, dim in pairs[::-1] if isinstance(text, str) and dim is not None},
        {name for _, dim in pairs if dim is not None for name in dx.symbols(dim)},
    )
    return [
        (value.name, [symbols.dim(x) if dim is None else dim for x, dim in shape], dtype)
        for value, shape, dtype in zip(values, axes, dtypes, strict=True)
    ]
