"""Holds the results of one kernel against the reference, on the operands that the kernel had."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.ir import SSAValue

from ..dialects import cinn
from ..dialects.interfaces import PrimitiveInterface
from ..reference import Interpreter
from ..runtime.dtypes import DType
from ..runtime.forking import cached_property
from ..transforms.fusion.groups import body_of
from .bounds import Range, plainly_equal, range_of, wide
from .scopes import Array, number_text


def has_nan(array: Array) -> bool:
    return DType.of(array.dtype).is_float and bool(np.isnan(array).any())


def difference(found: Array, expected: Array, wrong: Array) -> str:
    """Says how many elements are `wrong`, and shows the first."""
    at = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
    mine, theirs = (number_text(x[at], DType.of(x.dtype)) for x in (found, expected))
    count = f"{np.count_nonzero(wrong):,} of {wrong.size:,} elements are wrong"
    return f"{count}; the first, at {list(at)}, is {mine} and should be {theirs}"


class Comparison:
    """`values` has the reference's result for each op of the group."""

    def __init__(
        self,
        group: cinn.Group,
        operands: Mapping[SSAValue, Array],
        sizes: Mapping[str, int],
        tf32: bool,
    ) -> None:
        self._tf32 = tf32
        self.ops = [op for op in body_of(group) if isinstance(op, PrimitiveInterface)]
        self.operands, self.values = operands, dict(operands)
        self._reference = Interpreter({}, dict(sizes))
        for op in self.ops:
            xs = [self.values[x] for x in op.operands]
            self.values[op.results[0]] = self._reference.primitive(op, xs)

    @cached_property
    def _ranges(self) -> dict[SSAValue, Range]:
        ranges = {x: Range(array, array) for x, array in self.operands.items()}
        for op in self.ops:
            xs, result = [ranges[x] for x in op.operands], op.results[0]
            ranges[result] = range_of(self._reference, op, xs, self.values[result], self._tf32)
        return ranges

    def fault(self, values: Sequence[SSAValue], arrays: Sequence[Array]) -> str | None:
        """What is wrong with `arrays` as the contents of `values`, if anything is."""
        with np.errstate(all="ignore"):
            for value, found in zip(values, arrays, strict=True):
                wrong = ~plainly_equal(found, self.values[value])
                if wrong.any() and (wrong := wrong & ~self._ranges[value].holds(found)).any():
                    return difference(found, self.values[value], wrong)
        return None

    def first_nan(self) -> tuple[PrimitiveInterface, str] | None:
        """The first op that makes a NaN of numbers, and how."""
        for op in self.ops:
            xs, result = [self.values[x] for x in op.operands], self.values[op.results[0]]
            if not has_nan(result) or any(map(has_nan, xs)):
                continue
            at = tuple(map(int, np.unravel_index(np.argmax(np.isnan(wide(result))), result.shape)))
            call = op.name.partition(".")[2]
            if isinstance(op, cinn.Elementwise):
                call += f"({', '.join(number_text(x[at], DType.of(x.dtype)) for x in xs)})"
            return op, f"{call} is NaN at {list(at)}"
        return None
