"""Attention. It decomposes into the same primitives as when a model spells it out."""

from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim
from ..graph import Graph
from ..tensor import Tensor
from .normalization import softmax
from .registry import op


def _by_group(x: Tensor, groups: Dim) -> Tensor:
    """`x` with its axis of heads split into `[groups, heads in a group]`."""
    if x.rank < 3:
        return x
    heads = x.shape[-3]
    split = [1, 1] if heads == 1 else [groups, heads // groups]
    return x.reshape([*x.shape[:-3], *split, *x.shape[-2:]])


@op
def scaled_dot_product_attention(
    g: Graph,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """`softmax(query @ key.T * scale + mask) @ value`, on `[..., heads, length, width]`.

    Keys and values may have fewer heads, which groups of queries share. A bool mask is true where
    a key takes part. If `causal`, query `i` sees keys 0 to `i`. A query that sees none gives 0.
    """
    q, k, v = (x.widened() for x in (query, key, value))
    heads, groups = (x.shape[-3] if x.rank > 2 else 1 for x in (q, k))
    grouped = heads != groups and 1 not in (heads, groups)
    if grouped:
        g.require(heads % groups, "==", 0, "the query heads must divide among the key heads")
        q, k, v = (_by_group(x, groups) for x in (q, k, v))
        mask = mask and _by_group(mask, groups)
    factor = 1 / g.fill([], q.shape[-1], q.dtype).apply("sqrt") if scale is None else scale
    scores, hidden, seen = (q @ k.move_axis(-1, -2)) * factor, q.dtype.lowest, None
    if mask is not None and mask.dtype is DType.bool:
        scores, seen = g.where(mask, scores, hidden), mask
    elif mask is not None:
        scores, seen = scores + mask.cast(q.dtype), mask.ne(hidden)
    if causal:
        earlier = g.iota(scores.shape[-2:], 1) <= g.iota(scores.shape[-2:], 0)
        scores, seen = g.where(earlier, scores, hidden), seen and seen & earlier
    y = softmax(g, scores) @ v
    if seen is not None:
        y = g.where(seen.reduce("max", -1 if seen.rank else None, keepdim=True), y, 0)
    y = y.reshape([*y.shape[:-4], heads, *y.shape[-2:]]) if grouped else y
    return y.cast(query.dtype)
