"""Attention. It decomposes into the same primitives as when a model spells it out."""

import math
from functools import partial

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from .. import cinn
from ..graph import Graph, Tensor
from ..graph.gradient import pull_back
from .normalization import softmax
from .random import dropout
from .registry import op, random_op


def _by_group(x: Tensor, groups: Dim, shared: bool = False) -> Tensor:
    """`x` with its heads split into `[groups, heads in a group]`. If `shared`, it may have 1."""
    if x.rank < 3:
        return x
    heads = x.shape[-3]
    groups = dx.minimum(groups, heads) if shared else groups
    split = [heads, 1] if heads in (1, groups) else [groups, heads // dx.maximum(groups, 1)]
    return x.reshape([*x.shape[:-3], *map(x.graph.env.simplify, split), *x.shape[-2:]])


def _weighted(
    g: Graph,
    scores: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool,
    dropout_p: float,
) -> Tensor:
    hidden, seen = scores.dtype.lowest, None
    if mask is not None and mask.dtype is DType.bool:
        scores, seen = g.where(mask, scores, hidden), mask
    elif mask is not None:
        scores, seen = scores + mask.cast(v.dtype), mask.ne(hidden)
    if causal:
        earlier = g.iota(scores.shape[-2:], 1) <= g.iota(scores.shape[-2:], 0)
        scores, seen = g.where(earlier, scores, hidden), None if seen is None else seen & earlier
    is_seeing = (
        None if seen is None else seen.reduce("max", -1 if seen.rank else None, keepdim=True)
    )
    if is_seeing is not None and g.gradient_rules is not None:  # A row of NaN would spread.
        scores = g.where(is_seeing, scores, 0)
    y = dropout(g, softmax(g, scores), None, g.fill([], dropout_p, v.dtype), is_test=False) @ v
    return y if is_seeing is None else g.where(is_seeing, y, 0)


@random_op
def scaled_dot_product_attention(
    g: Graph,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    dropout_p: float = 0.0,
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

    def attend(q: Tensor, k: Tensor, v: Tensor, *masks: Tensor, again: bool = False) -> Tensor:
        factor = 1 / g.fill([], q.shape[-1], q.dtype).apply("sqrt") if scale is None else scale
        keys = k.move_axis(-1, -2)
        scores = (q * factor) @ keys if again else (q @ keys) * factor
        return _weighted(g, scores, v, *masks, causal=causal, dropout_p=dropout_p)

    def gradient(grad: Tensor, _: Tensor, *xs: Tensor) -> list[Tensor]:
        """The scores are not kept. Spelt otherwise, they are not merged with the first ones."""
        return pull_back(partial(attend, again=True), xs, grad)

    operands = [q, k, v] if mask is None else [q, k, v, mask]
    y = attend(*operands) if dropout_p else g.with_gradient(attend(*operands), operands, gradient)
    y = y.reshape([*y.shape[:-4], heads, *y.shape[-2:]]) if grouped else y
    return y.cast(query.dtype)


@op
def biased_attention(
    g: Graph, query: Tensor, key: Tensor, value: Tensor, biases: list[Tensor],
    visible: Tensor | None = None, sink: Tensor | None = None, *, scale: float = 0.0,
    softcap: float = 0.0,
) -> Tensor:  # fmt: skip
    """Attention on `[batch, heads, length, width]`, whose scores are capped and then biased.

    Groups of heads may share keys. Each query must have a `visible` key. `sink` has a score for
    each head that takes a share and gives no value. A `scale` of 0 is `1 / sqrt(width)`.
    """
    q, k, v = (x.widened() for x in (query, key, value))
    heads, groups = q.shape[1], k.shape[1]
    g.require(
        heads % dx.maximum(groups, 1), "==", 0, "the query heads must divide among the key heads"
    )

    def grouped(x: Tensor) -> Tensor:
        return x if heads == groups else _by_group(x, groups, shared=x.shape[-3:-2] != (heads,))

    factor = scale or 1 / g.fill([], q.shape[-1], q.dtype).apply("sqrt")
    scores = (grouped(q) @ grouped(k).move_axis(-1, -2)) * factor
    scores = (scores / softcap).apply("tanh") * softcap if softcap else scores
    for bias in biases:
        scores = scores + grouped(bias.cast(q.dtype))
    if visible is not None:
        scores = g.where(grouped(visible), scores, q.dtype.lowest)
    if sink is None:
        weights = softmax(g, scores)
    else:
        extra = grouped(sink.cast(q.dtype).reshape([heads, 1, 1]))
        top = scores.reduce("max", -1, keepdim=True).maximum(extra)
        powers = (scores - top).apply("exp")
        weights = powers / (powers.reduce("sum", -1, keepdim=True) + (extra - top).apply("exp"))
    y = weights @ grouped(v)
    return y.reshape([y.shape[0], heads, *y.shape[-2:]]).cast(query.dtype)


@op
def rotate_pairs(
    g: Graph, x: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool = False
) -> Tensor:
    """A rotary embedding of the first elements of the last axis, one pair for each angle.

    A pair is two neighbours if `interleaved`, and else half of the rotated part apart.
    """
    half, wide = cos.shape[-1], x.widened()
    starts, step = ((0, 1), 2) if interleaved else ((0, half), 1)
    a, b = (wide.narrow(-1, start, half, step) for start in starts)
    cos, sin = cos.cast(wide.dtype), sin.cast(wide.dtype)
    pairs = [a * cos - b * sin, b * cos + a * sin]
    turned = (
        g.stack(pairs, -1).reshape([*x.shape[:-1], 2 * half])
        if interleaved
        else g.concat(pairs, -1)
    )
    return g.concat([turned, wide.narrow(-1, 2 * half, x.shape[-1] - 2 * half)], -1).cast(x.dtype)


@random_op
def flash_attn(
    g: Graph, q: Tensor, k: Tensor, v: Tensor, fixed_seed_offset: Tensor | None = None,
    attn_mask: Tensor | None = None, *, dropout: float = 0.0, causal: bool = False,
    is_test: bool = False, return_softmax: bool = False, rng_name: str = "",
) -> Tensor:  # fmt: skip
    """On `[batch, length, heads, width]`. If `causal`, the last query sees the last key."""
    if fixed_seed_offset is not None:
        raise UnsupportedError("a fixed seed is not supported")
    q, k, v = (x.move_axis(1, 2) for x in (q, k, v))
    if causal:
        shape = [q.shape[2], k.shape[2]]
        earlier = g.iota(shape, 1) <= g.iota(shape, 0) + (shape[1] - shape[0])
        attn_mask = earlier if attn_mask is None else g.where(earlier, attn_mask, -math.inf)
    share = 0.0 if is_test else dropout
    return scaled_dot_product_attention(g, q, k, v, attn_mask, dropout_p=share).move_axis(1, 2)


@op
def extend_cache(
    g: Graph, rows: Tensor, past: Tensor | None, first: Tensor, *, length: Dim
) -> Tensor:
    """`length` rows on axis 2: those of `past` up to each sequence's `first`, `rows`, and zeros."""
    batch, heads, count, width = rows.shape
    had = 0 if past is None else past.shape[2]
    first = first.reshape([batch, 1, 1, 1])
    g.check(
        (first >= 0) & (first <= had) & (first + count <= length), "the lengths must fit the cache"
    )
    shape = [batch, heads, length, width]
    at = g.iota([length, 1]) - first
    padded = rows.pad_axis(2, 0, 1)
    y = g.gather(padded, [0, 1, g.where(at < count, at, count).broadcast(shape), 3], proved=True)
    if past is None:
        return y
    past = past.conform([batch, heads, had, width], "the past must fit the new rows")
    past = past.pad([0] * 4, [0, 0, length - had, 0], proved=True)
    return g.where(at < 0, g.emit(cinn.Reshape, past, shape=shape, proved=True), y)
