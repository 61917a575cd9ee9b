"""Shape inference and decomposition. `replay.py` is the engine of both."""

from .facts import Facts, facts_at

__all__ = ["Facts", "facts_at"]
