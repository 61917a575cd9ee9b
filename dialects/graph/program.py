"""A model, ready to be compiled or interpreted."""

from __future__ import annotations

import io
from collections.abc import MutableMapping
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.printer import Printer

from ...runtime.keys import without_key
from ...runtime.signature import TensorSpec
from ..function import signature
from ..literals import literal_text


class _Printer(Printer):
    def print_string_literal(self, string: str) -> None:
        """xDSL's own goes byte by byte, which for locations is most of the time of printing."""
        self.print_string(literal_text(string))


def print_module(module: Operation, locations: bool = False) -> str:
    _Printer(text := io.StringIO(), print_debuginfo=locations).print_op(module)
    return text.getvalue() + "\n"


class Program:
    """An xDSL module, and the arrays that its `parameter` ops name. `str` gives its IR."""

    def __init__(
        self, module: ModuleOp, weights: MutableMapping[str, np.ndarray[Any, Any]] | None = None
    ) -> None:
        self.module = module
        self.weights = weights or {}

    @property
    def inputs(self) -> list[TensorSpec]:
        return without_key(signature(self.module)[0])

    @property
    def outputs(self) -> list[TensorSpec]:
        return signature(self.module)[1]

    def __str__(self) -> str:
        return print_module(self.module)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<Program ({inputs}) -> ({outputs})>"
