"""What PyTorch is asked to break up before a graph is translated: whatever has no rule here."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .call import rule_for
from .internals import check, core_aten_decompositions, get_decompositions

Table = dict[Any, Callable[..., Any]]

aten: Any = torch.ops.aten

_BEYOND_CORE = """
_addmm_activation _batch_norm_no_update _batch_norm_with_update_functional _native_batch_norm_legit
_native_batch_norm_legit_functional _upsample_nearest_exact1d _upsample_nearest_exact2d
_upsample_nearest_exact3d addmv as_strided_copy batch_norm_backward bucketize dist grid_sampler_2d
narrow_copy native_batch_norm new_empty_strided permute_copy
special_ndtr unbind_copy upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d
upsample_nearest2d upsample_nearest3d upsample_trilinear3d view_copy
"""
"""PyTorch can also decompose these, into ops that have rules."""


def _attention_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, log_sums: Tensor, dropout: float,
    causal: bool, attn_mask: Tensor | None = None, scale: float | None = None,
) -> tuple[Tensor, ...]:  # fmt: skip
    """Computes the weights again, so the forward pass keeps nothing but its operands."""
    dtype, groups = q.dtype, k.shape[1]
    wide = torch.promote_types(dtype, torch.float32)
    k, v = (
        x.unsqueeze(2).expand(-1, -1, q.shape[1] // groups, -1, -1).flatten(1, 2) for x in (k, v)
    )
    grad, q, k, v = (x.to(wide) for x in (grad, q, k, v))
    factor = q.new_full((), q.shape[-1]).rsqrt() if scale is None else scale
    scores = q @ k.mT * factor
    scores = scores if attn_mask is None else scores + attn_mask
    if causal:
        scores = scores.where(
            scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril(), -math.inf
        )
    weights = aten._safe_softmax(scores, -1)
    change = weights * (grad @ v.mT)
    change = (change - weights * change.sum(-1, keepdim=True)) * factor
    shared = (x.unflatten(1, (groups, -1)).sum(2) for x in (change.mT @ q, weights.mT @ grad))
    return tuple(x.to(dtype) for x in (change @ k, *shared))


def _slices_fit(x: Tensor, axis: int, index: Tensor, source: Tensor, **_: Any) -> Tensor:
    if x.ndim and source.ndim:
        wanted = list(x.shape)
        wanted[axis] = index.numel()
        message = "the source must have a slice of the tensor's shape for each index"
        check(source.ndim == x.ndim, lambda: message)
        for size, expected in zip(source.shape, wanted):
            check(size == expected, lambda: message)
    return (index >= 0).all()


_NEGATIVE_INDEX = _slices_fit, "an index is out of range, as it is negative"
_LOST_CHECKS = {
    aten.index_add.default: _NEGATIVE_INDEX,
    aten.index_copy.default: _NEGATIVE_INDEX,
}
"""What eager requires of its operands' values, and PyTorch's decomposition does not."""


def _checking(decompose: Callable[..., Any], holds: Callable[..., Tensor], message: str) -> Any:
    def checked(*args: Any, **named: Any) -> Any:
        aten._assert_async.msg(holds(*args, **named), message)
        return decompose(*args, **named)

    return checked


def _without_rules(table: Table) -> Table:
    return {op: function for op, function in table.items() if rule_for(op) is None}


@cache
def for_compile() -> Table:
    more = get_decompositions([getattr(aten, name) for name in _BEYOND_CORE.split()])
    more[aten._scaled_dot_product_flash_attention_for_cpu_backward.default] = _attention_backward
    table = _without_rules(core_aten_decompositions() | more)
    return table | {op: _checking(table[op], *check) for op, check in _LOST_CHECKS.items()}


def for_export() -> Table:
    """An exported program also holds the composite ops, such as `linear`, that tracing removes."""
    return _without_rules(dict(torch.export.default_decompositions().items())) | for_compile()
