"""The primitives that an attention is raised to. Its scores are an ordinary tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Shape
from .. import scalar
from ..interfaces import Role
from ..scalar import Operand, Scalar
from ..scalar.structured import RowGuard, Scored
from ..sym import TensorType
from .primitive import Primitive
from .reduction import Contract, parse_spec

if TYPE_CHECKING:
    from ..graph import Tensor


class SoftmaxContract(Primitive):
    """`softmax(scores) @ values` in f32, over the last axis of `scores`. `spec` is a contraction's.

    A `sink` has one more score for each row, which takes a share of the softmax and has no value.
    """

    name = "cinn_op.softmax_contract"
    role = Role.CONTRACTION

    @staticmethod
    def infer(
        scores: TensorType, values: TensorType, *sink: TensorType, spec: str, guard: RowGuard
    ) -> TensorType:
        left, right, out = parse_spec(spec)
        if not is_by_rows(left, right, out) or scores.dtype is not DType.f32:
            raise ShapeError(f"{spec!r} must sum the last axis of f32 scores, and keep the others")
        if sink not in ((), (TensorType.of(scores.shape[:-1], DType.f32),)):
            raise ShapeError(f"expected one sink, with an f32 for each row of {scores.describe()}")
        return Contract.infer(scores, values, spec=spec, accumulator=DType.f32)

    @staticmethod
    def compute(
        index: Shape, scores: Operand, values: Operand, *sink: Operand, spec: str, guard: str
    ) -> Scalar:
        left, right, out = parse_spec(spec)
        keys = ((key, _),) = scalar.reduce_axes(index, scores.shape[-1:])
        row, at = index[:-1], dict(zip(out, index)) | {left[-1]: key}
        value = values[[at[label] for label in right]].to(DType.f32)
        term = Scored(scores[*row, key], value, sink[0][row] if sink else None, RowGuard(guard))
        return scalar.reduce(scalar.ReduceKind.ATTEND, keys, term.node())

    @staticmethod
    def reference(scores: Any, values: Any, *sink: Any, spec: str, guard: str) -> Any:
        every = np.concatenate([scores, *(x[..., None] for x in sink)], -1, dtype=np.float64)
        top = every.max(-1, keepdims=True, initial=-np.inf)
        weights = np.exp(every - top)
        weights = (weights / weights.sum(-1, keepdims=True))[..., : scores.shape[-1]]
        if guard != RowGuard.NONE:
            weights = np.where(
                top == -np.inf if guard == RowGuard.EMPTY else np.isnan(weights), 0, weights
            )
        return np.einsum(spec, weights, values.astype(np.float64), optimize=True)


def softmax_weights(scores: Tensor, sink: Tensor | None, guard: str) -> Tensor:
    """The weights of a `SoftmaxContract`, spelt out as `cinn-raise-attention` finds them."""
    top = scores.reduce("max", -1, keepdim=True)
    top = top if sink is None else top.maximum(sink)
    powers = (scores - top).apply("exp")
    total = powers.reduce("sum", -1, keepdim=True)
    weights = powers * (1 / (total if sink is None else total + (sink - top).apply("exp")))
    if guard == RowGuard.NONE:
        return weights
    is_zero = top.eq(-np.inf) if guard == RowGuard.EMPTY else weights.ne(weights)
    return scores.graph.where(is_zero, 0, weights)


def is_by_rows(left: str, right: str, out: str) -> bool:
    """Whether a contraction multiplies the rows of its left operand by a matrix."""
    keeps_rows = len(left) > 1 and left[:-1] == out[:-1] and left[-2] not in right
    return keeps_rows and left[-1] in right and left[-1] != out[-1]


class KeyRange(Primitive):
    """`scores`, with the promise that the softmax of each row is 0 outside `range(first, stop)`.

    The bounds have the shape of the rows, or a size of 1 along an axis that they do not vary on.
    """

    name = "cinn_op.key_range"
    role = Role.ELEMENTWISE
    in_memory = (1, 2)

    @staticmethod
    def infer(scores: TensorType, first: TensorType, stop: TensorType) -> TensorType:
        fits = first == stop and first.dtype is DType.i32 and first.rank == scores.rank - 1
        is_per_row = all(n in (1, rows) for n, rows in zip(first.shape, scores.shape))
        if not scores.dtype.is_float or not fits or not is_per_row:
            raise ShapeError(f"expected two bounds of i32 for each row of {scores.describe()}")
        return scores

    @staticmethod
    def compute(index: Shape, scores: Operand, first: Operand, stop: Operand) -> Scalar:
        row = [0 if size == 1 else i for i, size in zip(index, first.shape)]
        operands = scores[index], first[row], stop[row]
        return scalar.Apply(scalar.Opcode.KEY_RANGE, operands[0].dtype, operands)

    @staticmethod
    def reference(scores: Any, first: Any, stop: Any) -> Any:
        return scores

    @staticmethod
    def gradient(grad: Tensor, y: Tensor, scores: Tensor, first: Tensor, stop: Tensor) -> list[Any]:
        return [grad, None, None]
