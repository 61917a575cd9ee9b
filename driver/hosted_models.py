"""Recognises models that live in another framework, without importing it."""

import sys
from pathlib import Path
from typing import Any

from ..errors import ModelError


def is_live_paddle(model: Any) -> bool:
    """Whether `model` is a Paddle layer, or a function that a `to_static` has wrapped."""
    if (paddle := sys.modules.get("paddle")) is None:
        return False
    return isinstance(model, paddle.nn.Layer) or hasattr(model, "dygraph_function")


def refuse_checkpoint(folder: Path) -> None:
    """A `transformers` checkpoint has weights and no program."""
    weights = ("*.safetensors", "pytorch_model*.bin")
    programs = ("*.pdiparams", "*.pdmodel")
    has_weights, has_program = (
        any(any(folder.glob(x)) for x in patterns) for patterns in (weights, programs)
    )
    if has_weights and not has_program and (folder / "config.json").exists():
        raise ModelError(
            f"{folder}: this is a transformers checkpoint, which holds no program\n"
            "  help: use anyshape.transformers.from_pretrained, or export it with torch.export"
        )
