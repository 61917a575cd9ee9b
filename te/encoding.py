"""Writes one kernel's definitions as a region and its schedule as a list, and reads both back.

Reading goes through the checks that users meet.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from xdsl.ir import Block, Operation, Region, SSAValue

from ..dialects import cinn, scalar
from ..dialects.base import Op, blaming, expect, label_of, region_key
from ..dialects.derived import check_call
from ..dialects.kernel import ops as kernel_ops
from ..dialects.scalar import Opcode
from ..errors import ModelError
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr
from . import expr, maths
from .body import ReadOp, StageOp, YieldOp
from .expr import Axis, Expr
from .schedule import Schedule, Stage
from .tensor import Computed, Tensor, as_size, placeholder

_STEPS = ("split", "fuse", "reorder", "unroll", "vectorize", "parallel", "inline", "compute_at")

Decoded = tuple[list[Tensor], list[Stage]]
MAX_REMEMBERED = 256
_decoded: dict[Any, Decoded] = {}
"""Reading proves the bounds of every read, and each rule of an op needs the result."""


class _StageWriter:
    def __init__(self, definition: Computed, tensors: Mapping[Tensor, str]) -> None:
        axes = [*definition.axes, *definition.reduce_axes, *expr.axes_of(definition.body).values()]
        self.symbols = {old: scalar.axis(name) for old, name in expr.unique_names(axes).items()}
        self.definition, self.tensors = definition, tensors

    def loops(self, axes: Sequence[Axis]) -> list[tuple[DimExpr, Dim]]:
        return [(self.symbols[axis.symbol], axis.extent) for axis in axes]

    def node(self, x: Expr) -> tuple[type[Op], dict[str, Any]]:
        match x:
            case expr.Const():
                return kernel_ops.ConstOp, {"value": x.value}
            case expr.Index():
                return kernel_ops.IndexOp, {"value": dx.substitute(x.value, self.symbols)}
            case expr.Read():
                return ReadOp, {"tensor": self.tensors[x.tensor]}
            case expr.Reduce():
                return kernel_ops.ReduceOp, {
                    "kind": x.kind,
                    "axes": self.loops(x.loops),
                    "lanes": 1,
                }
            case _:
                return kernel_ops.ApplyOp, {"kind": x.opcode}

    def stage(self, name: str) -> StageOp:
        """Equal nodes become one op."""
        block, values, written = Block(), {}, {}
        for x in expr.walk(self.definition.body):
            (kind, attrs), operands = self.node(x), [values[arg] for arg in x.args]
            if (key := (kind, x.type, repr(attrs), *operands)) not in written:
                block.add_op(op := kind.make(operands, [kernel_ops.scalar_type(x.type)], attrs))
                written[key] = op.results[0]
            values[x] = written[key]
        block.add_op(YieldOp.make([values[self.definition.body]]))
        attrs = {
            "name": name,
            "dtype": self.definition.type,
            "axes": self.loops(self.definition.axes),
        }
        return StageOp.make(attrs=attrs, regions=[Region(block)])


def encode(inputs: Sequence[Tensor], stages: Sequence[Stage]) -> tuple[dict[str, Any], Region]:
    """The attributes `inputs` and, if there are any steps, `schedule`; and the stages."""
    names: dict[Tensor, str] = {}
    for x in (*inputs, *(stage.tensor for stage in stages)):
        names[x] = expr.unused(x.name, list(names.values()))
    steps: list[tuple[Any, ...]] = []
    for stage in stages:
        for step, old, _, factor in stage.steps:
            loops = [stage.names[axis] for axis in old]
            factors = [factor] if step == "split" else []
            steps.append((names[stage.tensor], step, *loops, *factors))
    for stage in stages:
        if stage.place:
            host, axis = stage.place
            steps.append((names[stage.tensor], "compute_at", names[host.tensor], host.names[axis]))
        if stage.inlined:
            steps.append((names[stage.tensor], "inline"))
    attrs = {"inputs": [(names[x], x.type, list(map(str, x.shape))) for x in inputs]}
    ops = [_StageWriter(x.definition, names).stage(names[x.tensor]) for x in stages]
    return attrs | ({"schedule": steps} if steps else {}), Region(Block(ops))


def _tensor(tensors: Mapping[str, Tensor], name: Any) -> Tensor:
    expect(name in tensors, f"there is no tensor {name} here")
    return tensors[name]


class _StageReader:
    def __init__(self, stage: StageOp, tensors: Mapping[str, Tensor]) -> None:
        self.stage, self.tensors = stage, tensors
        self.axes: dict[DimExpr, Axis] = {}
        *self.ops, last = stage.body.block.ops
        self.root = last.operands[0]
        self.spatial = [self.axis(*pair, reduces=False) for pair in stage.props.axes]
        expect(len(self.axes) == len(self.spatial), "an axis is named twice")
        for op in (self.root.owner, *self.ops):
            for pair in op.props.axes if isinstance(op, kernel_ops.ReduceOp) else ():
                self.axis(*pair, reduces=True)

    def axis(self, symbol: DimExpr, extent: Dim, reduces: bool) -> Axis:
        kernel_ops.check_axis(symbol)
        if symbol not in self.axes:
            name = str(symbol).removeprefix(scalar.AXIS_SIGIL)
            self.axes[symbol] = Axis(name, as_size(extent), reduces)
        found = self.axes[symbol]
        is_same = (found.extent, found.reduces) == (extent, reduces)
        expect(is_same, f"the axis {symbol} is bound in two ways")
        return found

    def node(self, op: Operation, args: list[Expr]) -> Expr:
        match op:
            case kernel_ops.ConstOp():
                return expr.const(op.dtype.convert(op.props.value), op.dtype)
            case kernel_ops.IndexOp():
                value = op.props.value
                for name in sorted(scalar.axes_in([value]) - scalar.axes_in(self.axes)):
                    raise ModelError(f"the axis {name} is not bound here")
                symbols = {symbol: axis.symbol for symbol, axis in self.axes.items()}
                return expr.Index(dx.substitute(value, symbols), self.axes.values())
            case ReadOp():
                return _tensor(self.tensors, op.props.tensor)[args]
            case kernel_ops.ReduceOp():
                kind, loops = op.props.kind, [self.axes[x] for x, _ in op.props.axes]
                expect(kind in cinn.REDUCTIONS, f"the kind is one of {', '.join(cinn.REDUCTIONS)}")
                return expr.reduce(kind, args[0], loops)
            case kernel_ops.ApplyOp() if op.props.kind == Opcode.CAST:
                return args[0].astype(op.dtype)
            case kernel_ops.ApplyOp() if op.props.kind == Opcode.SELECT:
                return expr.select(*args)
            case kernel_ops.ApplyOp():
                return maths.extern(op.props.kind, *args)
            case _:
                raise ModelError("this op cannot stand in a te.stage")

    def tensor(self) -> Computed:
        nodes: dict[SSAValue, Expr] = {}
        for op in self.ops:
            with blaming(label_of(op)):
                node = self.node(op, [nodes[x] for x in op.operands])
                declared = kernel_ops.element_type_of(op.results[0])
                expect(node.type is declared, f"the result is {node.type}, not {declared}")
                nodes[op.results[0]] = node
        attrs = self.stage.attrs
        return Computed(attrs["name"], self.spatial, nodes[self.root], attrs["dtype"])


def _replay(schedule: Schedule, tensors: Mapping[str, Tensor], written: tuple[Any, ...]) -> None:
    """Takes one step, which is written as [tensor, step, arguments...]."""

    def loops(stage: Stage, names: Sequence[Any]) -> list[Any]:
        named = {name: axis for axis, name in stage.names.items()}
        return [named.get(x, x) for x in names]

    expect(len(written) >= 2, "a step of a schedule is [tensor, step, arguments...]")
    name, step, *args = written
    expect(step in _STEPS, f"there is no schedule step {step!r}")
    stage = schedule[_tensor(tensors, name)]
    check_call(getattr(Stage, step), [stage, *args], {})
    if step == "compute_at":
        stage.compute_at(host := schedule[_tensor(tensors, args[0])], *loops(host, args[1:]))
    else:
        getattr(stage, step)(*loops(stage, args))


def _decode(op: Op) -> Decoded:
    tensors = {name: placeholder(shape, dtype, name) for name, dtype, shape in op.props.inputs}
    given, schedule, result = list(tensors.values()), Schedule(), None
    expect(len(given) == len(op.props.inputs), "two inputs have one name")
    for stage in op.regions[0].block.ops:
        expect(isinstance(stage, StageOp), "the region must hold only te.stage ops")
        assert isinstance(stage, StageOp)
        with blaming(label_of(stage)) if label_of(stage) != stage.name else nullcontext():
            expect(stage.props.name not in tensors, "another tensor has this name")
            tensors[stage.props.name] = result = _StageReader(stage, tensors).tensor()
    if result is None:
        raise ModelError("expected at least one te.stage")
    for step in op.attrs.get("schedule", ()):
        _replay(schedule, tensors, step)
    used, found = schedule.kernel(result)
    if not set(used) <= set(given) or schedule.is_merged(result):
        raise ModelError("each stage but the last must be inlined, or computed at another's loop")
    return given, found


def decode(op: Op) -> Decoded:
    """The inputs and the stages of a `te.compute` or a `te.kernel`."""
    key = op.properties["inputs"], op.properties.get("schedule"), *region_key(op)
    if (found := _decoded.get(key)) is None:
        if len(_decoded) >= MAX_REMEMBERED:
            _decoded.clear()
        found = _decoded[key] = _decode(op)
    return found
