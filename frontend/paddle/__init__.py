"""Reads what `paddle.jit.save` writes, without Paddle."""

from .importer import import_paddle

__all__ = ["import_paddle"]
