"""Matrix products."""

from ..graph import Graph
from ..tensor import Tensor
from .registry import op


@op
def matmul(
    g: Graph, x: Tensor, y: Tensor, *, transpose_x: bool = False, transpose_y: bool = False
) -> Tensor:
    x = x.move_axis(-1, -2) if transpose_x and x.rank > 1 else x
    y = y.move_axis(-1, -2) if transpose_y and y.rank > 1 else y
    return x @ y
