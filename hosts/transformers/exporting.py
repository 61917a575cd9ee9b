"""Exports a model's encoder, and its decoder as one step from a cache to the next.

What the cache holds is found by running the model and looking, so no architecture is named here.
"""

import copy
from collections.abc import Iterator, Sequence
from inspect import signature
from typing import Any

import torch

from ... import api
from ...errors import UnsupportedError
from .checkpoint import Exported, transformers

Slot = tuple[dict[Any, Any], Any]
FREE = torch.export.Dim.AUTO
_PAST, _NEW, _KEPT, _SOURCE = 7, 5, 3, 11
"""Example lengths. They differ, so that the trace takes no two of them to be equal."""


def _tokens(count: int) -> torch.Tensor:
    return torch.arange(count).remainder(3).add(1)[None]


def _entries(table: dict[Any, Any]) -> Iterator[Slot]:
    for key, value in table.items():
        yield from _entries(value) if isinstance(value, dict) else [(table, key)]


def _slots(cache: Any) -> list[Slot]:
    """Where the layers of `cache` keep tensors."""
    entries = (x for layer in cache.layers for x in _entries(vars(layer)))
    return [(table, key) for table, key in entries if isinstance(table[key], torch.Tensor)]


def _tensors(cache: Any) -> list[torch.Tensor]:
    return [table[key] for table, key in _slots(cache)]


def _counters(cache: Any) -> list[Any]:
    entries = (table[key] for layer in cache.layers for table, key in _entries(vars(layer)))
    return [x for x in entries if isinstance(x, int | float)]


def _with_tensors(template: Any, tensors: Sequence[torch.Tensor]) -> Any:
    cache = copy.deepcopy(template, {id(x): x for x in _tensors(template)})
    for (table, key), x in zip(_slots(cache), tensors, strict=True):
        table[key] = x
    return cache


def _empty_cache(model: Any) -> Any:
    """A sliding window keeps all its keys, since the mask hides the old ones."""
    cache, layers = transformers.DynamicCache(config=model.config), transformers.cache_utils
    cache.layers = [
        layers.DynamicLayer() if type(x) is layers.DynamicSlidingWindowLayer else x
        for x in cache.layers
    ]
    return cache


def _logits(model: Any, ids: Any, kept: Any, own: Any, cross: Any, hidden: Any) -> torch.Tensor:
    """The logits at the positions `kept`. The caches `own` and `cross` are updated."""
    if hidden is None:
        inputs = {"input_ids": ids, "cache": own}
    else:
        inputs = {"decoder_input_ids": ids, "cache": transformers.EncoderDecoderCache(own, cross)}
        inputs["encoder_outputs"] = transformers.modeling_outputs.BaseModelOutput(hidden)
    if "logits_to_keep" in signature(model.forward).parameters:
        return model(**inputs, use_cache=True, logits_to_keep=kept).logits[0]
    return model(**inputs, use_cache=True).logits[0, kept]


class _Step(torch.nn.Module):
    """`source` has the encoder's output and then the cross-attention's keys and values, if any."""

    def __init__(self, model: Any, own: Any, cross: Any) -> None:
        super().__init__()
        self.model, self.templates = model, lambda: (own, cross)

    def forward(self, ids: Any, kept: Any, source: list[Any], past: list[Any]) -> Any:
        own, cross = self.templates()
        own = _with_tensors(own, [x.clone() for x in past])  # Recurrent states are written to.
        cross, hidden = (_with_tensors(cross, source[1:]), source[0]) if source else (None, None)
        return _logits(self.model, ids, kept, own, cross, hidden), *_tensors(own)


class _CrossAttention(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, hidden: Any) -> Any:
        own, cross = _empty_cache(self.model), _empty_cache(self.model)
        _logits(self.model, _tokens(1), torch.arange(1), own, cross, hidden)
        return _tensors(cross)


class _Encoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Any, mask: Any) -> Any:
        return self.model.get_encoder()(source, attention_mask=mask)[0]


def export_encoder(model: Any, shape: Sequence[int] | None) -> Exported:
    """For one row of tokens, or else of features in `shape`. Its second input is the mask."""
    source = _tokens(_SOURCE) if shape is None else torch.zeros(1, *shape)
    mask = torch.ones(1, source.shape[1], dtype=torch.int64)
    free = dict.fromkeys(range(1, source.ndim), FREE), {1: FREE}
    exported = torch.export.export(_Encoder(model), (source, mask), dynamic_shapes=free)
    exported.graph.eliminate_dead_code()
    reads_mask = bool(exported.graph.find_nodes(op="placeholder")[-1].users)
    return Exported(api.load(exported), {"reads_mask": reads_mask})


def _hidden(width: int) -> torch.Tensor:
    return torch.linspace(-1, 1, _SOURCE * width).reshape(1, _SOURCE, width)


def export_cross_attention(model: Any, width: int) -> Exported:
    example, free = (_hidden(width),), ({1: FREE},)
    exported = torch.export.export(_CrossAttention(model), example, dynamic_shapes=free)
    return Exported(api.load(exported), {})


def _check_start(step: _Step, source: list[Any], first: list[Any], expected: Any) -> None:
    """A session starts from zeros, which must mean what an empty cache means."""
    logits, past = expected, first
    for token in _tokens(_PAST).split(1, 1):
        logits, *past = step(token, torch.arange(1), source, past)
    if (logits - expected).abs().max() > 1e-3 * expected.abs().max():
        raise UnsupportedError("its recurrent state does not start as zeros")


def export_step(model: Any, width: int | None) -> Exported:
    """`width` is that of the encoder's output. A recurrent model takes one token in each step."""
    own, cross = _empty_cache(model), _empty_cache(model)
    hidden, last = None if width is None else _hidden(width), torch.tensor([_PAST - 1])
    expected = _logits(model, _tokens(_PAST), last, own, cross, hidden)
    source, past = [] if hidden is None else [hidden, *_tensors(cross)], _tensors(own)
    later = copy.deepcopy(own)
    _logits(model, _tokens(1), torch.arange(1), later, cross, hidden)
    if not any(x.ndim for x in past) or _counters(later) != _counters(own):
        raise UnsupportedError("its state is not all in the tensors of a transformers cache")
    growing = [
        [axis for axis in range(old.ndim) if old.shape[axis] != new.shape[axis]]
        for old, new in zip(past, _tensors(later), strict=True)
    ]
    step, is_recurrent = _Step(model, own, cross), not all(growing)
    if is_recurrent:
        shapes = (
            [0 if n in axes else k for n, k in enumerate(x.shape)] for x, axes in zip(past, growing)
        )
        _check_start(step, source, list(map(torch.Tensor.new_zeros, past, shapes)), expected)
    new, kept = (1, 1) if is_recurrent else (_NEW, _KEPT)
    example = _tokens(new), torch.arange(kept), *([x.clone() for x in xs] for xs in (source, past))
    free = (
        *((None, None) if is_recurrent else ({1: FREE}, {0: FREE})),
        [{x.ndim - 2: FREE} for x in source],
        [dict.fromkeys(axes, FREE) for axes in growing],
    )
    program = api.load(torch.export.export(step, example, dynamic_shapes=free))
    names = zip(program.inputs[2 + len(source) :], program.outputs[1:], strict=True)
    state = {old.name: new.name for old, new in names}
    return Exported(program, {"state": state, "is_recurrent": is_recurrent})
