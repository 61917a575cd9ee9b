"""The cache that `generate()` is given: a session for each row of the batch."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ...errors import InputError
from ...runtime.session import Session
from ...runtime.signature import on_host
from .checkpoint import transformers

Array = np.ndarray[Any, Any]


@dataclass
class Row:
    """One sequence. Its padding is never fed to the session."""

    session: Session
    source: list[Array]
    """The encoder's output, and the keys and values that cross-attention makes of it."""
    is_fed: Array
    """For each position so far, whether it is no padding."""

    def fork(self) -> "Row":
        return replace(self, session=self.session.copy())

    def step(self, tokens: Array, mask: Array, count: int, is_recurrent: bool) -> Array:
        """The logits of the last `count` positions. They are 0 at padding."""
        fed, wanted = tokens[None, mask], mask[-count:]
        kept = np.arange(fed.shape[1] - wanted.sum(), fed.shape[1])
        if is_recurrent:
            steps = (self._call(x, np.zeros(1, np.int64)) for x in fed.T[:, None])
            found = [x for n, x in enumerate(steps) if n in kept]
        else:
            found = [self._call(fed, kept)] if fed.size else []
        self.is_fed = np.concatenate([self.is_fed, mask])
        if len(found) == 1 and len(kept) == count:
            return found[0]
        logits = np.zeros((count, self._vocabulary()), np.float32)
        logits[wanted] = np.concatenate([logits[:0], *found])
        return logits

    def _call(self, tokens: Array, kept: Array) -> Array:
        return on_host(self.session(tokens, kept, *self.source)[0])

    def _vocabulary(self) -> int:
        return self.session.outputs[0].shape[-1]


class SessionCache(transformers.Cache):
    """Beam search reorders it, and assisted generation crops it."""

    def __init__(self) -> None:
        super().__init__(layers=[])
        self.rows: list[Row] = []
        self.is_recurrent = False

    def __bool__(self) -> bool:
        """Models ask `if cache:`, which would count the layers that it does not have."""
        return True

    @property
    def is_croppable(self) -> bool:
        return not self.is_recurrent

    @property
    def batch_size(self) -> int:
        return len(self.rows)

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return len(self.rows[0].is_fed) if self.rows else 0

    def reset(self) -> None:
        self.rows = []

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        """A row that goes on once keeps its session, so only forks are copied."""
        picks = beam_idx.tolist()
        self.rows = [
            self.rows[pick].fork() if pick in picks[:n] else self.rows[pick]
            for n, pick in enumerate(picks)
        ]

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        self.reorder_cache(torch.arange(len(self.rows))[indices])

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.reorder_cache(torch.arange(len(self.rows)).repeat_interleave(repeats))

    def crop(self, tokens_to_remove: int) -> None:
        if (count := int(tokens_to_remove)) > 0:
            raise InputError("crop takes the number of tokens to remove as a negative number")
        for row in self.rows if count else ():
            row.session.truncate(int(row.is_fed[:count].sum()))
            row.is_fed = row.is_fed[:count]

    def __deepcopy__(self, memo: Any) -> "SessionCache":
        other = copy.copy(self)
        other.rows = [row.fork() for row in self.rows]
        return other

    def _as_dynamic(self, rows: list[list[Array]]) -> Any:
        """Keys and values in turn, with zeros before those of the shorter rows."""

        def joined(arrays: tuple[Array, ...]) -> torch.Tensor:
            tensors, longest = map(torch.tensor, arrays), max(x.shape[-2] for x in arrays)
            pad = torch.nn.functional.pad
            return torch.cat([pad(x, (0, 0, longest - x.shape[-2], 0)) for x in tensors])

        tensors = list(map(joined, zip(*rows)))
        return transformers.DynamicCache(list(zip(tensors[::2], tensors[1::2])))

    @property
    def self_attention_cache(self) -> Any:
        """A copy, for code that reads an `EncoderDecoderCache`."""
        return self._as_dynamic([list(row.session.state.values()) for row in self.rows])

    @property
    def cross_attention_cache(self) -> Any:
        return self._as_dynamic([row.source[1:] for row in self.rows])
