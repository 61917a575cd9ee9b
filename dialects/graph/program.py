"""A model, ready to be compiled or interpreted."""

from __future__ import annotations

import io
from collections.abc import Callable, MutableMapping
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Attribute, Operation
from xdsl.printer import Printer

from ...runtime.forking import cached_property
from ...runtime.keys import without_key
from ...runtime.signature import TensorSpec
from ..function import signature
from ..literals import literal_text
from ..sym import TensorType


class _Printer(Printer):
    @cached_property
    def _texts(self) -> dict[int, tuple[Attribute, str]]:
        return {}

    def print_string(self, text: str, *, indent: int | None = None) -> None:
        """Columns are not counted, since only diagnostics need them."""
        if "\n" in text:
            return super().print_string(text, indent=indent)
        cast(io.StringIO, self.stream).write(text)

    def print_string_literal(self, string: str) -> None:
        """xDSL's own goes byte by byte, which for locations is most of the time of printing."""
        self.print_string(literal_text(string))

    def print_attribute(self, attribute: Attribute) -> None:
        """Types and locations repeat in every layer, so each is spelt once."""
        if self.printing_location or not isinstance(attribute, TensorType | LocationAttr):
            return super().print_attribute(attribute)
        if (found := self._texts.get(id(attribute))) is None:
            Printer.print_attribute(_Printer(text := io.StringIO()), attribute)
            found = self._texts[id(attribute)] = attribute, text.getvalue()
        self.print_string(found[1])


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
        self.pullbacks: dict[str, Callable[[], Program | None]] = {}
        """For each `cinn_op.with_pullback`, asks the source framework for its gradient.

        That is a program from the inputs and the outputs' gradients to the inputs' gradients.
        """
        self.places: list[str] = []
        """The label of each node of the source model, even of those that left no op."""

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


def with_module(program: Program, module: ModuleOp) -> Program:
    """Another form of `program`."""
    other = Program(module, program.weights)
    other.pullbacks, other.places = program.pullbacks, program.places
    return other
