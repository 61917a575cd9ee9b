"""Compiles a model to files that run without Python: a C object file, or WebAssembly.

examples:
  anyshape export model.onnx -o build/net
  anyshape export model.onnx -o build/net --triple x86_64-windows-msvc --cpu avx2,avx512
  anyshape export model.onnx -o site/net --target wasm --weights int8
"""

from argparse import ArgumentParser, Namespace

from . import options
from .progress import progress
from .tuning import add_tuning, tuned_target


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser, saved=True)
    parser.add_argument(
        "-o",
        "--output",
        dest="stem",
        required=True,
        metavar="PATH",
        help="of the files, without their suffixes",
    )
    options.add_target(parser)
    add_tuning(parser)
    parser.conflict_handler = "resolve"
    changed = parser.add_argument_group("the machine")
    changed.add_argument("--target", choices=["cpu", "wasm"], default="cpu", help="(default: cpu)")
    changed.add_argument("--triple", help="such as aarch64-linux-gnu (default: this machine's)")
    changed.add_argument(
        "--cpu",
        dest="cpus",
        metavar="NAMES",
        help="instruction sets, of which the best is picked at run time (default: the best here)",
    )
    parser.add_argument("--seed", type=int, metavar="N", help="makes random numbers repeat")
    parser.set_defaults(cpu="host")


def run(args: Namespace) -> None:
    from ..export.files import Destination, export_artifact, export_program
    from ..runtime import artifact

    if artifact.is_artifact(args.model):
        for name in ("shape", "entry", "precision", "weights", "state", "tune"):
            if getattr(args, name):
                args.usage_error(f"--{name} applies to a model, not to a saved executable")
        with args.model.open("rb") as file:
            saved = artifact.read(file, str(args.model))
        changes = {x: getattr(args, x) for x in ("threads", "seed") if getattr(args, x) is not None}
        with progress("compiling"):
            export_artifact(
                saved._replace(**changes), args.stem, args.target, args.triple, args.cpus
            )
        return
    to = Destination.of(args.stem, args.target, args.triple, args.cpus)
    if args.tune and (host := options.target_of(args, "cpu").cpu).flags not in [
        x.flags for x in to.cpus
    ]:
        args.usage_error(
            f"--tune times code for {host.name} here, which this export would not have"
        )
    program = options.program_of(args)
    chosen = tuned_target(args, program, "cpu")
    with progress("compiling"):
        export_program(program, to, chosen, args.threads, args.seed)
