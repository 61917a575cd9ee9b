"""Parses and verifies IR, and says where in the text an error lies."""

from __future__ import annotations

import bisect
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Operation, SSAValue
from xdsl.parser import Parser
from xdsl.traits import IsolatedFromAbove
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer

from ...dialects.base import blaming, label_of, location_of
from ...dialects.limits import check_op_count
from ...dialects.sym import parse_string
from ...errors import Error, ModelError
from .context import new_context

MAX_DENSE = 1 << 20
"""The elements of one of xDSL's `dense` attributes, which a few characters can ask for."""
MALFORMED = (
    ArithmeticError, AssertionError, AttributeError, DiagnosticException, LookupError, MemoryError,
    NotImplementedError, StopIteration, TypeError, ValueError,
)  # fmt: skip
"""What code that takes IR to be well formed raises when it is not."""

_WIDEST_EXCERPT = 240


@dataclass(frozen=True)
class Diagnostic:
    """An error in a text. `line` and `column` count from 1, and are 0 when no op is to blame."""

    source: Source
    line: int
    column: int
    message: str

    def text(self, severity: str = "") -> str:
        """`file:line:col: message`, the line with a caret under it, and any notes."""
        first, *notes = self.message.split("\n")
        if not self.line:
            return "\n".join([f"{self.source.name}: {severity}{first}", *notes])
        skipped = max(self.column - _WIDEST_EXCERPT // 2, 0)
        shown = self.source.line(self.line)[skipped : skipped + _WIDEST_EXCERPT]
        caret = re.sub(r"[^\t]", " ", shown[: self.column - 1 - skipped]) + "^"
        place = f"{self.source.name}:{self.line}:{self.column}"
        return "\n".join([f"{place}: {severity}{first}", shown, caret, *notes])


class Source:
    """A text of IR. It remembers where each op that it has parsed stands."""

    def __init__(self, text: str, name: str = "<text>") -> None:
        self.text, self.name = text, name
        self._starts = [0, *(found.end() for found in re.finditer("\n", text))]
        self.places: dict[str, int] = {}
        """The position of the first op with each label."""

    def line(self, number: int) -> str:
        return self.text[self._starts[number - 1] :].partition("\n")[0].rstrip()

    def line_and_column(self, position: int) -> tuple[int, int]:
        line = bisect.bisect(self._starts, position)
        return line, position - self._starts[line - 1] + 1

    def parse(self, context: Context | None = None, implicit_module: bool = True) -> ModuleOp:
        if not re.search(r"^\s*(?!//)\S", self.text, re.MULTILINE):
            return ModuleOp([])
        check_op_count(len(re.findall(r"%[\w$.:-]++\s*+=", self.text)))  # Before it is slow.
        return _Parser(context or new_context(), self).parse_module(implicit_module)

    def diagnose(self, error: Exception) -> Diagnostic:
        """Where `error` arose, which came from parsing this text or from working on its ops."""
        if isinstance(error, ParseError):
            position = min(error.span.start, len(self.text.rstrip()))
            return Diagnostic(self, *self.line_and_column(position), error.msg)
        message = str(error).strip()
        labels = [x for x in self.places if message.startswith(f"{x}: ")]
        if not labels:
            return Diagnostic(self, 0, 0, message)
        line, column = self.line_and_column(self.places[max(labels, key=len)])
        return Diagnostic(
            self, line, column, message.removeprefix(f"{self.name}:{line}:{column}: ")
        )

    @contextmanager
    def quoting(self) -> Iterator[None]:
        """Errors from inside show their line of this text."""
        try:
            yield
        except (Error, ParseError) as error:
            kind = type(error) if isinstance(error, Error) else ModelError
            raise kind(self.diagnose(error).text()) from None
        except RecursionError:
            raise ModelError(f"{self.name}: the IR is nested too deeply") from None
        except MALFORMED as error:
            raise ModelError(f"{self.name}: the IR is malformed: {error!r}") from error


class _Lexer(MLIRLexer):
    # xDSL's own pattern takes exponential time on a string that is never closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')


class _Parser(Parser):
    """Labels every op with its place, and gives a place to errors that come without one."""

    _OP_NAME = re.compile(r"(?:%[^=]*=\s*)?")

    def __init__(self, context: Context, source: Source) -> None:
        super().__init__(context, "", source.name)
        self._parser_state.lexer = _Lexer(Input(source.text, source.name))
        self._resume_from(0)
        self._source = source

    def parse_optional_str_literal(self) -> str | None:
        return parse_string(self)

    def _parse_dense_literal_type(self) -> Any:
        found = super()._parse_dense_literal_type()
        if math.prod(found.get_shape()) > MAX_DENSE:
            self.raise_error(f"a dense attribute may have at most {MAX_DENSE:,} elements")
        return found

    def parse_operation(self) -> Operation:
        results = self._OP_NAME.match(self._source.text, self.pos)
        start = results.end() if results else self.pos
        try:
            op = super().parse_operation()
        except (Error, DiagnosticException, ValueError, ArithmeticError) as error:
            self.raise_error(str(error), start)
        if isinstance(op.location, UnknownLoc):
            line, column = self._source.line_and_column(start)
            op.location = location_of(f"{self._source.name}:{line}:{column}: {op.name}")
        self._source.places.setdefault(label_of(op), start)
        return op


def verify(module: ModuleOp) -> None:
    """Raises an error that names the first op which is malformed or uses a value too early."""
    _verify(module, set())


def _verify(op: Operation, defined: set[SSAValue]) -> None:
    label = label_of(op)
    for position, value in enumerate(op.operands):
        if value not in defined:
            raise ModelError(f"{label}: operand {position} is used before it is defined")
    for region in op.regions:
        inner = set() if op.has_trait(IsolatedFromAbove) else defined
        added: list[SSAValue] = [x for block in region.blocks for x in block.args]
        if len(region.blocks) > 1:  # Then order in the text says nothing of order in a run.
            added += [x for block in region.blocks for nested in block.ops for x in nested.results]
        inner.update(added)
        for block in region.blocks:
            for nested in block.ops:
                _verify(nested, inner)
                inner.update(nested.results)
                added += nested.results
        inner.difference_update(added)
    try:
        with blaming(label):
            op.verify(verify_nested_ops=False)
            for block in (x for region in op.regions for x in region.blocks if not x.ops):
                block.verify()
    except DiagnosticException as error:
        raise ModelError(f"{label}: {str(error).removeprefix(f'{label}: ')}") from None
