"""One kernel's definitions and schedule as literals, so that its op prints and parses back.

An element is a list of nodes, each of which names earlier ones by position. Sizes are text over
the function's own names, and `_i` is the axis `i`. Reading goes through the checks that users meet.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ..dialects import scalar
from ..dialects.sym import Literal
from ..errors import ModelError
from ..runtime.dtypes import DType
from ..shape_infer import dim_expr as dx
from ..shape_infer.parser import parse_dim
from . import expr, maths
from .expr import Axis, Expr
from .schedule import Schedule, Stage
from .tensor import Computed, Tensor, as_size, placeholder

_STEPS = ("split", "fuse", "reorder", "unroll", "vectorize", "parallel")


def _encode_stage(stage: Stage, tensors: dict[Tensor, str]) -> tuple[Any, ...]:
    x = stage.definition
    axes = [*x.axes, *x.reduce_axes, *expr.axes_of(x.body).values()]
    names = expr.unique_names(axes)
    symbols = {symbol: scalar.axis(name) for symbol, name in names.items()}
    numbers: dict[Expr, int] = {}
    nodes: dict[str, tuple[int, tuple[Any, ...]]] = {}
    for node in expr.walk(x.body):
        match node.kind:
            case "const":
                info = [node.type, node.info]
            case "index":
                info = [str(dx.substitute(node.info, symbols))]
            case "read":
                info = [tensors[node.info]]
            case "reduce":
                info = [node.info[0], [names[axis.symbol] for axis in node.info[1]]]
            case _:
                info = [node.type] * (node.kind == "cast")
        found = (node.kind, *info, *(numbers[arg] for arg in node.args))
        numbers[node] = nodes.setdefault(repr(found), (len(nodes), found))[0]
    loops = [(names[axis.symbol], str(axis.extent)) for axis in dict.fromkeys(axes)]
    rank = len(x.axes)
    return tensors[stage.tensor], x.type, loops[:rank], loops[rank:], [y for _, y in nodes.values()]


def encode(inputs: Sequence[Tensor], stages: Sequence[Stage]) -> dict[str, Any]:
    """The attributes `inputs`, `stages` and, if there are any steps, `schedule`."""
    names: dict[Tensor, str] = {}
    for x in (*inputs, *(stage.tensor for stage in stages)):
        names[x] = expr.unused(x.name, list(names.values()))
    steps: list[tuple[Any, ...]] = []
    for stage in stages:
        for step, old, _, factor in stage.steps:
            loops = [stage.names[axis] for axis in old]
            steps.append((names[stage.tensor], step, *loops, *[factor] * (step == "split")))
    for stage in stages:
        if stage.place:
            host, axis = stage.place
            steps.append((names[stage.tensor], "compute_at", names[host.tensor], host.names[axis]))
        steps += [(names[stage.tensor], "inline")] * stage.inlined
    return {
        "inputs": [(names[x], x.type, list(map(str, x.shape))) for x in inputs],
        "stages": [_encode_stage(stage, names) for stage in stages],
    } | ({"schedule": steps} if steps else {})


def _decode_stage(tensors: dict[str, Tensor], name: str, dtype: DType, *parts: Any) -> Computed:
    spatial, reduced, nodes = parts
    axes = {x: Axis(x, as_size(extent)) for x, extent in spatial}
    axes |= {x: Axis(x, as_size(extent), reduces=True) for x, extent in reduced}
    symbols = {scalar.axis(x): axis.symbol for x, axis in axes.items()}
    done: list[Expr] = []
    for node in nodes:
        match node:
            case ("const", DType() as type, value):
                done.append(expr.const(value, type))
            case ("index", text):
                dim = parse_dim(text)
                if scalar.axes_in([dim]) - scalar.axes_in(symbols):
                    raise ModelError(f"{name} has no axis for the index {text}")
                done.append(expr.index(dx.substitute(dim, symbols), axes.values()))
            case ("read", source, *args):
                done.append(tensors[source][[done[n] for n in args]])
            case ("reduce", kind, loops, arg):
                done.append(expr.reduce(kind, done[arg], [axes[x] for x in loops]))
            case ("cast", type, arg):
                done.append(done[arg].astype(type))
            case ("select", *args):
                done.append(expr.select(*(done[n] for n in args)))
            case _:
                done.append(maths.extern(node[0], *(done[n] for n in node[1:])))
    return Computed(name, [axes[x] for x, _ in spatial], done[-1], DType.of(dtype))


def _replay(
    schedule: Schedule, tensors: dict[str, Tensor], name: str, step: str, *args: Any
) -> None:
    def loops(stage: Stage, names: Sequence[Any]) -> list[Any]:
        named = {name: axis for axis, name in stage.names.items()}
        return [named.get(x, x) for x in names]

    stage = schedule[tensors[name]]
    if step == "compute_at":
        stage.compute_at(host := schedule[tensors[args[0]]], *loops(host, args[1:]))
    elif step in (*_STEPS, "inline"):
        getattr(stage, step)(*loops(stage, args))
    else:
        raise ModelError(f"there is no schedule step {step!r}")


@lru_cache(maxsize=256)
def _decode(literal: Literal) -> tuple[list[Tensor], list[Stage]]:
    inputs, stages, steps = literal.data
    tensors = {name: placeholder(shape, dtype, name) for name, dtype, shape in inputs}
    given, schedule = list(tensors.values()), Schedule()
    for stage in stages:
        tensors[stage[0]] = _decode_stage(tensors, *stage)
    for step in steps:
        _replay(schedule, tensors, *step)
    result = tensors[stages[-1][0]]
    used, found = schedule.kernel(result)
    if not set(used) <= set(given) or schedule.is_merged(result):
        raise ModelError("each stage but the last must be inlined, or computed at another's loop")
    return given, found


def decode(inputs: Any, stages: Any, schedule: Any = ()) -> tuple[list[Tensor], list[Stage]]:
    try:
        return _decode(Literal.of((inputs, stages, schedule)))
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise ModelError(f"malformed tensor expression: {error!r}") from None
