"""Derives large weights piece by piece. A formula that has much work to do is compiled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import cinn
from ...dialects.function import entry_function
from ...dialects.interfaces import Role
from ...frontend.weights import Array, DeferredArray
from ...reference.interpreter import Interpreter
from ...runtime.dtypes import DType
from ...runtime.signature import TensorSpec
from . import pieces
from .pieces import Formula, Piece, Slab, Step

Function: TypeAlias = Callable[..., Sequence[Array]]
Compile: TypeAlias = Callable[[ModuleOp], Function]

MIN_STREAMED = 1 << 18
"""A recipe whose values all have fewer elements is interpreted as it stands."""
MIN_COMPILED = 1 << 25
"""For fewer elements, in all pieces that share a formula, NumPy is done sooner than a compile."""

_EXACT_NAMES = (
    "add subtract multiply divide maximum minimum abs negate round floor ceil equal not_equal "
    "less less_equal and or xor not shift_left shift_right reduce_max reduce_min"
)
_EXACT = {f"cinn_op.{name}" for name in _EXACT_NAMES.split()}
_MOVES = cinn.Parameter, cinn.Fill, cinn.Cast, cinn.Select, cinn.Pad, cinn.Concat


def _is_exact(step: Step) -> bool:
    """Whether compiled code gives the reference's result, so that the choice changes no weight."""
    if step.kind in _MOVES or step.kind.role is Role.VIEW:
        return True
    if step.kind is cinn.REDUCTIONS["sum"]:
        return step.dtype.is_integer
    return step.kind.name in _EXACT and step.dtype not in (DType.f16, DType.bf16)


def _gains_from_compiling(formula: Formula, count: int) -> bool:
    """NumPy only moves data as quickly."""
    computes = any(x.kind.name in _EXACT for x in formula.steps)
    return computes and count * formula.peak >= MIN_COMPILED and all(map(_is_exact, formula.steps))


def _interpret(module: ModuleOp, *arrays: Array) -> list[Array]:
    return Interpreter({}).block(entry_function(module).body.block, arrays)


class _Reader:
    """Gives slabs of a weight. It reads all of a deferred one only if they are not rows."""

    def __init__(self, source: Array | DeferredArray) -> None:
        self._source = source

    def read(self, slab: Slab | None) -> Array:
        if slab and slab.axis == 0 and isinstance(self._source, DeferredArray):
            rows = self._source.read_rows(slab.start, slab.stop)
            if rows is not None:
                return rows
        self._source = np.asarray(self._source)
        return self._source[slab.slices] if slab else self._source


def copy_rows(source: Array | DeferredArray, result: Array) -> None:
    """Copies a weight, without holding all of a deferred one meanwhile."""
    reader = _Reader(source)
    if result.size <= pieces.PIECE:
        np.copyto(result, reader.read(None))
        return
    count = max(len(result) * pieces.PIECE // result.size, 1)
    for start in range(0, len(result), count):
        slab = Slab(0, start, min(start + count, len(result)))
        np.copyto(result[slab.slices], reader.read(slab))


class Streams:
    """The plans for those of `specs` whose recipes have large values."""

    def __init__(
        self,
        specs: Iterable[TensorSpec],
        recipes: Mapping[str, cinn.Derive],
        compile: Compile | None,
    ) -> None:
        self._plans: dict[str, tuple[list[Piece], list[TensorSpec]]] = {}
        cuts: dict[str, list[Piece]] = {}
        formulas: dict[str, Formula] = {}
        for spec in specs:
            if (found := pieces.flattened(spec.name, recipes)) is None:
                continue
            whole, inputs = found
            result = whole.steps[-1]
            if whole.peak < MIN_STREAMED or (result.shape, result.dtype.numpy) != (
                spec.shape,
                spec.dtype,
            ):
                continue
            if (key := whole.key) not in cuts:
                cuts[key] = [
                    x._replace(formula=formulas.setdefault(x.formula.key, x.formula))
                    for x in pieces.cut(whole)
                ]
            self._plans[spec.name] = cuts[key], inputs
        uses = Counter(x.formula for plan, _ in self._plans.values() for x in plan)
        self._functions: dict[Formula, Function] = {
            formula: compile(formula.module())
            if compile and _gains_from_compiling(formula, count)
            else partial(_interpret, formula.module())
            for formula, count in uses.items()
        }

    def __contains__(self, name: str) -> bool:
        return name in self._plans

    def inputs(self, name: str) -> list[TensorSpec]:
        return self._plans[name][1]

    def fill(self, name: str, sources: Sequence[Array | DeferredArray], result: Array) -> None:
        """`sources` are the weights that `inputs` lists."""
        readers = list(map(_Reader, sources))
        for formula, inputs, slab in self._plans[name][0]:
            (values,) = self._functions[formula](*(readers[n].read(part) for n, part in inputs))
            np.copyto(result[slab.slices] if slab else result, values)
