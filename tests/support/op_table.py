"""Writes docs/ops.md from the code: `python tests/support/op_table.py`."""

import inspect
from pathlib import Path

from anyshape.dialects import cinn, pd

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"
INTRODUCTION = """\
# Ops

Generated from the code by `python tests/support/op_table.py`.

Each `pd_op` is a method of `NetBuilder`, and the Paddle op of the same name imports as it. An
in-place op (`set_value_`) loses its underscore, and only inference results are kept. Before the `;`
come the operands, after it the attributes. `[x]` is a list of tensors, and `x?` may be omitted.
`pd_op.data`, `fetch`, `match_shapes`, `if` and `while` give a program its structure.
"""


def _parameter(p):
    if p.kind is p.KEYWORD_ONLY:
        return p.name if p.default is p.empty else f"{p.name}={p.default!r}"
    name = f"[{p.name}]" if str(p.annotation).startswith("list") else p.name
    return name if p.default is p.empty else f"{name}?"


def _signature(rule):
    parameters = list(inspect.signature(rule).parameters.values())[1:]
    sides = [
        ", ".join(_parameter(p) for p in parameters if (p.kind is p.KEYWORD_ONLY) == keyword)
        for keyword in (False, True)
    ]
    return "; ".join(sides).removesuffix("; ")


def _note(text):
    return " ".join((text or "").split()).replace("|", "\\|")


def page():
    families = {}
    for name, op in sorted(pd.OPS.items()):
        row = f"| `{name}` | `{_signature(op.decompose)}` | {_note(op.decompose.__doc__)} |"
        families.setdefault(inspect.getmodule(op.decompose), []).append(row)
    lines = [INTRODUCTION]
    for module, rows in sorted(families.items(), key=lambda item: item[0].__name__):
        title = module.__name__.rpartition(".")[2].replace("_", " ").capitalize()
        lines += [f"## {title}\n", f"{_note(module.__doc__)}\n"]
        lines += ["| Op | Takes | Notes |", "|---|---|---|", *rows, ""]
    lines += ["## Primitives\n", "Every op above decomposes into these `cinn_op`s.\n"]
    lines += ["| Role in fusion | Primitives |", "|---|---|"]
    primitives = [op for op in cinn.dialect().operations if issubclass(op, cinn.Primitive)]
    for role in cinn.Role:
        names = [f"`{op.name.partition('.')[2]}`" for op in primitives if op.role is role]
        lines.append(f"| {role.value} | {', '.join(names)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
