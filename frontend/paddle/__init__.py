"""Reads what `paddle.jit.save` writes, without Paddle, and with its help Paddle 2's format."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ...dialects import pd
from ...dialects.graph.program import Program
from ...errors import ModelError, UnsupportedError
from ..model_files import OtherFormat, find_program, is_old
from ..stated_shapes import Shapes
from . import control_flow, handlers, quantization, spectra
from .files import Body, read_program, read_weights
from .gradients import find_stops
from .importer import Handler, Importer, Restart
from .old_format import read_old_program
from .writes import check_writes, find_aliases

__all__ = ["OtherFormat", "find_program", "import_paddle", "read_export", "translate"]

_HANDLERS = handlers.HANDLERS | control_flow.HANDLERS | quantization.HANDLERS | spectra.HANDLERS


def read_export(path: Path) -> tuple[Body, list[str] | None]:
    """The program in a file of either format, and the names of its weights if it lists them."""
    return read_old_program(path) if is_old(path) else (read_program(path), None)


def import_paddle(path: Path, shapes: Shapes | None = None) -> Program:
    """The program of an export, named by its file, its prefix or its folder."""
    body, stored = read_export(path := find_program(Path(path)))
    return translate(body, str(path), lambda: read_weights(path, body, stored), shapes or {})


def translate(
    body: Body,
    path: str,
    read: Callable[[], dict[str, Any]],
    shapes: Shapes,
    extra: Mapping[str, Handler] | None = None,
) -> Program:
    """`read` gives the weights, once the ops are known to be supported. `extra` adds ops."""
    source, known = Path(path).name, _HANDLERS | dict(extra or {})
    kinds = {node.kind for node in body.walk()} - {"cf.yield"}
    kinds -= {name.removeprefix("complex ") for name in known}
    if unknown := sorted(kind for kind in kinds if kind.removesuffix("_") not in pd.OPS):
        raise UnsupportedError(f"{path}: these ops are not supported: {', '.join(unknown)}")
    if changed := check_writes(body, source):  # The buffers become the last inputs.
        body.nodes.sort(key=lambda node: node.kind not in ("data", "feed"))
    weights, item_shapes, aliases = read(), {}, find_aliases(body)
    while True:
        importer = Importer(source, weights, known, item_shapes, aliases, shapes)
        importer.buffers, importer.used = changed, {n for x in body.walk() for n in x.operands}
        importer.stops = find_stops(body)
        try:
            importer.block(body)
        except Restart:
            continue
        if not importer.outputs:
            raise ModelError(f"{path}: the program has no outputs")
        outputs = [x for _, x in sorted(importer.outputs, key=lambda pair: pair[0])]
        return importer.b.build(outputs, buffers={k: importer.value(n) for k, n in changed.items()})
