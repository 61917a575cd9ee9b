"""The table of a quantised program's layers. It is an attribute of the IR, so it is saved too."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ..dialects.constraints import fits
from ..dialects.graph.program import Program
from ..dialects.literals import Literal, literal
from ..errors import ModelError

LAYERS = "sym.quantized"
"""On a module: the fields of a `LayerReport` for each layer."""


class LayerReport(NamedTuple):
    """`share` is the layer's part of the squared error, from 0 to 1, if that was measured."""

    name: str
    precision: str
    share: float | None


def record(module: ModuleOp, layers: Iterable[LayerReport]) -> None:
    module.attributes[LAYERS] = Literal.of([tuple(x) for x in layers])


def layer_reports(program: Program) -> list[LayerReport]:
    """What `quantize` chose for each product and convolution. Other programs give nothing."""
    listed = literal(program.module.attributes, LAYERS, ())
    if not fits(listed, tuple[tuple[str, str, float | None], ...]):
        raise ModelError(f"{LAYERS} must list a [name, precision, share] for each layer")
    return [LayerReport(*x) for x in listed]
