"""Primitives that give their first operand, and say how it is differentiated."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...shape_infer.dim_expr import Shape
from ..interfaces import Role
from ..scalar import Operand, Scalar
from ..sym import TensorType
from .primitive import Primitive

if TYPE_CHECKING:
    from ..graph import Tensor


class GradientMark(Primitive):
    """`cinn-drop-gradient-marks` removes these, before any pass that they could hinder."""

    role = Role.ELEMENTWISE

    @staticmethod
    def compute(index: Shape, y: Operand, *xs: Operand, **attrs: Any) -> Scalar:
        return y[index]

    @staticmethod
    def reference(y: Any, *xs: Any, **attrs: Any) -> Any:
        return y


class StopGradient(GradientMark):
    """`x`, through which no gradient flows."""

    name = "cinn_op.stop_gradient"

    @staticmethod
    def infer(x: TensorType) -> TensorType:
        return x

    @staticmethod
    def gradient(grad: Tensor, y: Tensor, x: Tensor) -> list[Any]:
        return [None]


class WithPullback(GradientMark):
    """`y`, which is result `output` of a function of `xs` whose framework gives its gradient.

    `pullback` is a key of `Program.pullbacks`. Without that entry, the ops behind `y` count.
    """

    name = "cinn_op.with_pullback"

    @staticmethod
    def infer(y: TensorType, *xs: TensorType, pullback: str, output: int) -> TensorType:
        return y

    @staticmethod
    def gradient(grad: Tensor, result: Tensor, y: Tensor, *xs: Tensor, **attrs: Any) -> list[Any]:
        return [grad, *[None] * len(xs)]


class WithGradient(GradientMark):
    """`y`, with the number of the rule that differentiates it. It lasts only until that has run."""

    name = "cinn_op.with_gradient"

    @staticmethod
    def infer(y: TensorType, *xs: TensorType, rule: int) -> TensorType:
        return y
