"""What a model itself asserts."""

from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim, Shape
from ..graph import Graph, Tensor
from .registry import op


@op
def check(g: Graph, holds: Tensor, *, message: str) -> list[Tensor]:
    """Stops the run with `message` unless every element is true."""
    g.check(holds.cast(DType.bool), message)
    return []


@op
def ensure_shape(g: Graph, x: Tensor, *, shape: Shape) -> Tensor:
    """`x`, which is required to have `shape`."""
    return x.conform(shape, f"the shape must be {list(shape)}")


@op
def ensure_at_least(g: Graph, *, size: Dim, least: Dim, message: str) -> list[Tensor]:
    """Requires `size >= least`."""
    g.require(size, ">=", least, message)
    return []


@op
def check_divisor(g: Graph, y: Tensor) -> list[Tensor]:
    """Stops the run if `y` has an integer 0."""
    if y.dtype.is_integer:
        g.check(y.ne(0), "an integer is divided by zero")
    return []
