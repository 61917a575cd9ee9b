"""The builders that decompositions are written in, and `Program`."""

from .graph import Graph
from .tensor import Tensor

__all__ = ["Graph", "Tensor"]
