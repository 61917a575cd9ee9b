"""Primitives that work element by element, on operands of one shape."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Shape
from .. import scalar
from ..derived import define_op
from ..interfaces import Role
from ..scalar import Opcode, Operand, Scalar
from ..sym import TensorType
from .derivatives import GRADIENTS, piecewise_constant
from .numerics import REFERENCES, Array, cast
from .primitive import Primitive, same_dtype, same_shape

if TYPE_CHECKING:
    from ..graph import Tensor


class Elementwise(Primitive):
    """The result at an index depends on the operands at that index alone."""

    role = Role.ELEMENTWISE
    opcode: ClassVar[Opcode | None] = None
    """Set for those that are one operation of the kernel IR."""
    right_identity: ClassVar[int | None] = None
    """A second operand that changes nothing. For `add`, 0 is not one: it changes -0."""


_DOMAINS: dict[str, Callable[[DType], bool]] = {
    "any": lambda dtype: True,
    "numeric": lambda dtype: dtype is not DType.bool,
    "floating-point": lambda dtype: dtype.is_float,
    "integer": lambda dtype: dtype.is_integer,
    "integer or bool": lambda dtype: not dtype.is_float,
}


def _ordered(holds: Callable[[float, float], bool]) -> Callable[..., Any]:
    """A comparison that also knows its answer when the bounds of two sizes decide it."""

    def compare(a: Any, b: Any) -> bool | None:
        if not isinstance(a, dx.DimExpr) and not isinstance(b, dx.DimExpr):
            return holds(a, b)
        low, high = dx.bounds(a - b)
        answers = {holds(low, 0), holds(high, 0), holds(min(max(low, 0), high), 0)}
        return answers.pop() if len(answers) == 1 else None

    return compare


def _on_sizes(rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *xs: None if any(isinstance(x, float | bool) for x in xs) else rule(*xs)


def _on_numbers(rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *xs: rule(*xs) if all(type(x) is not dx.DimExpr for x in xs) else None


def _divided(rule: Callable[..., Any], signed: bool = True) -> Callable[..., Any]:
    return _on_sizes(
        lambda a, b: (
            rule(a, b) if dx.bounds(b)[0] > 0 and (signed or dx.bounds(a)[0] >= 0) else None
        )
    )


def _rounded(rule: Callable[[float], int]) -> Callable[..., Any]:
    return lambda x: math.copysign(rule(x), x) if math.isfinite(x) else x


# Arity, element types, and the rule that follows known contents (`None` from it: not known).
_TABLE: dict[str, tuple[int, str, Callable[..., Any] | None]] = {
    "add": (2, "numeric", operator.add),
    "subtract": (2, "numeric", operator.sub),
    "multiply": (2, "numeric", operator.mul),
    "divide": (2, "floating-point", lambda a, b: a / b if b else None),
    "floor_divide": (2, "numeric", _divided(operator.floordiv)),
    "remainder": (2, "numeric", _divided(operator.mod)),
    "trunc_divide": (2, "integer", _divided(operator.floordiv, signed=False)),
    "fmod": (2, "numeric", _divided(operator.mod, signed=False)),
    "pow": (2, "floating-point", None),
    "maximum": (2, "any", _on_sizes(dx.maximum)),
    "minimum": (2, "any", _on_sizes(dx.minimum)),
    "negate": (1, "numeric", operator.neg),
    "abs": (1, "numeric", _on_sizes(lambda x: dx.maximum(x, -x))),
    "sqrt": (1, "floating-point", lambda x: math.sqrt(x) if x >= 0 else None),
    "floor": (1, "floating-point", _rounded(math.floor)),
    "ceil": (1, "floating-point", _rounded(math.ceil)),
    "round": (1, "floating-point", _rounded(round)),
    "trunc": (1, "floating-point", _rounded(math.trunc)),
    **dict.fromkeys(
        ("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "atan", "tanh", "erf"),
        (1, "floating-point", None),
    ),
    "and": (2, "integer or bool", _on_numbers(operator.and_)),
    "or": (2, "integer or bool", _on_numbers(operator.or_)),
    "xor": (2, "integer or bool", _on_numbers(operator.xor)),
    "not": (1, "integer or bool", lambda x: not x if isinstance(x, bool) else -1 - x),
    "shift_left": (2, "integer", None),
    "shift_right": (2, "integer", None),
    "equal": (2, "any", _ordered(operator.eq)),
    "not_equal": (2, "any", _ordered(operator.ne)),
    "less": (2, "any", _ordered(operator.lt)),
    "less_equal": (2, "any", _ordered(operator.le)),
}


def _define(kind: str, arity: int, domain: str, rule: Callable[..., Any] | None) -> Any:
    def result_type(*xs: TensorType) -> TensorType:
        same_dtype(*xs)
        same_shape(*xs)
        if not _DOMAINS[domain](xs[0].dtype):
            raise ShapeError(f"{kind} takes {domain} elements, not {xs[0].dtype}")
        return TensorType.of(xs[0].shape, DType.bool) if kind in scalar.COMPARISONS else xs[0]

    def unary(x: TensorType) -> TensorType:
        return result_type(x)

    def binary(lhs: TensorType, rhs: TensorType) -> TensorType:
        return result_type(lhs, rhs)

    def compute(index: Shape, *xs: Operand) -> Scalar:
        return scalar.apply(kind, *(x[index] for x in xs))

    return define_op(
        f"cinn_op.{kind}",
        Elementwise,
        opcode=Opcode(kind),
        right_identity={"multiply": 1, "divide": 1, "subtract": 0}.get(kind),
        commutes_with_wrapping=kind in ("add", "subtract", "multiply", "negate"),
        infer=staticmethod(unary) if arity == 1 else staticmethod(binary),
        compute=staticmethod(compute),
        reference=staticmethod(REFERENCES[kind]),
        gradient=staticmethod(GRADIENTS.get(kind, piecewise_constant)),
        track=rule and staticmethod(np.frompyfunc(rule, arity, 1)),
    )


ELEMENTWISE: dict[str, type[Elementwise]] = {k: _define(k, *row) for k, row in _TABLE.items()}
"""`floor_divide` and `remainder` round down, `trunc_divide` and `fmod` towards zero; an integer
divisor of zero gives 0. `round` takes halves to even. A shift past the width shifts all bits out.
"""


class Select(Elementwise):
    name = "cinn_op.select"
    commutes_with_wrapping = True

    @staticmethod
    def infer(condition: TensorType, a: TensorType, b: TensorType) -> TensorType:
        same_shape(condition, a, b)
        same_dtype(a, b)
        if condition.dtype is not DType.bool:
            raise ShapeError(f"a condition must be bool, not {condition.dtype}")
        return a

    @staticmethod
    def compute(index: Shape, condition: Operand, a: Operand, b: Operand) -> Scalar:
        return scalar.select(condition[index], a[index], b[index])

    @staticmethod
    def reference(condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)

    @staticmethod
    def track(condition: Any, a: Any, b: Any) -> Any:
        return np.where(condition.astype(bool), a, b)

    @staticmethod
    def gradient(grad: Tensor, y: Tensor, condition: Tensor, a: Tensor, b: Tensor) -> list[Any]:
        return [None, grad.graph.where(condition, grad, 0), grad.graph.where(condition, 0, grad)]


class Fma(Elementwise):
    """`a * b + c`, rounded once."""

    name = "cinn_op.fma"

    @staticmethod
    def infer(a: TensorType, b: TensorType, c: TensorType) -> TensorType:
        same_shape(a, b, c)
        same_dtype(a, b, c)
        if not a.dtype.is_float:
            raise ShapeError(f"fma takes floating-point elements, not {a.dtype}")
        return a

    @staticmethod
    def compute(index: Shape, a: Operand, b: Operand, c: Operand) -> Scalar:
        return scalar.apply(Opcode.FMA, a[index], b[index], c[index])

    @staticmethod
    def reference(a: Any, b: Any, c: Any) -> Any:
        def fused(*xs: float) -> float:
            if not math.isfinite(rounded := xs[0] * xs[1] + xs[2]):
                return rounded
            return float(Fraction(xs[0]) * Fraction(xs[1]) + Fraction(xs[2]))

        return np.vectorize(fused, [np.float64])(*(x.astype(np.float64) for x in (a, b, c)))

    @staticmethod
    def gradient(grad: Tensor, y: Tensor, a: Tensor, b: Tensor, c: Tensor) -> list[Any]:
        return [grad * b, grad * a, grad]


class Cast(Elementwise):
    """Floats become integers by truncation, saturating, with NaN as 0. Integers wrap."""

    name = "cinn_op.cast"
    implied = ("dtype",)

    @staticmethod
    def infer(x: TensorType, *, dtype: DType) -> TensorType:
        return TensorType.of(x.shape, dtype)

    @staticmethod
    def compute(index: Shape, x: Operand, *, dtype: DType) -> Scalar:
        return x[index].to(dtype).to(dtype.working)

    @staticmethod
    def reference(x: Array, *, dtype: DType) -> Array:
        return cast(x, dtype=dtype)

    @staticmethod
    def track(x: Any, *, dtype: DType) -> Any:
        return x

    @staticmethod
    def gradient(grad: Tensor, y: Tensor, x: Tensor, *, dtype: DType) -> list[Any]:
        return [grad.cast(x.dtype) if x.dtype.is_float else None]


class Bitcast(Elementwise):
    """The same bits, as another type of the same width."""

    name = "cinn_op.bitcast"
    implied = ("dtype",)

    @staticmethod
    def infer(x: TensorType, *, dtype: DType) -> TensorType:
        if x.dtype.size != dtype.size or DType.bool in (x.dtype, dtype):
            raise ShapeError(f"the bits of {x.dtype} cannot be read as {dtype}")
        return TensorType.of(x.shape, dtype)

    @staticmethod
    def compute(index: Shape, x: Operand, *, dtype: DType) -> Scalar:
        return x[index].to(x.dtype).bits_as(dtype).to(dtype.working)

    @staticmethod
    def reference(x: Array, *, dtype: DType) -> Array:
        return np.array(x).view(dtype.numpy)
