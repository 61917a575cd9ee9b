"""Prints the symbolic shapes of a model's inputs and outputs, and what it requires of them.

example:
  anyshape shapes model.onnx --shape input_ids=batch,seq
"""

from argparse import ArgumentParser, Namespace

from . import options
from .tables import print_tables, spec_row


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser, saved=True)
    parser.add_argument("--all", action="store_true", help="print the shape of every value")
    options.add_json(parser)


def run(args: Namespace) -> None:
    from ..driver.builds.portable import program_of
    from ..driver.constraints import constraints
    from ..runtime import artifact
    from .report.shape_facts import values

    if artifact.is_artifact(args.model) and not args.shape:
        with args.model.open("rb") as file:
            program = program_of(artifact.read(file, str(args.model)), str(args.model))
    else:
        program = options.program_of(args)
    tables = {
        "inputs": list(map(spec_row, program.inputs)),
        "outputs": list(map(spec_row, program.outputs)),
        "constraints": [{"holds": x.text, "reason": x.reason} for x in constraints(program)],
    }
    if args.all:
        tables["values"] = [spec_row(x) | {"op": op, "at": at} for x, op, at in values(program)]
    print_tables(tables, args.json)
