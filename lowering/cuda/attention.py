"""The passes that make one kernel of an attention, where it fits tensor cores."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from ...dialects import cinn
from ...dialects.interfaces import Role, role_of
from ...dialects.sym import type_of
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim
from ...transforms.fusion.attention import RaiseAttentionPass
from ...transforms.fusion.rows import FuseRowsPass

HALVES = (DType.f16, DType.bf16)
STEP, MAX_WIDTH = 16, 128
"""A head fits tensor cores if `width % STEP == 0 and width <= MAX_WIDTH`."""


def fits_tensor_cores(width: Dim) -> bool:
    return isinstance(width, int) and 0 < width <= MAX_WIDTH and width % STEP == 0


def _holds_halves(x: SSAValue) -> bool:
    if type_of(x).dtype in HALVES:
        return True
    op = x.owner
    is_copy = isinstance(op, cinn.Cast) or role_of(op) is Role.VIEW
    return is_copy and isinstance(op, cinn.Primitive) and _holds_halves(op.operands[0])


@dataclass(frozen=True)
class CudaRaiseAttentionPass(RaiseAttentionPass):
    """As cinn-raise-attention, where the values are halves that fit tensor cores."""

    name = "cuda-raise-attention"

    def wants(self, op: cinn.Contract) -> bool:
        return fits_tensor_cores(op.type.shape[-1]) and _holds_halves(op.operands[1])


@dataclass(frozen=True)
class FuseAttentionPass(FuseRowsPass):
    """As cinn-fuse-rows, for attention alone."""

    name = "cuda-fuse-attention"
    fuses_stages = False
