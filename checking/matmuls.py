"""Writes modules of end-to-end tests for matrix products."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..errors import InputError
from ..runtime.dtypes import DType

TYPES = (
    "i8:i32", "u8:i32", "i16:i32", "i32:i32", "i64:i64",
    "f16:f16", "f16:f32", "bf16:bf16", "bf16:f32", "f32:f32", "f64:f64",
)  # fmt: skip
"""The operands' type and the accumulator's."""

SHAPES = (
    (0, 3, 2), (3, 0, 2), (3, 2, 0), (1, 1, 1), (1, 37, 1), (1, 19, 130), (67, 19, 1),
    (2, 1, 5), (6, 16, 64), (13, 29, 7), (101, 67, 83), (257, 1031, 515),
)  # fmt: skip
"""Rows, depth and columns. Each runs on every dynamic function, and one static function."""

Size = int | str


@dataclass(frozen=True)
class _Product:
    element: DType
    accumulator: DType
    accumulate: bool
    transpose_lhs: bool
    transpose_rhs: bool
    shape: tuple[Size, ...] = ("m", "k", "n")

    @property
    def variant(self) -> str:
        flags = {
            "acc": self.accumulate,
            "tlhs": self.transpose_lhs,
            "trhs": self.transpose_rhs,
            "dynamic": "m" in self.shape,
            "static": "m" not in self.shape,
        }
        return "_".join([str(self.element), str(self.accumulator), *filter(flags.get, flags)])

    @property
    def name(self) -> str:
        return f"matmul_{self.variant}_{'x'.join(map(str, self.shape))}"

    def types(self, element: DType | None = None) -> dict[str, str]:
        """The types of the operands, by name."""
        m, k, n = self.shape
        shapes = {"lhs": (k, m) if self.transpose_lhs else (m, k)}
        shapes["rhs"] = (n, k) if self.transpose_rhs else (k, n)
        found = {name: _tensor(shape, element or self.element) for name, shape in shapes.items()}
        return found | ({"acc": self.result} if self.accumulate else {})

    @property
    def result(self) -> str:
        return _tensor(self.shape[::2], self.accumulator)

    def flags(self, lhs: str, rhs: str) -> str:
        given = [name for name, x in ((lhs, self.transpose_lhs), (rhs, self.transpose_rhs)) if x]
        return f" {{{', '.join(f'{name} = true' for name in given)}}}" if given else ""


def _tensor(shape: Sequence[Size], dtype: DType) -> str:
    return f"!sym.tensor<[{', '.join(map(str, shape))}], {dtype}>"


def _function(x: _Product) -> Iterator[str]:
    arguments = ", ".join(f"%{name}: {found}" for name, found in x.types().items())
    yield f"func.func @{x.name}({arguments}) -> {x.result} {{"
    operands = ["%lhs", "%rhs"]
    if x.element is not x.accumulator:
        operands = ["%wide_lhs", "%wide_rhs"]
        for side in ("lhs", "rhs"):
            widened = x.types(x.accumulator)[side]
            yield f"  %wide_{side} = pd_op.cast %{side} {{dtype = {x.accumulator}}} : {widened}"
    flags = x.flags("transpose_x", "transpose_y")
    yield f"  %product = pd_op.matmul {', '.join(operands)}{flags} : {x.result}"
    if x.accumulate:
        yield f"  %sum = pd_op.add %product, %acc : {x.result}"
    yield f"  func.return {'%sum' if x.accumulate else '%product'} : {x.result}"
    yield "}"


def _test(callee: _Product, shape: tuple[int, ...], seed: int) -> Iterator[str]:
    x, (m, k, n) = replace(callee, shape=shape), shape
    description = f"{m} x {k} by {k} x {n}, {x.element} into {x.accumulator}"
    name = f"{callee.variant}_{m}x{k}x{n}"
    yield f'func.func @{name}() attributes {{description = "{description}"}} {{'
    for position, (operand, found) in enumerate(x.types().items()):
        yield f"  %{operand} = check.random {{seed = {3 * seed + position}}} : {found}"
    operands = ", ".join(f"%{operand}" for operand in x.types())
    yield f'  %result = check.call {operands} {{callee = "{callee.name}"}} : {x.result}'
    yield f"  check.expect_matmul %result, {operands}{x.flags('transpose_lhs', 'transpose_rhs')}"
    yield "  func.return"
    yield "}"


def _pair(text: str) -> tuple[DType, DType]:
    element, _, accumulator = text.partition(":")
    usual = {name: wide for name, _, wide in (x.partition(":") for x in TYPES)}
    pair = DType.of(element), DType.of(accumulator or usual.get(element, element))
    if DType.bool in pair or pair[0].size > pair[1].size or pair[0].is_float > pair[1].is_float:
        raise InputError(f"{pair[1]} cannot accumulate products of {pair[0]}")
    return pair


def matmul_tests(types: Sequence[str] = TYPES, shapes: Sequence[tuple[int, ...]] = SHAPES) -> str:
    """A module that tests each of `types`, such as `"i8:i32"`, at each of `shapes`."""
    variants = [(False, False, False), (True, False, False), (False, False, True), (True,) * 3]
    lines, seeds, shapes = [], itertools.count(), list(dict.fromkeys(shapes))
    for turn, pair in enumerate(dict.fromkeys(map(_pair, types))):
        dynamic = [_Product(*pair, *variant) for variant in variants]
        runs = [(x, shapes) for x in dynamic]
        runs += [
            (replace(dynamic[(turn + n) % len(dynamic)], shape=shape), [shape])
            for n, shape in enumerate(shapes)
        ]
        for callee, sizes in runs:
            lines += _function(callee)
            lines += [line for shape in sizes for line in _test(callee, shape, next(seeds))]
    return "".join(f"{line}\n" for line in lines)
