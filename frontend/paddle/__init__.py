"""Reads what `paddle.jit.save` writes, without Paddle."""

from pathlib import Path

from ...dialects import pd
from ...errors import ModelError, UnsupportedError
from ..program import Program
from . import control_flow, handlers
from .files import find_program, read_program, read_weights
from .importer import Importer, Restart

__all__ = ["import_paddle"]

_HANDLERS = handlers.HANDLERS | control_flow.HANDLERS


def import_paddle(path: Path) -> Program:
    """The program of an export, named by its JSON file, its prefix or its folder."""
    body = read_program(path := find_program(Path(path)))
    kinds = {node.kind for node in body.walk()} - {"cf.yield", *_HANDLERS}
    if unknown := sorted(kind for kind in kinds if kind.removesuffix("_") not in pd.OPS):
        raise UnsupportedError(f"{path}: these ops are not supported: {', '.join(unknown)}")
    weights, item_shapes = read_weights(path, body), {}
    while True:
        importer = Importer(path.name, weights, _HANDLERS, item_shapes)
        try:
            importer.block(body)
        except Restart:
            continue
        if not importer.outputs:
            raise ModelError(f"{path}: the program has no outputs")
        return importer.b.build([x for _, x in sorted(importer.outputs, key=lambda pair: pair[0])])
