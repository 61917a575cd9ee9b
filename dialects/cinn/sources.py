"""Primitives without operands."""

from typing import Any

import numpy as np

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim, Shape
from ...shape_infer.rules import linearize
from .. import scalar
from ..interfaces import Role
from ..scalar import Scalar
from ..sym import TensorType
from .numerics import Array
from .primitive import Primitive


class _Source(Primitive):
    implied = ("shape", "dtype")
    role = Role.SOURCE


class Parameter(_Source):
    """The weight called `name`. Weights live outside the IR.

    In a `cinn_op.repeat`, `later` may name another weight for each turn after the first.
    """

    name = "cinn_op.parameter"
    role = Role.MEMORY

    @staticmethod
    def infer(
        *, name: str, shape: Shape, dtype: DType, later: tuple[str, ...] | None = None
    ) -> TensorType:
        if not (result := TensorType.of(shape, dtype)).is_static:
            raise ShapeError(f"the weight {name!r} must have a fixed shape")
        return result

    @property
    def names(self) -> tuple[str, ...]:
        return self.props.name, *(self.props.later if self.varies else ())

    @property
    def varies(self) -> bool:
        return "later" in self.properties


class Fill(_Source):
    """Every element is `value`, a number or a size."""

    name = "cinn_op.fill"

    @staticmethod
    def infer(*, value: Dim | float, shape: Shape, dtype: DType) -> TensorType:
        return TensorType.of(shape, dtype)

    @staticmethod
    def compute(index: Shape, *, value: Dim | float, shape: Shape, dtype: DType) -> Scalar:
        return scalar.number(value, dtype)

    @staticmethod
    def reference(*, value: float, shape: Any, dtype: DType) -> Array:
        return np.broadcast_to(np.array(dtype.convert(value), dtype.numpy), shape)

    @staticmethod
    def track(*, value: Dim | float, shape: Any, dtype: DType) -> Any:
        return np.full(shape, value, object)


class Iota(_Source):
    """Each element is its own index along `axis`."""

    name = "cinn_op.iota"

    @staticmethod
    def infer(*, axis: int, shape: Shape, dtype: DType) -> TensorType:
        if axis not in range(len(shape)):
            raise ShapeError(f"axis {axis} is out of range for rank {len(shape)}")
        return TensorType.of(shape, dtype)

    @staticmethod
    def compute(index: Shape, *, axis: int, shape: Shape, dtype: DType) -> Scalar:
        return scalar.number(index[axis], dtype)

    @staticmethod
    def reference(*, axis: int, shape: Any, dtype: DType) -> Array:
        return np.broadcast_to(np.indices(shape, sparse=True)[axis].astype(dtype.numpy), shape)

    @staticmethod
    def track(*, axis: int, shape: Any, dtype: DType) -> Any:
        return np.indices(shape)[axis].astype(object)


class GenerateShape(_Source):
    """A small integer tensor whose elements, in row-major order, are the sizes `values`."""

    name = "cinn_op.generate_shape"

    @staticmethod
    def infer(*, values: tuple[Dim | float, ...], shape: Shape, dtype: DType) -> TensorType:
        if (result := TensorType.of(shape, dtype)).size != len(values):
            raise ShapeError(f"{len(values)} values cannot fill {result.describe()}")
        return result

    @staticmethod
    def compute(index: Shape, *, values: Shape, shape: Shape, dtype: DType) -> Scalar:
        position = scalar.index_value(linearize(index, shape))
        result = scalar.number(values[0], dtype)
        for n, value in enumerate(values[1:], 1):
            result = scalar.select(position.eq(n), scalar.number(value, dtype), result)
        return result

    @staticmethod
    def reference(*, values: Any, shape: Any, dtype: DType) -> Array:
        return np.array([dtype.convert(x) for x in values], dtype.numpy).reshape(shape)

    @staticmethod
    def track(*, values: tuple[Any, ...], shape: Any, dtype: DType) -> Any:
        return np.array(values, object).reshape(shape)


class Constant(GenerateShape):
    """The numbers `values`, in row-major order. It becomes a weight before lowering."""

    name = "cinn_op.constant"
    role = Role.MEMORY

    @staticmethod
    def infer(*, values: tuple[float, ...], shape: Shape, dtype: DType) -> TensorType:  # pyright: ignore[reportIncompatibleMethodOverride]
        return GenerateShape.infer(values=values, shape=shape, dtype=dtype)
