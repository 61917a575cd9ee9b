"""Checks compiled code: kernel by kernel against the reference, and by self-checking modules."""

from .executable import CheckedExecutable
from .findings import Finding
from .instructions import Instruction
from .scopes import Scope, Summary, summarize

__all__ = ["CheckedExecutable", "Finding", "Instruction", "Scope", "Summary", "summarize"]
