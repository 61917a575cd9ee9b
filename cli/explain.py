"""Reports how a model is fused, what code each kernel gets, and where its time goes.

examples:
  anyshape explain model.onnx --dim batch=1 --dim seq=128 -o report.html
  anyshape explain model.onnx --inputs in.npz --json
"""

import html
import json
import re
import string
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import Error, UnsupportedError
from ..runtime.files import replacing
from . import options
from .arrays import add_inputs, gather_inputs
from .progress import progress
from .quantize import layer_rows
from .tables import print_tables, spec_row
from .tuning import add_tuning, tuned_target


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    add_inputs(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE.html", help="write the whole report as a page"
    )
    options.add_target(parser)
    add_tuning(parser)
    options.add_json(parser)


def _kernel_rows(
    launches: list[dict[str, Any]], schedules: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """A row for each distinct kernel, the slowest first."""
    by_name: dict[str, list[dict[str, Any]]] = {}
    for step in launches:
        by_name.setdefault(step["kernel"], []).append(step)
    whole, rows = sum(x.get("nanoseconds", 0) for x in launches), []
    for name, steps in by_name.items():
        spent, moved, flops = (
            sum(x.get(key, 0) for x in steps) for key in ("nanoseconds", "bytes", "flops")
        )
        measured = {
            "ms": float(f"{spent / 1e6:.3g}") if spent else None,
            "percent": round(100 * spent / whole, 1) if spent else None,
            "GB/s": round(moved / spent, 1) if spent else None,
            "GFLOP/s": round(flops / spent, 1) if spent and flops else None,
        }
        chosen = {"strategy": schedules[name].config, "declined": list(schedules[name].declined)}
        rows.append({"name": name, "groups": len(steps)} | measured | chosen)
    return sorted(rows, key=lambda row: -(row["ms"] or 0))


def _for_people(kernels: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """Strategies without their parameters, and a table of those that did not apply."""
    rows: list[dict[str, Any]] = []
    slower = []
    for kernel in kernels:
        names = dict.fromkeys(re.sub(r"\{.*?\}", "", kernel["strategy"]).split(","))
        rows.append(kernel | {"strategy": ", ".join(names) or None})
        slower += [{"name": kernel["name"], "why": reason} for reason in rows[-1].pop("declined")]
    return {"kernels": rows, "declined": slower}


def _page(report: dict[str, Any]) -> str:
    """The script reads the report as JSON, and writes all of it into the page as text."""
    folder = Path(__file__).parent / "report"
    parts = {x: (folder / f"page.{x}").read_text("utf-8") for x in ("html", "css", "js")}
    data = json.dumps(report, separators=(",", ":")).replace("<", "\\u003c")
    return string.Template(parts["html"]).substitute(
        parts, title=html.escape(report["model"]), data=data
    )


def run(args: Namespace) -> None:
    from ..dialects.base import label_of
    from ..driver.constraints import constraints, inner_symbols
    from .report.explanation import Explanation
    from .report.places import names_in

    program = options.program_of(args)
    inputs = gather_inputs(args, program.inputs)
    target = tuned_target(args, program)
    with progress("compiling"):
        found = Explanation(program, target, args.threads)
    try:
        with progress("timing"):
            timing = found.measure(inputs)
    except Error as error:
        if not isinstance(error, UnsupportedError) and (args.dim or args.input or args.inputs):
            raise
        timing = {"reason": str(error)}
        warnings.warn(f"the report has no times: {error}", stacklevel=1)
    kernels = _kernel_rows(found.outline.launches, found.schedules)
    if args.output:
        labels = [*program.places, *map(label_of, program.module.walk())]
        report = {
            "model": args.model.resolve().name if args.model.is_dir() else args.model.name,
            "target": found.target,
            "inputs": [
                spec_row(x) | {"given": getattr(inputs.get(x.name), "shape", None)}
                for x in program.inputs
            ],
            "outputs": [
                spec_row(x) | {"given": found.output_shapes.get(x.name)} for x in program.outputs
            ],
            "constraints": [x._asdict() for x in constraints(program)],
            "symbols": [x._asdict() for x in inner_symbols(program)],
            "names": list({name: 0 for label in labels for name in names_in(label)}),
            "steps": found.outline.steps,
            "kernels": kernels,
            "code": found.code,
            "host": found.host,
            "timing": timing,
        }
        with replacing(args.output) as file:
            file.write(_page(report).encode(errors="replace"))
    tables = {"kernels": kernels} if args.json else _for_people(kernels)
    if found.merging:
        steps = zip(found.outline.launches, found.merging, strict=True)
        tables["ragged"] = [{"kernel": step["kernel"]} | row for step, row in steps]
    if layers := layer_rows(program):
        tables["layers"] = layers
    print_tables(tables, args.json)
