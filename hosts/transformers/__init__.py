"""`anyshape.transformers`: language models whose `generate()` runs on sessions."""

from .model import from_pretrained

__all__ = ["from_pretrained"]
