"""Parses IR, and says where in the text an error lies."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Operation
from xdsl.utils.exceptions import DiagnosticException, ParseError

from ...dialects.base import blaming, label_of, location_of
from ...dialects.limits import check_op_count
from ...dialects.upstream import op_named
from ...dialects.xdsl_internals import MendedParser
from ...errors import Error, ModelError, UnsupportedError
from ...frontend.mlir.reader import name_of
from ...frontend.mlir.values import UpstreamReader
from .context import new_context
from .migrations import RETIRED_OPS, migrate

_UPSTREAM_FAILURES = (ArithmeticError, AssertionError, LookupError, TypeError, ValueError)
"""What xDSL's parsers of its own ops and attributes raise on some malformed text."""
_UPSTREAM_DIALECTS = (
    "affine", "arith", "bufferization", "complex", "index", "linalg", "math", "memref", "quant",
    "scf", "shape", "sparse_tensor", "tensor", "tosa", "ub", "vector",
)  # fmt: skip
_WIDEST_EXCERPT = 240
_LOCATION = re.compile(r"^#loc\w* = .*|\bloc(?=\()", re.MULTILINE)
_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*"|[()]')


def without_locations(text: str) -> str:
    """Every op stays where it is. xDSL lacks most of MLIR's locations, and their late aliases."""
    parts, done = [], 0
    while found := _LOCATION.search(text, done):
        stop, depth = found.end(), 0
        for token in _BRACKET.finditer(text, stop) if found[0] == "loc" else ():
            stop, depth = token.end(), depth + {"(": 1, ")": -1}.get(token[0], 0)
            if not depth:
                break
        parts += [text[done : found.start()], re.sub(".", " ", text[found.start() : stop])]
        done = stop
    return "".join([*parts, text[done:]])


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
        self.text, self.name = without_locations(text) if "\n#loc" in text else text, name
        self._starts = [0, *(found.end() for found in re.finditer("\n", text))]
        self.places: dict[str, int] = {}
        """The position of the first op with each label."""

    def line(self, number: int) -> str:
        return self.text[self._starts[number - 1] :].partition("\n")[0].rstrip()

    def line_and_column(self, position: int) -> tuple[int, int]:
        line = bisect.bisect(self._starts, position)
        return line, position - self._starts[line - 1] + 1

    def position(self, line: int, column: int) -> int:
        return self._starts[line - 1] + column - 1

    def parse(self, context: Context | None = None, implicit_module: bool = True) -> ModuleOp:
        if not re.search(r"^\s*(?!//)\S", self.text, re.MULTILINE):
            return ModuleOp([])
        check_op_count(len(re.findall(r"%[\w$.:-]++\s*+=", self.text)))  # Before it is slow.
        parser = _Parser(context or new_context(), self)
        try:
            module = parser.parse_module(implicit_module)
        except (DiagnosticException, *_UPSTREAM_FAILURES) as error:  # In an alias, outside any op.
            parser.raise_error(str(error) or "the text is malformed")
        migrate(module)
        return module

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


class _Parser(MendedParser):
    """Labels every op with its place, and gives a place to errors that come without one."""

    _OP_NAME = re.compile(r"(?:%[^=]*=\s*)?")
    _DIALECT_WORD = re.compile(r'"?([a-z_]+\.[\w.]+)')

    def __init__(self, context: Context, source: Source) -> None:
        super().__init__(context, source.text, source.name)
        self._source = source

    def own_op(self, name: str) -> type[Operation] | None:
        return RETIRED_OPS.get(name) or op_named(name, self)

    def _refuse_if_foreign(self, error: ParseError, start: int) -> None:
        """Valid MLIR may have ops, types and attributes whose syntax only their dialect knows."""
        name = found[1] if (found := self._DIALECT_WORD.match(self._source.text, start)) else ""
        is_unknown = name.startswith("linalg.") and name not in UpstreamReader.handlers
        if missing := re.search(r"([a-z_]+\.[\w.]+)'? is not registered", error.msg):
            name, is_unknown = missing[1], missing[1].partition(".")[0] in _UPSTREAM_DIALECTS
        if is_unknown:
            line, column = self._source.line_and_column(start)
            self._source.places[label := f"{self._source.name}:{line}:{column}"] = start
            with blaming(label):
                raise UnsupportedError(f"{name} is not supported")

    def parse_operation(self) -> Operation:
        results = self._OP_NAME.match(self._source.text, self.pos)
        start = results.end() if results else self.pos
        try:
            op = super().parse_operation()
        except ParseError as error:
            self._refuse_if_foreign(error, start)
            raise
        except UnsupportedError as error:
            if hasattr(error, "place"):
                raise
            self.raise_error(str(error), start)
        except (Error, DiagnosticException, NotImplementedError, *_UPSTREAM_FAILURES) as error:
            self.raise_error(str(error) or "this op is malformed", start)
        if isinstance(op.location, UnknownLoc):
            line, column = self._source.line_and_column(start)
            op.location = location_of(f"{self._source.name}:{line}:{column}: {name_of(op)}")
        self._source.places.setdefault(label_of(op), start)
        return op
