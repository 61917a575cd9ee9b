"""The named ops of `linalg`. Convolutions and pools take their layouts from their names."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from xdsl.ir import Operation

from ...dialects.graph import Tensor
from ...dialects.pd.windows import convolve
from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from .arithmetic import OPERATIONS, signed, unsigned
from .generic import Structured, combine, indexing_maps, same_places
from .nests import Part, loop_axes
from .reader import attribute, composite, option, result_dtype
from .values import UpstreamReader

reads = UpstreamReader.reads
_ELEMENTWISE = {
    **{x: (f"{x}f", f"{x}i") for x in ("add", "sub", "mul", "abs")},
    "div": ("divf", "divsi"),
    "div_unsigned": ("", "divui"),
    **{f"{x}{end}": (f"{x}imumf", f"{x}si") for x in ("max", "min") for end in ("", "_signed")},
    **{f"{x}_unsigned": (f"{x}imumf", f"{x}ui") for x in ("max", "min")},
    **{x: (x, x) for x in ("exp", "log", "ceil", "floor", "negf", "round", "sqrt", "rsqrt")},
    **{x: (x, x) for x in ("tanh", "erf", "powf", "select")},
}
"""The operation on floats, and that on integers."""
_OTHERS: dict[str, Callable[[Tensor], Tensor]] = {
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "copy": lambda x: x,
    "fill": lambda x: x,
}
_PRODUCTS = {
    "dot": "k,k,",
    "matvec": "mk,k,m",
    "vecmat": "k,kn,n",
    "matmul": "mk,kn,mn",
    "matmul_transpose_a": "km,kn,mn",
    "matmul_transpose_b": "mk,nk,mn",
    "batch_matvec": "bmk,bk,bm",
    "batch_vecmat": "bk,bkn,bn",
    "batch_matmul": "bmk,bkn,bmn",
    "batch_matmul_transpose_a": "bkm,bkn,bmn",
    "batch_matmul_transpose_b": "bmk,bnk,bmn",
    "batch_reduce_matmul": "bmk,bkn,mn",
    "contract": "",
}
_SPACES = {1: "w", 2: "hw", 3: "dhw"}
_CONVOLUTIONS = [
    *(f"conv_{n}d" for n in _SPACES),
    *(f"conv_{n}d_{x}" for n, s in _SPACES.items() for x in (f"n{s}c_{s}cf", f"nc{s}_fc{s}")),
    *(f"conv_2d_{x}" for x in ("nhwc_fhwc", "nhwgc_gfhwc", "ngchw_gfchw", "ngchw_fgchw")),
    *(
        f"depthwise_conv_{n}d_{x}"
        for n, s in _SPACES.items()
        for x in (f"n{s}c_{s}c", f"n{s}c_{s}cm", f"nc{s}_c{s}")
    ),
]
_POOLS = [
    f"pooling_{layout}_{kind}"
    for s in _SPACES.values()
    for layout in (f"n{s}c", f"nc{s}")
    for kind in ("sum", "max", "min")
]


def _converted(op: Operation, x: Tensor) -> Tensor:
    """An operand in the element type of the result."""
    if x.dtype is result_dtype(op):
        return x
    if "unsigned" not in str(attribute(op, "cast")):
        return signed(x).cast(result_dtype(op))
    if x.dtype.is_float and (to := result_dtype(op)).is_integer:
        return x.cast(DType[f"u{to.bits}"]).cast(to)
    return (x if x.dtype.is_float else unsigned(x)).cast(result_dtype(op))


def _accumulated(kind: str, first: Tensor, total: Tensor) -> Tensor:
    names = _ELEMENTWISE["add" if kind == "sum" else kind]
    return combine(names[0 if first.dtype.is_float else 1], kind, first, total)


def _written(s: Structured, part: Part) -> Tensor:
    return s.result(-1, s.nest.along(part, s.written(-1)))


@reads(*(f"linalg.{x}" for x in (*_ELEMENTWISE, *_OTHERS, "elementwise")))
def elementwise(r: UpstreamReader, op: Operation) -> Tensor:
    name = kind.data if (kind := attribute(op, "kind")) else op.name.partition(".")[2]
    s = Structured.of(r, op, indexing_maps(op) or same_places(op))
    xs = [s.nest.spread(s.read(n)) for n in range(len(op.operands) - 1)]
    if name in _OTHERS:
        return _written(s, s.nest.part(_OTHERS[name](_converted(op, *xs))))
    if name not in _ELEMENTWISE:
        raise UnsupportedError(f"the kind {name} is not supported")
    operation = _ELEMENTWISE[name][0 if xs[-1].dtype.is_float else 1]
    if xs[-1].dtype is DType.bool and name == "add":
        operation = "ori"
    return _written(s, s.nest.part(OPERATIONS[operation](*xs)))


@reads("linalg.transpose")
def transpose(r: UpstreamReader, op: Operation) -> Tensor:
    axes = same_places(op)[0]
    s = Structured.of(r, op, [axes, [axes[n] for n in option(op, "permutation")]])
    return _written(s, s.read(0))


@reads("linalg.broadcast")
def broadcast(r: UpstreamReader, op: Operation) -> Tensor:
    axes, added = same_places(op)[1], option(op, "dimensions")
    s = Structured.of(r, op, [[axis for n, axis in enumerate(axes) if n not in added], axes])
    return _written(s, s.read(0))


@reads("linalg.softmax")
def softmax(r: UpstreamReader, op: Operation) -> Tensor:
    x, out = r.tensors(op.operands)
    x = x.conform(out.shape, "the operands must have one shape")
    return composite("softmax", x, axis=option(op, "dimension"))


@reads(*(f"linalg.{x}" for x in _PRODUCTS))
def product(r: UpstreamReader, op: Operation) -> Tensor:
    operands = _PRODUCTS[op.name.partition(".")[2]].split(",")
    labels = sorted(set("".join(operands)))
    axes = dict(zip(labels, loop_axes(len(labels))))
    s = Structured.of(r, op, indexing_maps(op) or [[axes[k] for k in x] for x in operands])
    a, b = (Part(_converted(op, x), loops) for x, loops in map(s.read, (0, 1)))
    nest, kept = s.nest, s.written(2)
    if (total := nest.contract(a, b, kept)) is None:
        total = nest.reduce("sum", nest.part(nest.spread(a) * nest.spread(b)), kept)
    return _accumulated("sum", s.operands[2], s.result(2, total))


def _steps(op: Operation, name: str, count: int) -> list[int]:
    steps = list(option(op, name, (1,)))
    return steps * count if len(steps) == 1 else steps


def _arranged(x: Tensor, layout: str, *groups: str) -> Tensor:
    """`x` with one axis for each of `groups`, which merges those of its letters that `x` has."""
    sizes = dict(zip(layout, x.shape, strict=True))
    x = x.transpose([layout.index(k) for k in "".join(groups) if k in layout])
    return x.reshape([dx.product(sizes.get(k, 1) for k in group) for group in groups])


def _as_output(y: Tensor, order: str, out: Tensor, layout: str) -> Tensor:
    """Undoes `_arranged`. The output says how many of the windows are wanted."""
    sizes = dict(zip(layout, out.shape, strict=True))
    for axis, k in enumerate(order[1 : y.rank - 1], 1):
        y = y.narrow(axis, 0, sizes[k])
    y = y.conform([sizes.get("n", 1), *y.shape[1:]], "the output must have the input's batch")
    own = [k for k in order if k in layout]
    return y.reshape([sizes[k] for k in own]).transpose([own.index(k) for k in layout])


@reads(*(f"linalg.{x}" for x in _CONVOLUTIONS))
def convolution(r: UpstreamReader, op: Operation) -> Tensor:
    found: Any = re.search(r"(depthwise_)?conv_(\d)d(?:_([a-z]+)_([a-z]+))?", op.name)
    space, (x, weight, out) = _SPACES[int(found[2])], r.tensors(op.operands)
    layout, filters = found[3] or space, found[4] or space
    if found[1]:  # Each channel is a group.
        layout, filters = layout.replace("c", "g"), filters.replace("c", "g").replace("m", "f")
        written = layout + "f" * filters.count("f")
    else:
        written = layout.replace("c", "f")
    groups = dx.fixed(weight.shape[filters.index("g")]) if "g" in filters else 1
    x = _arranged(_converted(op, x), layout, "n", *space, "gc")
    weight = _arranged(_converted(op, weight), filters, "gf", "c", *space)
    none: list[Dim] = [0] * len(space)
    strides, gaps = (_steps(op, name, len(space)) for name in ("strides", "dilations"))
    y = convolve(r.graph, x, weight, none, none, strides, gaps, groups)
    return _accumulated("sum", out, _as_output(y, f"n{space}gf", out, written))


@reads(*(f"linalg.{x}" for x in _POOLS))
def pooling(r: UpstreamReader, op: Operation) -> Tensor:
    (_, layout, kind), (x, window, out) = op.name.split("_"), r.tensors(op.operands)
    space = _SPACES[len(layout) - 2]
    strides, gaps = (_steps(op, name, len(space)) for name in ("strides", "dilations"))
    x = _arranged(_converted(op, x), layout, "n", *space, "c")
    windows = x.window(range(1, x.rank - 1), window.shape, strides, gaps)
    y = windows.reduce(kind, range(x.rank, windows.rank))
    return _accumulated(kind, out, _as_output(y, f"n{space}c", out, layout))
