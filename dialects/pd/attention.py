"""Attention. It decomposes into the same primitives as when a model spells it out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ..cinn.attention import softmax_weights
from ..graph import Graph, Tensor
from ..graph.gradient import pull_back
from ..scalar.structured import RowGuard
from .normalization import softmax, softmax_or_zeros
from .random import dropout
from .registry import op, random_op

GRADIENT_QUERIES = 128
"""How many queries the backward pass takes at a time."""


def _by_group(x: Tensor, groups: Dim, shared: bool = False) -> Tensor:
    """`x` with its heads split into `[groups, heads in a group]`. If `shared`, it may have 1."""
    if x.rank < 3:
        return x
    heads = x.shape[-3]
    groups = dx.minimum(groups, heads) if shared else groups
    split = [heads, 1] if heads in (1, groups) else [groups, heads // dx.maximum(groups, 1)]
    return x.reshape([*x.shape[:-3], *map(x.graph.env.simplify, split), *x.shape[-2:]])


@op
def causal_mask(
    g: Graph, positions: Tensor, *, keys: Dim, before: int | None = None, after: int | None = 0
) -> Tensor:
    """Which of `keys` the queries at `positions` see, along a new last axis.

    Those are the keys from `before` earlier to `after` later. `None` sets no limit.
    """
    own, at = positions.cast(DType.i64).unsqueeze(-1), g.iota([keys])
    if before is None:
        return at <= own + (keys if after is None else after)
    return at >= own - before if after is None else (at >= own - before) & (at <= own + after)


@dataclass(frozen=True)
class _Form:
    """How an attention makes its weights. `scale` defaults to `1 / sqrt(width)`."""

    scale: float | None = None
    softcap: float = 0.0
    dropout: float = 0.0
    may_be_empty: bool = True
    """Whether the masks can hide all keys of a query."""

    def factor(self, q: Tensor) -> Tensor | float:
        if self.scale is not None:
            return self.scale
        return 1 / q.graph.fill([], q.shape[-1], q.dtype).apply("sqrt")

    def masked(self, scores: Tensor, masks: Sequence[Tensor]) -> Tensor:
        """A bool mask is true for the keys that take part, and any other is added."""
        if self.softcap:
            scores = (scores / self.softcap).apply("tanh") * self.softcap
        for mask in masks:
            if mask.dtype is DType.bool:
                scores = scores.graph.where(mask, scores, -math.inf)
            else:
                scores = scores + mask.cast(scores.dtype)
        return scores

    def weights(self, scores: Tensor) -> Tensor:
        g = scores.graph
        y = softmax_or_zeros(scores) if self.may_be_empty else softmax(g, scores)
        return dropout(g, y, None, g.fill([], self.dropout, y.dtype), is_test=False)


def _grouped(q: Tensor, k: Tensor, others: Sequence[Tensor]) -> list[Tensor]:
    """All of them, with their heads split so that those of `k` broadcast against those of `q`."""
    heads, groups = (x.shape[-3] if x.rank > 2 else 1 for x in (q, k))
    if heads == groups or 1 in (heads, groups):
        return [q, k, *others]
    left = heads % q.graph.env.simplify(dx.maximum(groups, 1))
    q.graph.require(left, "==", 0, "the query heads must divide among the key heads")
    return [
        _by_group(x, groups, shared=x.shape[-3:-2] not in ((heads,), (groups,)))
        for x in (q, k, *others)
    ]


def _ungrouped(y: Tensor, query: Tensor, grouped: Tensor) -> Tensor:
    if grouped.rank > query.rank:
        y = y.reshape([*y.shape[:-4], query.shape[-3], *y.shape[-2:]])
    return y.cast(query.dtype)


def _in_query_blocks(
    attend: Callable[..., Tensor], operands: Sequence[Tensor], grad: Tensor
) -> list[Tensor]:
    """The gradient of `attend(q, k, v, *masks)`, in memory that is linear in the lengths."""
    (q, k, v, *masks), g, queries = operands, grad.graph, grad.shape[-2]
    if dx.bounds(queries)[1] <= GRADIENT_QUERIES or q.shape[-2] != queries:
        return pull_back(attend, operands, grad)

    def step(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        done, dq, dk, dv = carried
        start = dx.minimum(g.bind(done), queries)

        def block(x: Tensor) -> Tensor:
            if x.rank < 2 or x.shape[-2] == 1:
                return x
            x = x.broadcast([*x.shape[:-2], queries, x.shape[-1]])
            return x.narrow(-2, start, dx.minimum(queries - start, GRADIENT_QUERIES), proved=True)

        hidden = [block(g.recomputed(x)) for x in masks]
        shares = pull_back(lambda *xs: attend(*xs, *hidden), [block(q), k, v], block(grad))
        done += GRADIENT_QUERIES
        return done < queries, [done, g.concat([dq, shares[0]], -2), dk + shares[1], dv + shares[2]]

    shapes = [*q.shape[:-2], 0, q.shape[-1]], k.shape, v.shape
    first = [g.fill([], 0, DType.i64), *(g.fill(shape, 0, q.dtype) for shape in shapes)]
    _, dq, dk, dv = g.loop(first[0] < queries, first, step)
    # A bias or a sink that is trained takes all scores at once. If none is, this is dead code.
    has_floats = any(x.dtype.is_float for x in masks)
    others = pull_back(partial(attend, q, k, v), masks, grad) if has_floats else masks
    return [dq.viewed_as(q.shape), dk, dv, *others]


def _attend(
    form: _Form, query: Tensor, key: Tensor, value: Tensor, masks: Sequence[Tensor],
    sink: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """The one decomposition. `sink` has a score for each head that gives no value."""
    sinks = [] if sink is None else [sink.cast(query.dtype.working).reshape([sink.size, 1, 1])]
    operands = _grouped(query.widened(), key.widened(), [value.widened(), *sinks, *masks])

    def attend(q: Tensor, k: Tensor, v: Tensor, *rest: Tensor, again: bool = False) -> Tensor:
        factor, keys = form.factor(q), k.move_axis(-1, -2)
        scores = form.masked(
            (q * factor) @ keys if again else (q @ keys) * factor, rest[len(sinks) :]
        )
        return (
            softmax_weights(scores, rest[0], RowGuard.NONE) if sinks else form.weights(scores)
        ) @ v

    def gradient(grad: Tensor, _: Tensor, *xs: Tensor) -> list[Tensor]:
        """The scores are not kept. Spelt otherwise, they are not merged with the first ones."""
        return _in_query_blocks(partial(attend, again=True), xs, grad)

    y = attend(*operands)
    y = y if form.dropout else query.graph.with_gradient(y, operands, gradient)
    return _ungrouped(y, query, operands[0])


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
    masks = [] if mask is None else [mask]
    form = _Form(scale, dropout=dropout_p, may_be_empty=bool(masks))
    if causal:
        masks.append(causal_mask(g, g.iota([query.shape[-2]]), keys=key.shape[-2]))
    return _attend(form, query, key, value, masks)


@op
def attention_gradient(
    g: Graph, grad: Tensor, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None,
    *, causal: bool = False, scale: float | None = None,
) -> list[Tensor]:  # fmt: skip
    """The gradients of a `scaled_dot_product_attention` for its query, key and value."""
    attend = partial(scaled_dot_product_attention, g, mask=mask, causal=causal, scale=scale)
    return pull_back(attend, [query, key, value], grad)


@op
def biased_attention(
    g: Graph, query: Tensor, key: Tensor, value: Tensor, biases: list[Tensor],
    visible: Tensor | None = None, sink: Tensor | None = None, *, scale: float = 0.0,
    softcap: float = 0.0,
) -> Tensor:  # fmt: skip
    """Attention on `[batch, heads, length, width]`, whose scores are capped and then biased.

    Groups of heads may share keys. A query without a `visible` key gives 0. `sink` has a score for
    each head that takes a share and gives no value. A `scale` of 0 is `1 / sqrt(width)`.
    """
    masks = biases if visible is None else [*biases, visible]
    form = _Form(scale or None, softcap, may_be_empty=bool(masks))
    return _attend(form, query, key, value, masks, sink)


@op
def attention_scores(
    g: Graph, query: Tensor, key: Tensor, masks: list[Tensor], *, scale: float = 0.0,
    softcap: float = 0.0, normalised: bool = False,
) -> Tensor:  # fmt: skip
    """The scores of `biased_attention`, or if `normalised` its weights."""
    form = _Form(scale or None, softcap)
    q, k, *masks = _grouped(query.widened(), key.widened(), masks)
    scores = form.masked((q @ k.move_axis(-1, -2)) * form.factor(q), masks)
    return _ungrouped(form.weights(scores) if normalised else scores, query, q)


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
    masks, queries, keys = [] if attn_mask is None else [attn_mask], q.shape[2], k.shape[2]
    if causal:
        masks.append(causal_mask(g, g.iota([queries]) + (keys - queries), keys=keys))
    form = _Form(dropout=0.0 if is_test else dropout, may_be_empty=bool(masks))
    return _attend(form, q, k, v, masks).move_axis(1, 2)


@op
def extend_cache(
    g: Graph, rows: Tensor, past: Tensor | None, first: Tensor, *, length: Dim, kept: Dim = 0
) -> Tensor:
    """A KV cache of `length` rows on axis 2: `past` up to each sequence's `first`, `rows`, zeros.

    No sequence starts before `kept`, so a session can leave that many rows where they are.
    """
    batch, heads, count, width = rows.shape
    had = 0 if past is None else past.shape[2]
    first = first.reshape([batch, 1, 1, 1])
    fits = (first >= kept) & (first <= had) & (first + count <= length)
    g.check(fits, "the lengths must fit the cache")
    g.require(dx.minimum(had, length), ">=", kept, "the kept rows must fit the cache")
    shape = [batch, heads, length - kept, width]
    at = g.iota([length - kept, 1]) + kept - first
    padded = rows.pad_axis(2, 0, 1)
    y = g.gather(padded, [0, 1, g.where(at < count, at, count).broadcast(shape), 3], proved=True)
    if past is None:
        return y
    past = past.conform([batch, heads, had, width], "the past must fit the new rows")
    rest = past.narrow(2, kept, had - kept, proved=True)
    rest = rest.pad([0] * 4, [0, 0, length - had, 0], proved=True).viewed_as(shape)
    return g.concat([past.narrow(2, 0, kept, proved=True), g.where(at < 0, rest, y)], 2)
