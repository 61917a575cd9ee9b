"""Gathers the statistics of each layer's activations. Compiled code reduces them as they arise."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ..dialects.graph import Graph
from ..dialects.sym import type_of
from ..runtime.dtypes import DType
from ..shape_infer import dim_expr as dx
from .layers import Array, Layer, layers_of
from .probes import Probe
from .progress import Progress
from .samples import Sample

MAX_GRAM_BYTES = 1 << 30
"""For all layers together. Past it, each Gram matrix keeps only blocks along its diagonal."""
MAX_GRAM_WIDTH, MIN_GRAM_WIDTH = 2048, 32
MAX_FLOAT_BYTES = 2 << 30
"""A model with more weights is calibrated with them in 8 bits, which barely moves statistics."""


@dataclass
class Statistics:
    """Of the rows of one layer's activations, in all samples."""

    peaks: Array
    """The largest magnitudes, `[groups, channels]`."""
    gram: Array
    """The sum of `x.T @ x`, as `[groups, blocks, width, width]`. Zeros pad the last block."""
    rows: int

    def add(self, other: Statistics) -> None:
        np.maximum(self.peaks, other.peaks, out=self.peaks)
        with np.errstate(all="ignore"):
            self.gram += other.gram
        self.rows += other.rows

    @property
    def is_usable(self) -> bool:
        return bool(self.rows and np.isfinite(self.gram).all() and self.gram.any())

    def energies(self) -> Array:
        """The sum of squares of each channel, `[groups, channels]`."""
        groups, channels = self.peaks.shape
        return np.diagonal(self.gram, axis1=-2, axis2=-1).reshape(groups, -1)[:, :channels]


def _blocks(layer: Layer, max_width: int) -> tuple[int, int]:
    """The number and the width of the blocks of its channels."""
    count = -(-layer.shape.channels // max_width)
    return count, -(-layer.shape.channels // count)


def _max_width(layers: Sequence[Layer]) -> int:
    def total_bytes(max_width: int) -> int:
        blocks = ((x.shape.groups, *_blocks(x, max_width)) for x in layers)
        return sum(4 * groups * count * width**2 for groups, count, width in blocks)

    width = MAX_GRAM_WIDTH
    while width > MIN_GRAM_WIDTH and total_bytes(width) > MAX_GRAM_BYTES:
        width //= 2
    return width


def _reduced(layer: Layer, max_width: int) -> list[SSAValue]:
    """The fields of one call's `Statistics`."""
    graph, (groups, _, channels, _) = Graph.before_op(layer.op), layer.shape
    x, (count, width) = layer.activations(graph), _blocks(layer, max_width)
    rows = dx.product(x.shape[: len(layer.labels.rows)])
    x = x.viewed_as([rows, groups, channels])
    peaks = abs(x).reduce("max", 0)
    x = x.pad_axis(-1, 0, count * width - channels).viewed_as([rows, groups, count, width])
    gram = graph.contract("rgbi,rgbj->gbij", x, x)
    return [graph.value(y) for y in (peaks, gram, graph.fill([], rows, DType.i64))]


def gather_statistics(
    module: ModuleOp,
    wanted: Sequence[int],
    weights: Mapping[str, Array],
    samples: Sequence[Sample],
    threads: int | None,
    progress: Progress,
) -> dict[int, Statistics]:
    """For the layers at the positions `wanted`, but for those in loops or branches, and those
    whose activations were all zero or not finite. Layers with one input share one object.
    """
    probe = Probe(module)
    layers = layers_of(probe.module)
    keys = {n: layers[n].input_key for n in wanted if not layers[n].is_nested}
    readers = {key: layers[n] for n, key in keys.items()}
    if not readers or not samples:
        return {}
    max_width = _max_width(list(readers.values()))
    probe.set_outputs([x for layer in readers.values() for x in _reduced(layer, max_width)])
    progress.show("compiling the calibration")
    size = sum(math.prod(x.shape) * type_of(x.weight).dtype.size for x in layers)
    executable = probe.compile(weights, threads, "int8" if size > MAX_FLOAT_BYTES else None)
    totals: dict[Hashable, Statistics] = {}
    for sample in progress.each("calibrating on sample", samples):
        outputs = sample.run(executable)
        for key, peaks, gram, rows in zip(readers, outputs[::3], outputs[1::3], outputs[2::3]):
            found = Statistics(peaks, gram, int(rows))
            if totals.setdefault(key, found) is not found:
                totals[key].add(found)
        del outputs
    return {n: totals[key] for n, key in keys.items() if totals[key].is_usable}
