"""Primitives that combine many elements: reductions and contractions."""

from __future__ import annotations

import functools
import operator
import re
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, Shape
from .. import scalar
from ..derived import define_op
from ..interfaces import Role
from ..scalar import Operand, Scalar
from ..sym import TensorType
from .numerics import COMBINE, Array, is_float, wide
from .primitive import Primitive, same_dtype

if TYPE_CHECKING:
    from ..graph import Tensor


def check_kind(kind: str, x: TensorType) -> None:
    if kind not in REDUCTIONS or (x.dtype is DType.bool and kind in ("sum", "prod")):
        raise ShapeError(f"there is no {kind} of {x.dtype} elements")


def products_before(x: Tensor, axis: int) -> Tensor:
    """For each element, the product of those before it along `axis`."""
    return x.pad_axis(axis, 1, 0, 1).narrow(axis, 0, x.shape[axis]).scan("prod", axis)


class Reduce(Primitive):
    """Removes `axes`. An empty maximum is the lowest value; on bool, it is `any`."""

    role = Role.REDUCTION
    kind: ClassVar[str]

    @classmethod
    def infer(cls, x: TensorType, *, axes: tuple[int, ...]) -> TensorType:
        check_kind(cls.kind, x)
        if list(axes) != sorted(set(axes) & set(range(x.rank))):
            raise ShapeError(f"axes {list(axes)} must rise, and stay below rank {x.rank}")
        return TensorType.of([d for axis, d in enumerate(x.shape) if axis not in axes], x.dtype)

    @classmethod
    def compute(cls, index: Shape, x: Operand, *, axes: tuple[int, ...]) -> Scalar:
        loops = scalar.reduce_axes(index, [x.shape[axis] for axis in axes])
        source = list(index)
        for axis, (name, extent) in zip(axes, loops, strict=True):
            source.insert(axis, 0 if extent == 1 else name)
        return scalar.reduce(cls.kind, tuple(pair for pair in loops if pair[1] != 1), x[source])

    @classmethod
    def reference(cls, x: Array, *, axes: tuple[int, ...]) -> Array:
        dtype = DType.of(x.dtype)
        first = {"sum": 0, "prod": 1, "max": dtype.lowest, "min": dtype.highest}[cls.kind]
        x = x if x.dtype == np.float32 and cls.kind in ("max", "min") else wide(x)
        return COMBINE[cls.kind].reduce(x, axes, x.dtype, initial=first)

    @classmethod
    def track(cls, x: Any, *, axes: tuple[int, ...]) -> Any:
        rule = {"sum": operator.add, "prod": operator.mul, "max": max, "min": min}[cls.kind]
        kinds = set(map(type, x.flat))
        if len(axes) < x.ndim or not x.size or float in kinds:
            return None
        if cls.kind in ("max", "min") and not kinds <= {int, bool}:
            return None
        return np.array(functools.reduce(rule, x.flat), object)

    @classmethod
    def gradient(cls, grad: Tensor, y: Tensor, x: Tensor, *, axes: tuple[int, ...]) -> list[Any]:
        """Equal extremes get equal shares."""
        kept = [axis for axis in range(x.rank) if axis not in axes]
        if cls.kind == "sum":
            return [grad.broadcast(x.shape, kept)]
        if cls.kind == "prod":
            order, turned = [*kept, *axes], x.transpose([*kept, *axes])
            rows = turned.viewed_as([*y.shape, dx.product(x.shape[axis] for axis in axes)])
            others = products_before(rows, -1) * products_before(rows.flip(-1), -1).flip(-1)
            share = (others * grad.unsqueeze(-1)).viewed_as(turned.shape)
            return [share.transpose([order.index(axis) for axis in range(x.rank)])]
        wins = x.eq(y.broadcast(x.shape, kept))
        count = wins.cast(x.dtype.working).reduce("sum", axes).maximum(1)
        share = (grad.widened() / count).cast(x.dtype)
        return [grad.graph.where(wins, share.broadcast(x.shape, kept), 0)]


REDUCTIONS: dict[str, type[Reduce]] = {
    kind: define_op(f"cinn_op.reduce_{kind}", Reduce, kind=kind)
    for kind in ("sum", "prod", "max", "min")
}


@functools.cache
def parse_spec(spec: str) -> tuple[str, str, str]:
    """The labels of the two operands and of the result."""
    found = re.fullmatch(r"([a-zA-Z]*),([a-zA-Z]*)->([a-zA-Z]*)", spec)
    if not found or any(len(set(labels)) < len(labels) for labels in found.groups()):
        raise ShapeError(f"{spec!r} must read like 'mk,kn->mn', with no label twice in a tensor")
    a, b, out = found.groups()
    if not set(a) ^ set(b) <= set(out) <= set(a + b):
        raise ShapeError(f"in {spec!r}, each label must be in at least two tensors")
    return a, b, out


