"""What PyTorch is asked to break up before a graph is translated: whatever has no rule here."""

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


@torch.library.custom_op("anyshape::attention_gradient", mutates_args=())
def _attention_gradient(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool,
    scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """It has a rule, so this runs only where PyTorch has to take over."""
    options = {"attn_mask": mask, "scale": scale}
    kept = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, causal, **options)
    shares = _FLASH_BACKWARD(grad, q, k, v, *kept, 0.0, causal, **options)
    return shares[0].contiguous(), shares[1].contiguous(), shares[2].contiguous()


_attention_gradient.register_fake(lambda grad, *xs: tuple(x.new_empty(x.shape) for x in xs[:3]))
_FLASH_BACKWARD = aten._scaled_dot_product_flash_attention_for_cpu_backward.default


def _attention_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, log_sums: Tensor, dropout: float,
    causal: bool, attn_mask: Tensor | None = None, scale: float | None = None,
) -> tuple[Tensor, ...]:  # fmt: skip
    """Computes the weights again, so the forward pass keeps nothing but its operands."""
    return _attention_gradient(grad, q, k, v, attn_mask, causal, scale)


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
    more[_FLASH_BACKWARD] = _attention_backward
    table = _without_rules(core_aten_decompositions() | more)
    return table | {op: _checking(table[op], *check) for op, check in _LOST_CHECKS.items()}


def for_export() -> Table:
    """An exported program also holds the composite ops, such as `linear`, that tracing removes."""
    return _without_rules(dict(torch.export.default_decompositions().items())) | for_compile()
