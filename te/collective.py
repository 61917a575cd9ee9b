"""Tensors whose elements are not independent: scans, scatters, and reductions of several values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..dialects import cinn
from ..dialects.base import blaming
from ..dialects.graph.tensor import scan_type
from ..dialects.sym import TensorType
from ..errors import ModelError, ShapeError
from ..runtime.dtypes import DType
from ..shape_infer import dim_expr as dx
from ..shape_infer.rules import normalize_axis
from . import expr
from .expr import Expr, Like
from .function import Builtin, Function, call, placeholders_like, tensors_of
from .tensor import Tensor, compute

_SCATTERS = {"set": "assign", "sum": "add", "prod": "mul", "max": "amax", "min": "amin"}


def scan(x: Tensor, kind: str = "sum", axis: int = -1) -> Tensor:
    """The running `"sum"`, `"prod"`, `"max"` or `"min"` along `axis`, each element included."""
    with blaming("te.scan"):
        (source,) = placeholders_like(tensors_of([x]))
        axis = normalize_axis(axis, len(x.shape))
        cinn.Scan.infer(TensorType.of(x.shape, x.type), kind=kind, axis=axis)
    accumulator = scan_type(x.type, kind)

    def emit(builder: Any, value: Any) -> list[Any]:
        return [builder.op(cinn.Scan, value, kind=kind, axis=axis, accumulator=accumulator)]

    return call(Builtin("scan", [source], [source], emit), [x])[0]


def scatter(x: Tensor, indices: Sequence[Tensor], updates: Tensor, combine: str = "set") -> Tensor:
    """`x` with `updates[i...]` at `x[indices[0][i...], indices[1][i...], ...]`, in turn.

    There is one tensor of indices for each axis of `x`. `combine` may also be a kind of `scan`.
    """
    with blaming("te.scatter"):
        arguments = tensors_of([x, updates, *tensors_of(indices)])
        if combine not in _SCATTERS:
            raise ModelError(f"combine must be one of {', '.join(_SCATTERS)}, not {combine!r}")
        fit = all(at.shape == updates.shape and at.type.is_integer for at in indices)
        if not (fit and indices and len(indices) == len(x.shape) and updates.type is x.type):
            raise ShapeError(f"expected integers in the shape of {updates} for each axis of {x}")

    def emit(builder: Any, target: Any, values: Any, *places: Any) -> list[Any]:
        wide = [builder.op("cast", at, dtype=DType.i64) for at in places]
        positions = builder.op("stack", wide, axis=-1)
        return [builder.op("scatter_nd_add", target, positions, values, reduce=_SCATTERS[combine])]

    inputs = placeholders_like(arguments)
    return call(Builtin("scatter", inputs, inputs[:1], emit), arguments)[0]


Combiner = Callable[[list[Expr], list[Expr]], Sequence[Like]]


def _halved(
    xs: Sequence[Tensor], combine: Combiner, identity: Sequence[float], axis: int
) -> list[Tensor]:
    """Combines neighbours along `axis`. One element is left of none."""
    length = xs[0].shape[axis]
    shape = [dx.maximum(dx.ceildiv(n, 2), 1) if a == axis else n for a, n in enumerate(xs[0].shape)]

    def side(index: Sequence[Expr], offset: int) -> list[Expr]:
        at = [2 * i + offset if a == axis else i for a, i in enumerate(index)]
        return [expr.select(at[axis] < length, x[at], first) for x, first in zip(xs, identity)]

    def element(position: int, index: Sequence[Expr]) -> Like:
        found = combine(side(index, 0), side(index, 1))
        if not isinstance(found, list | tuple) or len(found) != len(xs):
            raise ModelError(f"the combiner must give {len(xs)} values")
        return expr.unify(found[position], xs[position][index])[0]

    return [compute(shape, lambda *index, n=n: element(n, index)) for n in range(len(xs))]


def reduce(
    xs: Sequence[Tensor], combine: Combiner, identity: Sequence[float], axis: int = -1
) -> tuple[Tensor, ...]:
    """Reduces tensors of one shape together, as for a maximum with its index.

    `combine(a, b)` takes two lists with an element of each tensor, of which `a` lay earlier, and
    gives one. It must be associative, as it is applied in a tree. `identity` must change nothing.
    """
    with blaming("te.reduce"):
        inputs = placeholders_like(tensors_of(xs))
        if len({x.shape for x in inputs}) != 1 or len(identity) != len(inputs):
            raise ShapeError("expected tensors of one shape, and an identity for each")
        axis = normalize_axis(axis, len(xs[0].shape))

    def halved(*ys: Tensor) -> list[Tensor]:
        return _halved(ys, combine, identity, axis)

    def only(*ys: Tensor) -> list[Tensor]:
        shape = [n for a, n in enumerate(ys[0].shape) if a != axis]
        return [compute(shape, lambda *i, y=y: y[[*i[:axis], 0, *i[axis:]]]) for y in ys]

    def emit(builder: Any, *values: Any) -> list[Any]:
        def step(*carried: Any) -> list[Any]:
            alike = [builder.op("ensure_shape", y, shape=carried[0].shape) for y in carried]
            found = Function.traced(halved, alike).emit(builder, alike)
            sides = (builder.constant(n, "int64") for n in (found[0].shape[axis], 1))
            return [builder.op("greater_than", *sides), *found]

        again, *first = step(*values)
        last = builder.while_loop(again, first, step)
        return [Function.traced(only, [y]).emit(builder, [y])[0] for y in last]

    return call(Builtin("reduce", inputs, only(*halved(*inputs)), emit), xs)
