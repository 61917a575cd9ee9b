"""Diagonals, and the less common products."""

import functools
import operator

from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..graph import Graph, Tensor
from .advanced_indexing import diagonal
from .indexing import nonzero
from .linear_algebra import addmm
from .registry import op, register


def _on_diagonal(g: Graph, x: Tensor, offset: int, padding: float) -> Tensor:
    """Square matrices with the last axis of `x` on a diagonal."""
    shape = [*x.shape[:-1], *[x.shape[-1] + abs(offset)] * 2]
    row, column = g.iota(shape, x.rank - 1), g.iota(shape, x.rank)
    spread = x.pad_axis(-1, 0, abs(offset)).unsqueeze(-1 if offset >= 0 else -2)
    return g.where((column - row).eq(offset), spread, padding)


@op
def diag(g: Graph, x: Tensor, *, offset: int = 0, padding_value: float = 0.0) -> Tensor:
    """The diagonal of a matrix, or the matrix with a vector as its diagonal."""
    if x.rank == 2:
        return diagonal(g, x, offset=offset)
    return _on_diagonal(g, x.reshape([x.size]), offset, padding_value)


@op
def diag_embed(g: Graph, x: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """The last axis becomes a diagonal of the result's axes `dim1` and `dim2`."""
    y = _on_diagonal(g, x, offset, 0)
    pair = y.axes([dim1, dim2])
    places = [*(n for n in range(y.rank) if n not in pair), *pair]
    return y.transpose([places.index(n) for n in range(y.rank)])


@op
def trace(g: Graph, x: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return diagonal(g, x, offset=offset, axis1=axis1, axis2=axis2).reduce("sum", -1)


def _triangle(name: str, is_lower: bool) -> None:
    def rule(
        g: Graph, *, rows: Dim, cols: Dim, offset: int = 0, dtype: DType = DType.i64
    ) -> Tensor:
        """The rows, and then the columns, of the elements of a triangle."""
        above = g.iota([rows, cols], 1) - g.iota([rows, cols], 0)
        return (
            nonzero(g, above <= offset if is_lower else above >= offset).move_axis(0, 1).cast(dtype)
        )

    register(name, rule)


_triangle("tril_indices", is_lower=True)
_triangle("triu_indices", is_lower=False)


@op
def baddbmm(
    g: Graph, bias: Tensor, x: Tensor, y: Tensor, *, beta: float = 1.0, alpha: float = 1.0
) -> Tensor:
    return addmm(g, bias, x, y, beta=beta, alpha=alpha)


@op
def matmul_with_flatten(
    g: Graph, x: Tensor, y: Tensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1
) -> Tensor:
    """Paddle 2's `mul`. Each number says how many leading axes make the rows of its operand."""
    rows, columns = x.shape[:x_num_col_dims], y.shape[y_num_col_dims:]
    left = x.reshape([*rows, dx.product(x.shape[x_num_col_dims:])])
    right = y.reshape([dx.product(y.shape[:y_num_col_dims]), dx.product(columns)])
    return (left @ right).reshape([*rows, *columns])


@op
def multi_dot(g: Graph, x: list[Tensor]) -> Tensor:
    """From left to right."""
    return functools.reduce(operator.matmul, x)


@op
def bilinear(g: Graph, x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight[k] @ y` for each row, as result `k`."""
    result = (g.contract("bm,kmn->bkn", x, weight) * y.unsqueeze(1)).reduce("sum", -1)
    return result if bias is None else result + bias


@op
def kron(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    rank = max(x.rank, y.rank)
    x, y = (z.unsqueeze(range(rank - z.rank)) for z in (x, y))
    product = x.unsqueeze(range(1, 2 * rank, 2)) * y.unsqueeze(range(0, 2 * rank, 2))
    return product.reshape([m * n for m, n in zip(x.shape, y.shape)])


@op
def cross(g: Graph, x: Tensor, y: Tensor, *, axis: int = 9) -> Tensor:
    """An `axis` of 9 is the first that has size 3."""
    axis = x.shape.index(3) if axis == 9 else axis
    g.require(x.shape[axis], "==", 3, "a cross product needs vectors of three")
    a, b = ([z.narrow(axis, n, 1) for n in range(3)] for z in g.align(x, y))
    return g.concat([a[n - 2] * b[n - 1] - a[n - 1] * b[n - 2] for n in range(3)], axis)
