"""The `sym` dialect: tensor types with symbolic dims, and the literals that ops hold."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Data, Dialect, Operation, SSAValue, TypeAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..errors import ShapeError, UnsupportedError
from ..runtime.dtypes import DType
from ..runtime.forking import cached_property
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr, Shape
from .literals import Literal, dim_text, dtype_of, op_symbols, parse_size, symbols_in

MAX_RANK = 16


class TensorType(Data[tuple[tuple[Any, ...], DType]], TypeAttribute):
    """`!sym.tensor<[batch, 2*seq, 8], f32>`. A `?` is a dim that inference will fill in."""

    name = "sym.tensor"

    @staticmethod
    def of(shape: Iterable[Dim | None], dtype: DType) -> TensorType:
        return _tensor_type(tuple(shape), dtype)

    @property
    def shape(self) -> Shape:
        return self.data[0]

    @property
    def dtype(self) -> DType:
        return self.data[1]

    @property
    def rank(self) -> int:
        return len(self.data[0])

    @cached_property
    def size(self) -> Dim:
        return dx.product(self.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(dim, int) for dim in self.shape)

    def describe(self) -> str:
        """The type as messages spell it: `f32[batch, 8]`."""
        return f"{self.dtype}[{', '.join('?' if d is None else str(d) for d in self.shape)}]"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[tuple[Any, ...], DType]:
        with parser.in_angle_brackets():
            dims = parser.parse_comma_separated_list(
                parser.Delimiter.SQUARE, lambda: parse_size(parser)
            )
            parser.parse_punctuation(",")
            if (name := parser.parse_identifier()) not in DType.__members__:
                parser.raise_error(f"element type {name} is not supported")
            try:
                return TensorType.of(dims, DType[name]).data
            except (ShapeError, UnsupportedError) as error:
                parser.raise_error(str(error))

    @cached_property
    def _text(self) -> str:
        return f"<[{', '.join(map(dim_text, self.shape))}], {self.dtype}>"

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self._text)


@lru_cache(maxsize=1 << 14)
def _tensor_type(shape: tuple[Any, ...], dtype: DType) -> TensorType:
    if not isinstance(dtype, DType):
        raise ShapeError(f"{dtype!r} cannot be an element type")
    if len(shape) > MAX_RANK:
        raise UnsupportedError(f"rank {len(shape)} is above the limit of {MAX_RANK}")
    dims = tuple(int(d) if isinstance(d, int | np.integer) else d for d in shape)
    for dim in dims:
        if not isinstance(dim, int | DimExpr | None) or (isinstance(dim, int) and dim >> 63):
            raise ShapeError(f"{dim!r} cannot be a size")
    return TensorType.new((dims, dtype))


def tensor_type(kind: Attribute) -> TensorType:
    """`kind`, or what a builtin tensor type means: each of its dynamic dims is a `?`."""
    if isinstance(kind, TensorType):
        return kind
    if not isinstance(kind, builtin.TensorType):
        raise ShapeError(f"expected a !sym.tensor, found {kind}")
    dims = [None if dim == builtin.DYNAMIC_INDEX else dim for dim in kind.get_shape()]
    return TensorType.of(dims, dtype_of(kind.element_type))


def type_of(value: SSAValue) -> TensorType:
    kind = value.type
    return kind if type(kind) is TensorType else tensor_type(kind)


def symbols_used(op: Operation) -> frozenset[str]:
    """The symbols in the properties and result types of `op`."""
    shapes = tuple(t.shape for t in op.result_types if isinstance(t, TensorType))
    return op_symbols(op) | symbols_in(shapes)


def dialect() -> Dialect:
    return Dialect("sym", [], [TensorType, Literal])
