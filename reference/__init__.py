"""A NumPy interpreter of `cinn_op`. It shares no code with lowering, and also folds constants."""

from .interpreter import Interpreter, run_function

__all__ = ["Interpreter", "run_function"]
