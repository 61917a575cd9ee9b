"""Attention. It decomposes into the same primitives as when a model spells it out."""

from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..graph import Graph, Tensor
from .normalization import softmax
from .registry import op


def _by_group(x: Tensor, groups: Dim, shared: bool = False) -> Tensor:
    """`x` with its heads split into `[groups, heads in a group]`. If `shared`, it may have 1."""
    if x.rank < 3:
        return x
    heads = x.shape[-3]
    groups = dx.minimum(groups, heads) if shared else groups
    split = [heads, 1] if heads in (1, groups) else [groups, heads // dx.maximum(groups, 1)]
    return x.reshape([*x.shape[:-3], *map(x.graph.env.simplify, split), *x.shape[-2:]])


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
        left = heads % g.env.simplify(dx.maximum(groups, 1))
        g.require(left, "==", 0, "the query heads must divide among the key heads")
        q, k, v = _by_group(q, groups), _by_group(k, groups), _by_group(v, groups, shared=True)
        if mask is not None:
            mask = _by_group(mask, groups, shared=mask.shape[-3:-2] != (heads,))
    factor = 1 / g.fill([], q.shape[-1], q.dtype).apply("sqrt") if scale is None else scale
    scores, hidden, seen = (q @ k.move_axis(-1, -2)) * factor, q.dtype.lowest, None
    if mask is not None and mask.dtype is DType.bool:
        scores, seen = g.where(mask, scores, hidden), mask
    elif mask is not None:
        scores, seen = scores + mask.cast(q.dtype), mask.ne(hidden)
    if causal:
        earlier = g.iota(scores.shape[-2:], 1) <= g.iota(scores.shape[-2:], 0)
        scores, seen = g.where(earlier, scores, hidden), None if seen is None else seen & earlier
    y = softmax(g, scores) @ v
    if seen is not None:
        y = g.where(seen.reduce("max", -1 if seen.rank else None, keepdim=True), y, 0)
    y = y.reshape([*y.shape[:-4], heads, *y.shape[-2:]]) if grouped else y
    return y.cast(query.dtype)
