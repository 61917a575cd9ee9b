"""A `transformers` model without weights, whose `forward` calls compiled code."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController  # pyright: ignore[reportMissingImports]

from ... import api
from ...errors import InputError, UnsupportedError
from ...runtime.signature import on_host
from .checkpoint import Checkpoint, transformers
from .engine import Engine
from .sessions import Array, SessionCache

_LOADING_OPTIONS = (
    "cache_dir", "dtype", "force_download", "local_files_only", "revision", "subfolder", "token",
    "trust_remote_code",
)  # fmt: skip
_FIXED_OPTIONS = ("program", "entry", "state", "tune", "check")
_WITHOUT_EFFECT = ("return_dict", "use_cache")
_OPENMP = ThreadpoolController().select(user_api="openmp")


def _refuse_rest(given: Mapping[str, Any]) -> None:
    for name, value in given.items():
        if value is not None and value is not False and name not in _WITHOUT_EFFECT:
            raise UnsupportedError(f"{name} is not supported by a compiled model")


def _in_place_of(original: Any, function: Callable[[dict[str, Any]], Any]) -> Callable[..., Any]:
    """Calls `function` with all arguments by name. `generate()` reads the original's signature."""
    signature = inspect.signature(original)

    def forward(*args: Any, **named: Any) -> Any:
        return function(dict(zip(signature.parameters, args)) | named)

    vars(forward)["__signature__"] = signature
    return forward


def _check_positions(positions: Any, cache: SessionCache, mask: Array) -> None:
    """A session numbers the tokens that it is fed, as `generate()` does."""
    before = np.array([[row.is_fed.sum()] for row in cache.rows] or [[0]])
    expected = before + mask.cumsum(1) - 1
    if positions.ndim != 2 or ((on_host(positions) != expected) & mask).any():
        raise UnsupportedError("position_ids must count the tokens that are no padding, from 0")


class Compiled:
    """Comes before the model's own class, which has the logic of `generate()` and all else."""

    _engine: Engine
    config: Any
    main_input_name: str
    device, dtype = torch.device("cpu"), torch.float32

    def generate(self, *args: Any, **named: Any) -> Any:
        """PyTorch's threads spin for milliseconds after an op, on the cores that a step needs.

        So this thread's ops on the logits run alone, unless an assistant in PyTorch needs more.
        """
        threads = torch.get_num_threads()  # A thread's first call sets its OpenMP limit.
        has_eager_model = not isinstance(named.get("assistant_model"), Compiled | None)
        with _OPENMP.limit(limits=threads if has_eager_model else 1):
            return super().generate(*args, **named)  # pyright: ignore[reportAttributeAccessIssue]

    def _prepare_cache_for_generation(
        self, generation_config: Any, model_kwargs: dict[str, Any], *args: Any, **named: Any
    ) -> None:
        if generation_config.cache_implementation == "quantized":
            raise UnsupportedError("a quantised cache is not supported by a compiled model")
        if model_kwargs.get("cache") is None and generation_config.use_cache is not False:
            model_kwargs["cache"] = SessionCache()

    def _refuse(self, *args: Any, **named: Any) -> Any:
        raise UnsupportedError("a compiled model holds its weights in its executables alone")

    save_pretrained = load_state_dict = resize_token_embeddings = _refuse

    def to(self, device: Any) -> Any:
        if device is not torch.float32 and str(device) != "cpu":
            raise UnsupportedError(f"a compiled model takes f32 tensors on the CPU, not {device}")
        return self

    def _encode(self, given: dict[str, Any]) -> Any:
        source, mask = given.pop(self.main_input_name, None), given.pop("attention_mask", None)
        _refuse_rest(given)
        if source is None:
            raise InputError(f"the encoder needs {self.main_input_name}")
        return transformers.modeling_outputs.BaseModelOutput(self._engine.encode(source, mask))

    def _encodings(self, given: dict[str, Any]) -> Callable[[int], Array]:
        """Takes the encoder's arguments out of `given`. Gives each row's output without padding."""
        source, mask = given.pop(self.main_input_name, None), given.pop("attention_mask", None)
        if (outputs := given.pop("encoder_outputs", None)) is None:
            outputs = self._encode({self.main_input_name: source, "attention_mask": mask})
        hidden = on_host(outputs[0].float())
        if mask is None or self.main_input_name != "input_ids":
            return lambda row: hidden[row]
        return lambda row: hidden[row, on_host(mask[row].bool())]

    def _forward(self, given: dict[str, Any]) -> Any:
        prefix = "decoder_" if self.config.is_encoder_decoder else ""
        hidden = self._encodings(given) if prefix else lambda row: None
        ids, mask, positions = (
            given.pop(prefix + name, None)
            for name in ("input_ids", "attention_mask", "position_ids")
        )
        cache, count = given.pop("cache", None), given.pop("logits_to_keep", 0)
        _refuse_rest(given)
        if ids is None or ids.ndim != 2 or not ids.numel():
            raise InputError(f"{prefix}input_ids must have at least one row of at least one token")
        if not isinstance(count, int) or (mask is not None and mask.ndim != 2):
            raise UnsupportedError("logits_to_keep must be a number, and a mask must have two axes")
        if not isinstance(cache := SessionCache() if cache is None else cache, SessionCache):
            raise InputError("the cache must be one that a compiled model has returned")
        tokens, length = on_host(ids.long()), ids.shape[1]
        visible = np.ones(tokens.shape, bool) if mask is None else on_host(mask)[:, -length:] != 0
        if not visible[:, -1].all():
            raise UnsupportedError(
                "a prompt ends in padding\n  help: give the tokenizer padding_side='left'"
            )
        if positions is not None:
            _check_positions(positions, cache, visible)
        logits = self._engine.decode(cache, tokens, visible, min(count or length, length), hidden)
        outputs = transformers.modeling_outputs
        kind = outputs.Seq2SeqLMOutput if prefix else outputs.CausalLMOutputWithPast
        return kind(logits=logits, cache=None if given.get("use_cache") is False else cache)


def from_pretrained(name: str | os.PathLike[str], **options: Any) -> Any:
    """A causal or sequence-to-sequence model, by its name or folder, with its own `generate()`.

    `options` are those of `anyshape.compile`, and those with which transformers finds a model.
    The weights of a bf16 checkpoint stay in bf16, unless `weights` says otherwise.
    """
    loading = {key: options.pop(key) for key in _LOADING_OPTIONS if key in options}
    allowed = [x for x in inspect.signature(api.compile).parameters if x not in _FIXED_OPTIONS]
    if unknown := sorted(options.keys() - set(allowed)):
        listed = ", ".join([*allowed, *_LOADING_OPTIONS])
        raise InputError(f"there is no option {unknown[0]!r}; there are {listed}")
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"expected a model's name or folder, not a {type(name).__name__}")
    checkpoint = Checkpoint(os.fspath(name), loading)
    model = checkpoint.model
    if model.dtype is torch.bfloat16 and options.get("weights") is None:
        options["weights"] = "bf16"
    engine = Engine(checkpoint, options)
    if model.main_input_name == "input_ids":
        engine.prepare(model.config.is_encoder_decoder)
    checkpoint.release()
    model.to("meta")
    model.__class__ = type(
        type(model).__name__, (Compiled, type(model)), {"__module__": model.__module__}
    )
    model._engine = engine
    model.forward = _in_place_of(model.forward, model._forward)
    if model.config.is_encoder_decoder:
        encoder = model.get_encoder()
        encoder.forward = _in_place_of(encoder.forward, model._encode)
    return model
