"""Reads the text of a size. `sympify` would evaluate it, and take `N` or `S` for built-ins."""

import copyreg
import re
from typing import Any, cast

from ..errors import ShapeError
from .dim_expr import CONSTRUCTORS, Dim, DimExpr, terms

MAX_NESTING = 40
"""Of brackets, and of products and divisions in a row."""
MAX_CHOICES = 100
"""Of one `min`, `max` or `broadcast`."""
MAX_OPERANDS = 1000
MAX_BITS = 1024
"""Of a number or a coefficient."""

_TOKEN = re.compile(r"\s*(\d{1,40}|[A-Za-z_]\w*|//|\S|$)", re.ASCII)
_DIVISIONS = {"//": "floordiv", "floordiv": "floordiv", "%": "mod", "mod": "mod"}


class DimParser:
    """Parses one expression from the start of `text`, with Python's precedence."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._depth = 0
        self._next = 0
        self.end = 0
        """Where the text that has not been parsed begins."""
        self.token = ""
        self._advance()

    def _advance(self) -> str:
        found = _TOKEN.match(self._text, self._next)
        assert found is not None
        taken, self.end = self.token, self._next
        self.token, self._next = found[1], found.end()
        return taken

    def _expect(self, token: str) -> None:
        if (found := self._advance()) != token:
            raise ShapeError(f"expected {token!r} in a size, found {found!r}")

    def sum(self) -> Dim:
        value = self._product()
        while self.token in ("+", "-"):
            value = value + self._product() if self._advance() == "+" else value - self._product()
        return value

    def _product(self) -> Dim:
        value, count = self._factor(), 1
        while self.token == "*" or self.token in _DIVISIONS:
            if (count := count + 1) > MAX_NESTING:
                raise ShapeError(f"a product in a size has more than {MAX_NESTING} factors")
            operator, other = self._advance(), self._factor()
            if operator == "*":
                value = value * other
                if any(c.bit_length() > MAX_BITS for c in terms(value).values()):
                    raise ShapeError(f"a number in a size has more than {MAX_BITS} bits")
            else:
                value = CONSTRUCTORS[_DIVISIONS[operator]](value, other)
        return value

    def _factor(self) -> Dim:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise ShapeError(f"a size is nested more than {MAX_NESTING} deep")
        token = self._advance()
        if token == "-":
            value = -self._factor()
        elif token == "(":
            value = self.sum()
            self._expect(")")
        elif token.isascii() and token.isdigit():
            value = int(token)
        elif token in ("min", "max", "broadcast"):
            self._expect("(")
            args = [self.sum()]
            while self.token == ",":
                self._advance()
                args.append(self.sum())
            self._expect(")")
            if len(args) > MAX_CHOICES:
                raise ShapeError(f"{token} in a size has more than {MAX_CHOICES} operands")
            value = CONSTRUCTORS[token](*args)
        elif token.isidentifier():
            value = DimExpr.symbol(token)
        else:
            raise ShapeError(f"expected a size, found {token!r}")
        self._depth -= 1
        return value


def parse_dim(text: str) -> Dim:
    """The size that `text` spells, such as `2*seq + 1`."""
    if len(re.findall(r"\w+", text)) > MAX_OPERANDS:
        raise ShapeError(f"a size has more than {MAX_OPERANDS} operands")
    parser = DimParser(text)
    try:
        str(dim := parser.sum())
    except RecursionError:
        raise ShapeError("a size is nested too deeply") from None
    if parser.token:
        raise ShapeError(f"unexpected {parser.token!r} in the size {text!r}")
    return dim


# A size is pickled and copied as its text, so that it stays interned.
copyreg.pickle(DimExpr, lambda dim: (cast(Any, parse_dim), (str(dim),)))
