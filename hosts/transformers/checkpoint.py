"""A `transformers` checkpoint, and the programs that are exported from it.

The disk cache holds each program's IR without the checkpoint's weights. So a second start exports
nothing, whatever the model's size, and never computes with weights that have since been replaced.
"""

import json
import marshal
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import torch
import transformers as _transformers  # pyright: ignore[reportMissingImports]

from ... import api
from ...dialects.graph.program import Program, print_module
from ...dialects.graph.tracer import MAX_TRACKED
from ...driver.builds.fingerprint import fingerprint
from ...errors import Error, ModelError, UnsupportedError
from ...frontend.torch.tensors import TensorCopy
from ...frontend.weights import Array, DeferredArray, Weights
from ...runtime import cache

transformers: Any = _transformers
PREFIX = "model."
"""Each exported module holds the model under this name."""


class Exported(NamedTuple):
    program: Program
    facts: dict[str, Any]
    """What the exporter found out beside the program, as JSON's types."""


class _Widened(DeferredArray):
    """A float weight in f32, which is converted only while it is read."""

    def __init__(self, tensor: torch.Tensor) -> None:
        super().__init__(tuple(tensor.shape), np.dtype(np.float32))
        self._tensor = tensor

    def read(self) -> Array:
        return self._tensor.to(torch.float32, copy=True).contiguous().numpy()


def _model_class(config: Any) -> Any:
    if not config.is_encoder_decoder:
        return transformers.AutoModelForCausalLM
    if type(config) in transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING:
        return transformers.AutoModelForSpeechSeq2Seq
    return transformers.AutoModelForSeq2SeqLM


class Checkpoint:
    """`loading` has the options of transformers' `from_pretrained`."""

    def __init__(self, name: str, loading: Mapping[str, Any]) -> None:
        self.name, self._loading = name, dict(loading)

    def load(self, dtype: Any = None) -> Any:
        """A new model in `dtype`; by default in the type that was asked for, or else its own."""
        options = {"dtype": "auto", **self._loading, **({"dtype": dtype} if dtype else {})}
        try:
            config = transformers.AutoConfig.from_pretrained(self.name, **self._loading)
            model = _model_class(config).from_pretrained(self.name, **options)
        except (OSError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
            cause = str(error).partition("\n")[0]
            raise ModelError(f"{self.name}: transformers cannot load this: {cause}") from error
        if getattr(model.config, "quantization_config", None):
            raise UnsupportedError(
                f"{self.name}: quantised checkpoints are not supported\n"
                '  help: load the float model with weights="int8" or "int4"'
            )
        return model.eval().requires_grad_(False)

    @cached_property
    def stored(self) -> dict[str, torch.Tensor]:
        return {PREFIX + name: x for name, x in self.model.state_dict().items()}

    @cached_property
    def model(self) -> Any:
        return self.load()

    @cached_property
    def _traceable(self) -> Any:
        """In f32, and with experts chosen by a gather, since a loop over them depends on data."""
        model = self.model if self.model.dtype is torch.float32 else self.load(torch.float32)
        model.set_experts_implementation("batched_mm")
        return model

    def release(self) -> None:
        """Lets go of the weights, until they are next needed."""
        for name in ("stored", "model", "_traceable"):
            vars(self).pop(name, None)

    def _key(self, role: Any) -> str:
        """Small weights become part of the IR, and so of its key."""
        small = [(k, x.tolist()) for k, x in self.stored.items() if x.numel() <= MAX_TRACKED]
        types = [(name, x.shape, x.dtype) for name, x in self.stored.items()]
        config = self.model.config
        settings = config.to_json_string(use_diff=False), config._attn_implementation
        exporter = [x.read_text("utf-8") for x in sorted(Path(__file__).parent.glob("*.py"))]
        versions = torch.__version__, transformers.__version__, fingerprint(), exporter
        return cache.key_of(role, type(self.model), settings, types, small, versions)

    def _export(self, export: Callable[[Any], Exported]) -> bytes:
        try:
            with torch.no_grad():
                program, facts = export(self._traceable)
        except Error as error:
            raise type(error)(f"{self.name}: {error}") from error
        except Exception as error:  # `torch.export` and models raise many classes.
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            raise UnsupportedError(f"{self.name}: the model cannot be exported: {cause}") from error
        names = list(program.weights)
        computed = {
            x: np.array(program.weights[x], order="C") for x in names if x not in self.stored
        }
        text = print_module(program.module, locations=True)
        return marshal.dumps((text, names, safetensors.numpy.save(computed), json.dumps(facts)))

    def program(self, role: Any, export: Callable[[Any], Exported]) -> Exported:
        """What `export` makes of the model. `role` tells it from the other programs."""
        if self.model.is_remote_code():  # No version says when that code changes.
            entry = self._export(export)
        else:
            entry = cache.fetch(self._key(role), lambda: self._export(export))
        text, names, computed, facts = marshal.loads(entry)
        program = api.parse(text)
        program.weights = Weights(safetensors.numpy.load(computed))
        for name in (x for x in names if x in self.stored):
            tensor = self.stored[name]
            program.weights[name] = (_Widened if tensor.is_floating_point() else TensorCopy)(tensor)
        return Exported(program, json.loads(facts))
