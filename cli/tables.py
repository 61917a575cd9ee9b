"""Prints results, for people or as JSON."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..runtime.dtypes import DType
from ..runtime.signature import TensorSpec

Row = Mapping[str, Any]


def spec_row(spec: TensorSpec) -> dict[str, Any]:
    shape = [dim if isinstance(dim, int) else str(dim) for dim in spec.shape]
    return {"name": spec.name, "dtype": DType.of(spec.dtype).value, "shape": shape}


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_cell, value))}]"
    text = "-" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    # A name from a model must not reach the terminal as an escape sequence.
    return text if text.isprintable() else ascii(text)[1:-1]


def print_tables(tables: Mapping[str, Sequence[Row]], as_json: bool = False) -> None:
    """Each table that has rows. Its title heads the first column."""
    if as_json:
        print(json.dumps(tables, indent=2, allow_nan=False))
        return
    texts = []
    for title, rows in tables.items():
        if rows:
            lines = [[title, *list(rows[0])[1:]], *([*map(_cell, row.values())] for row in rows)]
            lines[0] = [heading.upper() for heading in lines[0]]
            widths = [max(map(len, column)) for column in zip(*lines)]
            texts.append("\n".join("  ".join(map(str.ljust, x, widths)).rstrip() for x in lines))
    print("\n\n".join(texts))
