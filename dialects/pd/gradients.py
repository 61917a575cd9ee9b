"""Ops that give or steer gradients."""

from typing import Any

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim
from ..graph import Graph, Tensor
from ..graph.gradient import pull_back
from .registry import OPS, op


@op
def gradient(
    g: Graph, grad: Tensor, operands: list[Tensor], *, of: str, **attrs: Any
) -> list[Tensor]:
    """For each float among the `operands` of `pd_op.<of>`, its share of the result's `grad`."""
    if of not in OPS or OPS[of].is_random:
        raise UnsupportedError(f"{of!r} must name an op that is not random")

    def forward(*floats: Tensor) -> Tensor:
        given = iter(floats)
        return OPS[of].decompose(
            g, *(next(given) if x.dtype.is_float else x for x in operands), **attrs
        )

    return pull_back(forward, [x for x in operands if x.dtype.is_float], grad)


@op
def stop_gradient(g: Graph, x: Tensor) -> Tensor:
    """`x`, through which no gradient flows."""
    return g.stop_gradient(x)


@op
def row_gradients(
    g: Graph, rows: Tensor, index: Tensor, *, frozen: int = -1, table_size: Dim = 0
) -> Tensor:
    """`rows`, which a table has at `index`. Those at `frozen` get no gradient.

    Given the `table_size`, the gradient of each is divided by how often its index occurs.
    """

    def share(grad: Tensor, y: Tensor, rows: Tensor, index: Tensor) -> list[Tensor | None]:
        if table_size != 0:
            ones, zeros = (g.fill(*x, grad.dtype) for x in ((index.shape, 1), ([table_size], 0)))
            counts = g.scatter(zeros, [index.cast(DType.i64)], ones, "sum")
            grad = grad / g.take(counts, index, 0, wrap=False).unsqueeze(-1)
        return [g.where(index.eq(frozen).unsqueeze(-1), 0, grad), None]

    return g.with_gradient(rows, [rows, index], share)
