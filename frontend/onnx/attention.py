"""The standard's `Attention`. Heads are `[batch, heads, length, width]` inside."""

import math
from typing import Any

import onnx

from ...errors import ModelError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim
from ..builder import Value
from .call import Call, choice, rule, type_of

_PADS_MASKS_FROM = 24
"""Before this opset, a mask broadcasts along the keys."""


def split_heads(c: Call, x: Value, count: Dim) -> Value:
    """From `[batch, length, heads * width]`."""
    return c.move(c.reshape(x, [*x.shape[:2], count, x.shape[2] // count]), 1, 2)


def merge_heads(c: Call, x: Value) -> Value:
    batch, heads, length, width = x.shape
    return c.reshape(c.move(x, 1, 2), [batch, length, heads * width])


def same_batch(c: Call, first: Value, *others: Value) -> list[Value]:
    """A batch of 1 does not broadcast."""
    return [c.op("ensure_shape", x, shape=(first.shape[0], *x.shape[1:])) for x in others]


def _padded(c: Call, mask: Value, keys: Dim) -> Value:
    """The keys that a mask is too short for are hidden."""
    if not mask.rank or mask.shape[-1] == keys or c.opset < _PADS_MASKS_FROM:
        return mask
    missing = keys - mask.shape[-1]
    c.op(
        "ensure_at_least",
        size=keys,
        least=mask.shape[-1],
        message="the mask is longer than the keys",
    )
    hidden = False if type_of(mask) is DType.bool else -math.inf
    filler = c.full((*mask.shape[:-1], missing), hidden, type_of(mask))
    return c.op("concat", [mask, filler], c.integer(-1))


@rule("Attention")
def attention(
    c: Call, query: Value, k: Value, v: Value, mask: Value | None = None,
    past_key: Value | None = None, past_value: Value | None = None, lengths: Value | None = None,
    *, is_causal: int = 0, q_num_heads: int = 0, kv_num_heads: int = 0, scale: float | None = None,
    softcap: float = 0.0, softmax_precision: int = 0, qk_matmul_output_mode: int = 0,
    left_window_size: int = -1, right_window_size: int = -1,
) -> tuple[Value, ...]:  # fmt: skip
    """`lengths` counts each sequence's keys. The queries stand at their end, or after the past."""
    q = query
    if q.rank == 3:
        if min(q_num_heads, kv_num_heads) < 1:
            raise ModelError("operands of rank 3 need q_num_heads and kv_num_heads")
        q = split_heads(c, q, q_num_heads)
        k, v = (split_heads(c, x, kv_num_heads) for x in (k, v))
    if (past_key is None) != (past_value is None) or (past_key and lengths):
        raise ModelError("expected past keys with past values, and then no nonpad_kv_seqlen")
    (k, v), queries, first = same_batch(c, q, k, v), q.shape[2], c.integer(0)
    if past_key and past_value:
        first = c.integer(past_key.shape[2])
        k, v = (c.op("concat", pair, c.integer(2)) for pair in ([past_key, k], [past_value, v]))
    keys = k.shape[2]
    masks = [_padded(c, mask, keys)] if mask else []
    if lengths:
        lengths = c.along(lengths, 0, 3)
        first = c.apply("subtract", lengths, queries)
        masks.append(c.op("causal_mask", lengths, keys=keys, after=-1))
    before, after = (n if n >= 0 else None for n in (left_window_size, right_window_size))
    if is_causal or (before, after) != (None, None):
        positions = c.op("add", first, c.iota(queries))
        masks.append(
            c.op(
                "causal_mask", positions, keys=keys, before=before, after=0 if is_causal else after
            )
        )
    dtype = DType.f64 if softmax_precision == onnx.TensorProto.DOUBLE else type_of(q)
    operands = [c.cast(x, dtype) for x in (c.times(q, 0) if scale == 0 else q, k, v)]
    attrs: dict[str, Any] = {"scale": scale or 0.0, "softcap": max(softcap, 0.0)}
    y = c.cast(c.op("biased_attention", *operands, masks, **attrs), type_of(q))
    results = merge_heads(c, y) if query.rank == 3 else y, k, v
    if not c.wants(3):
        return results
    stage = choice("output mode", qk_matmul_output_mode, {n: n for n in range(4)})
    attrs |= {"softcap": attrs["softcap"] if stage else 0.0, "normalised": stage == 3}
    scores = c.op("attention_scores", *operands[:2], masks if stage > 1 else [], **attrs)
    return *results, c.cast(scores, type_of(q))
