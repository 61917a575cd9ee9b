"""Loops, branches and calls, with the custom calls that JAX uses for dynamic shapes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from xdsl.ir import Operation

from ...dialects.graph import Tensor
from ...dialects.literals import value_of
from ...dialects.pd.sorting import from_rows, order_of
from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim
from ..mlir.reader import attribute, function_named, option
from .elementwise import CHLO, total_order
from .reader import StableHloReader, reads
from .reductions import Windows, reduce_windows


@reads("func.call")
def call(r: StableHloReader, op: Operation, *xs: Tensor) -> list[Tensor]:
    return r.call(op, option(op, "callee"), xs)


@reads("optimization_barrier", "sdy.sharding_constraint")
def unchanged(r: StableHloReader, op: Operation, *xs: Tensor) -> list[Tensor]:
    return list(xs)


@reads("while")
def loop(r: StableHloReader, op: Operation, *first: Tensor) -> list[Tensor]:
    """What the body passes on unchanged is not carried, so that sizes and weights stay known."""
    test, body = (region.block for region in op.regions)
    assert body.last_op is not None
    moving = [n for n, x in enumerate(body.last_op.operands) if x is not body.args[n]]

    def everything(carried: Sequence[Tensor]) -> list[Tensor]:
        return list((dict(enumerate(first)) | dict(zip(moving, carried))).values())

    def step(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        following = r.results(body, everything(carried))
        return r.results(test, following)[0], [following[n] for n in moving]

    return everything(r.graph.loop(r.results(test, first)[0], [first[n] for n in moving], step))


@reads("if")
def branch(r: StableHloReader, op: Operation, condition: Tensor) -> list[Tensor]:
    return r.graph.cond(condition, *(lambda x=x: r.results(x.block) for x in op.regions))


@reads("case")
def case(r: StableHloReader, op: Operation, index: Tensor) -> list[Tensor]:
    """An index that is out of range takes the last branch."""

    def among(first: int, stop: int) -> list[Tensor]:
        if stop - first == 1:
            return r.results(op.regions[first].block)
        middle = (first + stop) // 2
        is_low = (index >= 0) & (index < middle)
        return r.graph.cond(is_low, lambda: among(first, middle), lambda: among(middle, stop))

    return among(0, len(op.regions))


def _top_k(x: Tensor, count: Dim) -> list[Tensor]:
    x.graph.require(x.shape[-1], ">=", count, f"the rows of {x} must have at least k elements")
    order = order_of(x.graph, total_order(x) if x.dtype.is_float else x, count, descending=True)
    return [from_rows(x.graph, x, order), order.cast(DType.i32)]


@reads("chlo.top_k")
def top_k(r: StableHloReader, op: Operation, x: Tensor) -> list[Tensor]:
    return _top_k(x, option(op, "k"))


@reads("composite")
def composite(r: StableHloReader, op: Operation, *xs: Tensor) -> Any:
    dialect, _, name = option(op, "name").partition(".")
    if dialect == "chlo" and name in CHLO:
        return CHLO[name](*xs)
    if (dialect, name) == ("chlo", "top_k"):
        return _top_k(xs[0], value_of(attribute(op, "composite_attributes").data["k"]))
    return r.call(op, option(op, "decomposition"), xs)


def _shape_assertion(r: StableHloReader, message: str, holds: Tensor, *shown: Tensor) -> None:
    """A comparison of sizes becomes a requirement. JAX's message loses its advice on JAX."""
    sizes = [str(x.dims()[0]) if x.data is not None else "?" for x in shown]
    message = re.sub(r"\{(\d+)\}", lambda found: sizes[int(found[1])], message)
    message = re.split(r"\.\s+(?:Using the following|Please see|Expected ')", message)[0]
    for name, relation in (("GE", ">="), ("EQ", "==")):
        found: dict[str, Tensor] = {}
        if r.match(holds, (name, "a", "b"), found) and all(
            x.data is not None for x in found.values()
        ):
            r.graph.require(found["a"].dims()[0], relation, found["b"].dims()[0], message)
            return
    r.graph.check(holds, message)


@reads("custom_call")
def custom_call(r: StableHloReader, op: Operation, *xs: Tensor) -> Any:
    target = option(op, "call_target_name")
    match target.split("."):
        case ["shape_assertion"]:
            return _shape_assertion(r, option(op, "error_message"), *xs)
        case ["Sharding"]:
            return xs[0]
        case ["mhlo", name] if name in CHLO:
            return CHLO[name](*xs)
        case ["mhlo", "topk"]:
            return _top_k(xs[0], value_of(attribute(op, "mhlo.attributes").data["k"]))
        case ["stablehlo", "dynamic_top_k"]:
            return _top_k(xs[0], xs[1].dims()[0])
        case ["stablehlo", "dynamic_reduce_window"]:
            reducer = function_named(op, option(op, "called_computations")[0])
            return reduce_windows(
                r, reducer.body.block, xs[:-5], Windows(*(x.dims() for x in xs[-5:]))
            )
        case _:
            raise UnsupportedError(f"the custom call {target} is not supported")
