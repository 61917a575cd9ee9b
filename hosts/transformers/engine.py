"""A checkpoint's compiled programs, called on batches of PyTorch's tensors."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from ... import api
from ...errors import InputError, UnsupportedError
from ...runtime.forking import ProcessLock
from ...runtime.signature import on_host
from . import exporting
from .checkpoint import Checkpoint, Exported
from .sessions import Array, Row, SessionCache


class Engine:
    """Each program is compiled when it is first needed, since only a call shows features' sizes."""

    def __init__(self, checkpoint: Checkpoint, options: Mapping[str, Any]) -> None:
        self.checkpoint, self._options, self._lock = checkpoint, options, ProcessLock()
        self._compiled: dict[Any, tuple[Any, dict[str, Any]]] = {}

    def _executable(
        self, export: Callable[..., Exported], sizes: Any
    ) -> tuple[Any, dict[str, Any]]:
        with self._lock():
            if (role := export.__name__) not in self._compiled:
                program, facts = self.checkpoint.program((role, sizes), lambda x: export(x, sizes))
                executable = api.compile(program, state=facts.get("state"), **self._options)
                self._compiled[role] = executable, facts
                if export is exporting.export_step:  # It is the last.
                    self.checkpoint.release()
            return self._compiled[role]

    def prepare(self, has_encoder: bool) -> None:
        """Compiles a model whose inputs are all tokens."""
        width = None
        if has_encoder:
            width = self._executable(exporting.export_encoder, None)[0].outputs[0].shape[-1]
            self._executable(exporting.export_cross_attention, width)
        self._executable(exporting.export_step, width)

    def encode(self, source: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        has_features = source.is_floating_point()
        shape = tuple(source.shape[1:]) if has_features else None
        encoder, facts = self._executable(exporting.export_encoder, shape)
        if mask is None or not facts["reads_mask"]:
            mask = torch.ones(source.shape[:2])
        if has_features and not mask.all():
            raise UnsupportedError("padded features are not supported\n  help: give one at a time")
        rows = on_host(source.float() if has_features else source.long()), on_host(mask.long())
        found = [on_host(encoder(x[None], visible[None])[0]) for x, visible in zip(*rows)]
        return torch.from_numpy(np.concatenate(found))

    def _new_row(self, cache: SessionCache, hidden: Array | None) -> Row:
        source, width = [], None if hidden is None else hidden.shape[-1]
        if hidden is not None:
            cross, _ = self._executable(exporting.export_cross_attention, width)
            source = [hidden[None].copy(), *map(on_host, cross(hidden[None]))]
        step, facts = self._executable(exporting.export_step, width)
        cache.is_recurrent = facts["is_recurrent"]
        return Row(step.session(), source, np.zeros(0, bool))

    def _step_together(self, rows: list[Row], tokens: Array, count: int) -> Array:
        """For rows without padding. With `ragged=True`, the weights are read once for all."""
        step, _ = self._compiled[exporting.export_step.__name__]
        kept = np.arange(tokens.shape[1])[-count:]
        calls = [(x[None], kept, *row.source) for row, x in zip(rows, tokens)]
        results = step.map(calls, sessions=[row.session for row in rows])
        for row in rows:
            row.is_fed = np.concatenate([row.is_fed, np.ones(tokens.shape[1], bool)])
        return np.stack([on_host(outputs[0]) for outputs in results])

    def decode(
        self,
        cache: SessionCache,
        tokens: Array,
        mask: Array,
        count: int,
        hidden: Callable[[int], Array | None],
    ) -> torch.Tensor:
        """The logits of each row's last `count` positions. `hidden` gives a row's encoding."""
        if cache.rows and len(cache.rows) != len(tokens):
            raise InputError(f"the cache has {len(cache.rows)} rows, and the batch {len(tokens)}")
        if cache.rows and not cache.is_recurrent and 0 < count <= mask.shape[1] and mask.all():
            return torch.from_numpy(self._step_together(cache.rows, tokens, count))
        if cache.rows:
            step = partial(Row.step, count=count, is_recurrent=cache.is_recurrent)
            return torch.from_numpy(np.stack(list(map(step, cache.rows, tokens, mask))))
        rows, logits, previous = [], [], ()
        for n, prompt in enumerate(zip(tokens, mask)):
            given: tuple[Any, ...] = *prompt, (encoded := hidden(n))
            if previous and all(map(np.array_equal, given, previous)):  # Beams share a prompt.
                rows.append(rows[-1].fork())
                logits.append(logits[-1])
                continue
            rows.append(self._new_row(cache, encoded))
            logits.append(rows[-1].step(*prompt, count, cache.is_recurrent))
            previous = given
        cache.rows = rows
        return torch.from_numpy(np.stack(logits))
