"""The gradient of any framework op, as an op."""

from typing import Any

from ...errors import UnsupportedError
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