_ACCUMULATED = {
    DType.i32: {DType.i8, DType.u8, DType.i16, DType.i32},
    DType.f32: {DType.i8, DType.u8, DType.i16, DType.f16, DType.bf16, DType.f32},
}
"""The types of operands that each accumulator takes."""


class Contract(Primitive):
    """A sum of products, as in `einsum`: matmul is `mk,kn->mn`, and convolution reads a window.

    With an `accumulator`, the operands may have any types that it holds, and the result has that
    one. `precision = "int8"` allows `a` to be rounded to 8 bits in blocks, if `b` is encoded so.
    `precision = "exact"` forbids methods that form other products, as Winograd's does.
    `b_bits = 7` promises that `b` is i8 from -64 to 64.

    `b_small_sums` promises that 16 products of u8 with the i8 `b` fit in two i16. Cut the summed
    axes of `b` into runs of 16, and each run into 8 pairs. Among the even pairs of a run, and among
    the odd ones, the positive elements add up to at most 128 and the negative to at least -128.
    """

    name = "cinn_op.contract"
    role = Role.CONTRACTION

    @staticmethod
    def infer(
        a: TensorType,
        b: TensorType,
        *,
        spec: str,
        accumulator: DType | None = None,
        precision: Literal["int8", "exact"] | None = None,
        b_bits: Literal[7] | None = None,
        b_small_sums: bool = False,
    ) -> TensorType:
        left, right, out = parse_spec(spec)
        if accumulator is None:
            same_dtype(a, b)
        elif not {a.dtype, b.dtype} <= _ACCUMULATED.get(accumulator, set()):
            raise ShapeError(f"{a.dtype} by {b.dtype} cannot be summed in {accumulator}")
        check_kind("sum", a)
        pairs = list(zip(left + right, a.shape + b.shape, strict=False))
        sizes = dict(pairs)
        if (len(left), len(right)) != (a.rank, b.rank) or any(sizes[k] != n for k, n in pairs):
            raise ShapeError(f"{a.describe()} and {b.describe()} do not fit {spec!r}")
        depth = [sizes[label] for label in right if label not in out]
        if b_small_sums and a.dtype is DType.u8 and (not depth or depth[-1] % 4 != 0):
            raise ShapeError("b_small_sums needs a last summed size that is a multiple of 4")
        return TensorType.of([sizes[label] for label in out], accumulator or a.dtype)

    @staticmethod
    def compute(
        index: Shape,
        a: Operand,
        b: Operand,
        *,
        spec: str,
        accumulator: DType | None = None,
        precision: str | None = None,
        b_bits: int | None = None,
        b_small_sums: bool = False,
    ) -> Scalar:
        left, right, out = parse_spec(spec)
        summed = {k: n for k, n in zip(right, b.shape, strict=True) if k not in out and n != 1}
        loops = scalar.reduce_axes(index, list(summed.values()))
        at: dict[str, Dim] = dict(zip([*out, *summed], [*index, *dict(loops)], strict=True))
        x, y = a[[at.get(k, 0) for k in left]], b[[at.get(k, 0) for k in right]]
        dtype = accumulator or x.dtype
        if (b_bits or b_small_sums) and y.dtype is DType.i8:
            fact = scalar.Opcode.SMALL_SUMS if b_small_sums else scalar.Opcode.SEVEN_BITS
            y = scalar.apply(fact, y)
        return scalar.reduce(scalar.ReduceKind.DOT, loops, x.to(dtype) * y.to(dtype))

    @staticmethod
    def reference(
        a: Array, b: Array, *, spec: str, accumulator: DType | None = None, **_: Any
    ) -> Array:
        is_narrow = not is_float(a) and max(a.itemsize, b.itemsize) <= 2 and accumulator is not None
        if is_narrow:  # These sums are exact in f64, which NumPy multiplies far more quickly.
            sums = np.einsum(spec, a.astype(np.float64), b.astype(np.float64), optimize=True)
            return np.asarray(sums).astype(np.int64)
        return np.einsum(spec, wide(a), wide(b), optimize=True)

    @staticmethod
    def gradient(
        grad: Tensor, y: Tensor, a: Tensor, b: Tensor, *, spec: str, **_: Any
    ) -> list[Any]:
        (left, right, out), contract = parse_spec(spec), grad.graph.contract
        shares = (
            contract(f"{out},{right}->{left}", grad, b.cast(y.dtype)),
            contract(f"{left},{out}->{right}", a.cast(y.dtype), grad),
        )
        return [share.cast(x.dtype) for share, x in zip(shares, (a, b))]
