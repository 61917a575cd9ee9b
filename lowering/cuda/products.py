"""Matrix products, and so convolutions, as strided batches for cuBLAS.

An operand that is no strided matrix, such as the windows of an image, is packed by a generated
kernel first. Results that cuBLAS cannot write in place pass through another.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...dialects import cinn, scalar
from ...dialects.calls import CUDA_GEMM
from ...dialects.cinn.reduction import parse_spec
from ...dialects.scalar import Axes, Body, Buffer, Call, Pointer, Scalar, Scratch, Store
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from ...shape_infer.prover import Prover
from ...shape_infer.rules import linearize
from ...transforms.fusion.groups import form_groups
from ..schedule.contraction import Contraction, plain_load
from ..schedule.steps import Nest
from ..schedule.strategy import Strategy
from .plan import Plan, size_of

_TYPES = {DType.f32: 0, DType.f64: 1, DType.f16: 2, DType.bf16: 14}
_COMPUTE_F32, _COMPUTE_F64, _COMPUTE_TF32 = 68, 70, 77


class Matrix(NamedTuple):
    """`lead` steps between its dense runs, which go along the second axis unless `flipped`."""

    buffer: Buffer
    start: Dim
    batch_step: Dim
    lead: Dim
    flipped: bool


def _step(offset: Dim, axes: Axes) -> Dim | None:
    """The stride of `offset` along `axes` as one flat axis, if it has one."""
    steps = [dx.stride_along(offset, axis) for axis, _ in axes]
    if not steps or steps[-1] is None or scalar.axes_in([steps[-1]]):
        return None if steps else 0
    wanted = [steps[-1] * size_of(axes[n + 1 :]) for n in range(len(axes))]
    return steps[-1] if steps == wanted else None


def _matrix(buffer: Buffer, offset: Dim, batch: Axes, first: Axes, second: Axes) -> Matrix | None:
    step, down, along = (_step(offset, axes) for axes in (batch, first, second))
    if step is None or down is None or along is None:
        return None
    start = dx.substitute(offset, dict.fromkeys(dict(batch + first + second), 0))
    # An empty product reads nothing, so each extent may be taken to be at least 1.
    prover = Prover(facts=tuple(extent - 1 for _, extent in batch + first + second))
    if not prover.at_least(step, 0):
        return None
    for flipped, (dense, lead, run) in enumerate([(along, down, second), (down, along, first)]):
        if dense == 1 and prover.at_least(lead, size_of(run)):
            return Matrix(buffer, start, step, dx.maximum(lead, 1), bool(flipped))
    return None


def _joined_tail(offsets: Sequence[Dim], axes: Axes) -> Axes:
    """The most of the last `axes` that are one flat axis in all of `offsets`."""
    tails = (axes[n:] for n in range(len(axes)))
    return next((x for x in tails if all(_step(y, x) is not None for y in offsets)), axes[-1:])


class _Product:
    def __init__(self, plan: Plan, found: Contraction) -> None:
        self.plan, self.found, self.nest = plan, found, found.nest
        self.scratches: list[tuple[Buffer, Dim]] = []
        self.before: Body = ()
        offsets = [s.offset for s in self.nest.stores[:1]]
        columns = tuple(p for p in self.nest.axes if not p[0].symbols <= found.a.axes)
        self.rows, self.columns = (_joined_tail(offsets, x) for x in (found.rows, columns))
        self.batch = tuple(p for p in self.nest.axes if p not in self.rows + self.columns)
        types = {(x if (load := plain_load(x)) is None else load).dtype for x in (found.a, found.b)}
        self.dtype = types.pop() if len(types) == 1 else found.dot.dtype
        if self.dtype.working is not found.dot.dtype:
            self.dtype = found.dot.dtype

    def _dense(self, name: str, dtype: DType, *groups: Axes) -> tuple[Buffer, Dim, Matrix]:
        axes = dict(pair for group in groups for pair in group)
        buffer, (batch, first, second) = self.plan.buffer(name, dtype), map(size_of, groups)
        self.scratches.append((buffer, batch * first * second))
        matrix = Matrix(buffer, 0, first * second if groups[0] else 0, dx.maximum(second, 1), False)
        return buffer, linearize(list(axes), list(axes.values())), matrix

    def _operand(self, x: Scalar, first: Axes, second: Axes) -> Matrix:
        load = plain_load(x)
        if load is not None and load.dtype is self.dtype:
            if matrix := _matrix(load.buffer, load.offset, self.batch, first, second):
                return matrix
            if flipped := dx.stride_along(load.offset, second[-1][0]) != 1 and any(
                dx.stride_along(load.offset, axis) == 1 for axis, _ in first[-1:]
            ):
                first, second = second, first
        else:
            load, flipped = None, False
        batch = self.batch if x.axes & scalar.axes_in(dict(self.batch)) else ()
        buffer, offset, matrix = self._dense("packed", self.dtype, batch, first, second)
        names = {axis: self.plan.axis("k") for axis, _ in self.found.depth}
        axes = tuple((names.get(axis, axis), n) for axis, n in batch + first + second)
        copy = scalar.substitute_body((Store(buffer, offset, x if load is None else load),), names)
        self.before += self.plan.nest(Nest(axes, copy))
        return matrix._replace(flipped=flipped)

    def _result(self) -> tuple[Matrix, Body]:
        dot, (store, *others) = self.found.dot, self.nest.stores
        groups = self.batch, self.rows, self.columns
        is_plain = (
            store.buffer.dtype in (self.dtype, dot.dtype) and not others and store.dynamic is None
        )
        matrix = _matrix(store.buffer, store.offset, *groups)
        if is_plain and matrix and store.value is dot.to(store.buffer.dtype):
            return matrix, ()
        buffer, offset, matrix = self._dense("product", dot.dtype, *groups)
        found: dict[Scalar, Scalar] = {dot: scalar.load(buffer, offset)}
        return matrix, self.plan.nest(
            self.nest.with_values(lambda x: scalar.replace_nodes(x, found))
        )

    def build(self) -> Body:
        depth = self.found.depth
        a = self._operand(self.found.a, self.rows, depth)
        b = self._operand(self.found.b, depth, self.columns)
        c, after = self._result()
        # cuBLAS is column-major, so it finds a row-major `c` as the product of `b` and `a`.
        first, second, m, n = b, a, size_of(self.columns), size_of(self.rows)
        if c.flipped:
            first, second, m, n = second, first, n, m
        compute = {DType.f64: _COMPUTE_F64, DType.f32: _COMPUTE_TF32 if self.plan.tf32 else None}
        sizes = (
            *(int(x.flipped != c.flipped) for x in (first, second)),
            *(m, n, size_of(depth), size_of(self.batch)),
            *(size for x in (c, first, second) for size in (x.lead, x.batch_step)),
            *(_TYPES[c.buffer.dtype], _TYPES[self.dtype], compute.get(self.dtype) or _COMPUTE_F32),
        )
        output, *inputs = (Pointer(x.buffer, x.start) for x in (c, first, second))
        call = Call(CUDA_GEMM, output, tuple(inputs), sizes)
        body = (*self.before, call, *after)
        for buffer, size in self.scratches:
            body = (Scratch(buffer, size, body),)
        return body


@dataclass(frozen=True)
class Cublas(Strategy[Contraction]):
    """For a product of float matrices. One with a vector is a reduction."""

    name = "cublas"

    @classmethod
    def match(cls, plan: Plan, nest: Nest) -> Contraction | None:
        found = Contraction.of(nest)
        if found is None or not found.rows or found.dot.dtype not in _TYPES:
            return None
        return found if all(axis.symbols <= found.a.axes for axis, _ in found.rows) else None

    def build(self, plan: Plan, problem: Contraction) -> Body:
        return _Product(plan, problem).build()


def _is_matrix_product(op: Operation) -> bool:
    if not isinstance(op, cinn.Contract) or not op.type.dtype.is_float:
        return False
    if all(isinstance(use.operation, cinn.Cast | cinn.Transpose) for use in op.results[0].uses):
        return False
    left, right, out = parse_spec(op.props.spec)
    kept = {label for label, extent in zip(out, op.type.shape) if extent != 1}
    return bool(kept - set(left)) and bool(kept - set(right))


@dataclass(frozen=True)
class CudaFusionPass(ModulePass):
    """As cinn-op-fusion, but what follows a matrix product joins the next kernel instead."""

    name = "cuda-op-fusion"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        form_groups(op, fuse=True, is_stored=_is_matrix_product)
