"""Recognises f16 and bf16 attention in a kernel whose stages hand each other rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from ...dialects import cinn
from ...dialects.cinn import Role
from ...dialects.cinn.structure import yielded
from ...dialects.interfaces import role_of
from ...dialects.scalar import Opcode, Scalar
from ...dialects.sym import type_of
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim
from ...transforms.fusion.groups import body_of
from ...transforms.fusion.rows import FuseRowsPass
from ..schedule.attention import Attention, find_attention
from ..schedule.steps import Nest

HALVES = (DType.f16, DType.bf16)
STEP, MAX_WIDTH = 16, 128
"""A head fits tensor cores if `width % STEP == 0 and width <= MAX_WIDTH`."""


def _fits(width: Dim) -> bool:
    return isinstance(width, int) and 0 < width <= MAX_WIDTH and width % STEP == 0


def _holds_halves(x: SSAValue) -> bool:
    if type_of(x).dtype in HALVES:
        return True
    if isinstance(op := x.owner, cinn.Group):
        return _holds_halves(yielded(op.regions[0])[x.index])  # pyright: ignore[reportAttributeAccessIssue]
    is_copy = isinstance(op, cinn.Cast) or role_of(op) is Role.VIEW
    return is_copy and _holds_halves(op.operands[0])  # pyright: ignore[reportAttributeAccessIssue]


@dataclass(frozen=True)
class FuseAttentionPass(FuseRowsPass):
    """As cinn-fuse-rows, where the last product's right operand is halves that fit tensor cores."""

    name = "cuda-fuse-attention"

    def wants(self, last: cinn.Group) -> bool:
        return any(
            isinstance(op, cinn.Contract)
            and op.type.rank > 1
            and _fits(op.type.shape[-1])
            and _holds_halves(op.operands[1])
            for op in body_of(last)
        )


def _half(x: Scalar) -> Scalar | None:
    return x.args[0] if x.opcode is Opcode.CAST and x.args[0].dtype in HALVES else None


def attention_of_halves(nest: Nest) -> Attention | None:
    """The attention in `nest`, with its operands as halves, if it fits tensor cores."""
    found = find_attention(nest)
    if not found or found.zeroes_nan or not (_fits(found.depth[1]) and _fits(found.columns[1])):
        return None
    query, key, value = map(_half, (found.query, found.key, found.value))
    if query is None or key is None or value is None or found.rows not in nest.axes:
        return None
    is_uniform = query.dtype is key.dtype is value.dtype
    return replace(found, query=query, key=key, value=value) if is_uniform else None
