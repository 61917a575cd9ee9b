"""One executable that imitates any choice of schemes, so that a search needs no compiles.

Each layer's weight, smoothing and number of activation steps are further inputs.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects.graph import Graph
from .layers import Array, Layer, layers_of
from .metrics import Outputs
from .probes import Probe
from .rewriting import round_rows
from .rounding import Rounded
from .samples import Sample
from .schemes import Halves, Integers, Scheme

BLOCK_STEPS, BF16_STEPS = 512, 2048
"""So many steps over a whole row err about as much as 8 bits in blocks do, and as bf16 does."""


class Setting(NamedTuple):
    """The inputs for one layer. With no `steps`, its activations are not rounded."""

    weight: Array
    smoothing: Array
    steps: Array

    @staticmethod
    def of(layer: Layer, weight: Array, smoothing: Array | None = None, steps: int = 0) -> Setting:
        shape = layer.vector_shape(layer.shape.channels)
        smoothing = np.ones(shape, np.float32) if smoothing is None else smoothing.reshape(shape)
        return Setting(
            weight.reshape(layer.operand_shape()), smoothing, np.array(steps, np.float32)
        )

    @staticmethod
    def rounded(layer: Layer, scheme: Scheme, weight: Rounded) -> Setting:
        if isinstance(scheme, Integers):
            steps = scheme.activation_limit(layer.shape.taps * layer.shape.channels)
        else:
            steps = BF16_STEPS if isinstance(scheme, Halves) else BLOCK_STEPS
        return Setting.of(layer, weight.decoded(), weight.smoothing, steps)


def _imitate(layer: Layer, probe: Probe, like: Setting) -> None:
    graph = Graph.before_op(layer.op)
    weight, smoothing, steps = (graph.wrap(probe.add_input(x.shape)) for x in like)
    x = layer.activations(graph)
    rows = round_rows(layer, x, smoothing, steps.maximum(1))
    x = graph.where(steps > 0, rows.steps * rows.scale, layer.padded(x))
    layer.replace_with(layer.multiply(x, weight, precision="exact"))


class Simulation:
    """`exact` has the original setting of each layer that may change, by its position."""

    def __init__(
        self,
        module: ModuleOp,
        exact: Mapping[int, Setting],
        weights: Mapping[str, Array],
        threads: int | None,
    ) -> None:
        probe, self._exact = Probe(module), exact
        layers = layers_of(probe.module)
        for position, setting in exact.items():
            _imitate(layers[position], probe, setting)
        self._executable = probe.compile(weights, threads)

    def run(self, sample: Sample, changes: Mapping[int, Setting]) -> Outputs:
        inputs = [x for n, exact in self._exact.items() for x in changes.get(n, exact)]
        return sample.run(self._executable, inputs)
