"""Lists of tensors that grow at run time.

An array is one tensor, with its items along the first axis. Items that differ in size are padded
to the largest, and a second array, `sizes`, holds the shape of each; `ragged` names those axes.
"""

from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Shape
from ...shape_infer.rules import normalize_axis
from ..graph import Graph, Tensor
from .movement import flatten
from .operands import size_of
from .registry import op


@op
def create_array(g: Graph, *, shape: Shape, dtype: DType = DType.f32) -> Tensor:
    """No items yet, of this `shape`."""
    return g.fill([0, *g.sizes(shape)], 0, dtype)


@op
def array_length(g: Graph, array: Tensor) -> Tensor:
    return g.fill([1], array.shape[0], DType.i64)


@op
def array_write(g: Graph, array: Tensor, x: Tensor, index: Tensor) -> Tensor:
    """The array with `x` at `index`. It grows as far as needed."""
    at, length, x = size_of(index), array.shape[0], x.unsqueeze(0)
    shape = [dx.maximum(*two) for two in zip(array.shape[1:], x.shape[1:], strict=True)]
    array, x = (
        y.pad([0] * y.rank, [0, *(n - had for n, had in zip(shape, y.shape[1:]))], proved=True)
        for y in (array, x)
    )
    if at == length:
        return g.concat([array, x], 0)
    array = array.pad_axis(0, 0, dx.maximum(at + 1 - length, 0))
    return g.where(g.iota(array.shape).eq(at), x, array)


@op
def array_read(
    g: Graph,
    array: Tensor,
    index: Tensor,
    sizes: Tensor | None = None,
    *,
    ragged: tuple[int, ...] = (),
) -> Tensor:
    at = g.bind(g.position(index.reshape([]), array.shape[0]))
    item = array.narrow(0, at, 1, proved=True).squeeze(0)
    for axis in ragged if sizes is not None else ():
        size = sizes.narrow(0, at, 1, proved=True).pick(1, axis).as_size()  # pyright: ignore
        item = item.narrow(axis, 0, size, proved=True)
    return item


@op
def array_to_tensor(
    g: Graph,
    array: Tensor,
    sizes: Tensor | None = None,
    *,
    axis: int = 0,
    use_stack: bool = False,
    ragged: tuple[int, ...] = (),
) -> Tensor:
    """The items, which must have one shape, stacked or joined along `axis`."""
    for n in ragged if sizes is not None else ():
        same = sizes.pick(1, n).eq(array.shape[n + 1])  # pyright: ignore[reportOptionalMemberAccess]
        g.check(same, f"the items must have one size along axis {n}")
    along = normalize_axis(axis, array.rank - (not use_stack))
    y = array.move_axis(0, along)
    return y if use_stack else flatten(g, y, start_axis=along, stop_axis=along + 1)
