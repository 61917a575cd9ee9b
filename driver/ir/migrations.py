"""Reads the forms that ops had in earlier format versions. All other code knows only today's.

| Version 1 | Today |
|---|---|
| the property `layout`, in the generic form | `operandSegmentSizes` |
| `scheduled`, `bordered` and `rows` of a `cinn_op.group` | its `kind`, and `cinn_op.stage` |
| `stages` of a `te.compute` or `te.kernel`, as nested lists | a region |
| on a GPU, a `kernel.scratch` called `shared...` | its `space` |
| a `kernel.call` of the routine `barrier` | `kernel.barrier` |
| `native.alloca` | `memref.alloca` |
| a `cinn_op.attention` of kind `rows` | its ops, which `cinn-raise-attention` finds again |

The IR is not verified yet, so each migration checks what it reads.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.dialects import arith, memref
from xdsl.dialects.builtin import IntegerAttr, MemRefType, ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.irdl import irdl_op_definition, result_def
from xdsl.rewriter import Rewriter

from ...dialects import cinn, kernel, scalar
from ...dialects.base import Op, blaming, expect, label_of
from ...dialects.cinn.structure import GroupKind
from ...dialects.constraints import describe, fits, value_def
from ...dialects.derived import DerivedOp
from ...dialects.kernel import Schedule
from ...dialects.kernel import ops as kernel_ops
from ...dialects.literals import literal, to_attribute, value_of
from ...dialects.loop_types import INDEX
from ...dialects.scalar import MemorySpace, Opcode
from ...dialects.verifier import verify_alone
from ...errors import ModelError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim
from ...shape_infer.parser import parse_dim
from ...te import body as te_ops
from ...te import dialect as te_dialect
from ...transforms.fusion.groups import add_stages, dissolve


@irdl_op_definition
class _Alloca(Op):
    name = "native.alloca"
    size = value_def(int)
    result = result_def(MemRefType)


RETIRED_OPS: dict[str, type[Operation]] = {_Alloca.name: _Alloca}


def _take(op: Operation, name: str, kind: Any) -> Any:
    """Removes an old property, and gives its value."""
    if name not in op.properties:
        return None
    value = value_of(op.properties.pop(name))
    expect(fits(value, kind), f"attribute {name}: expected {describe(kind)}")
    return value


def _operand_layout(op: DerivedOp) -> None:
    """An entry was `none` for an omitted operand, -1 for one tensor, and else a list's length."""
    layout = _take(op, "layout", tuple[int | None, ...])
    is_whole = sum(map(abs, filter(None, layout))) == len(op.operands)
    expect(
        is_whole and min(filter(None, layout), default=0) >= -1, "layout must cover the operands"
    )
    values = iter(op.operands)
    arguments = [
        None if n is None else next(values) if n < 0 else list(itertools.islice(values, n))
        for n in layout
    ]
    op.check_syntax(arguments, {})
    op.properties |= op.grouping(arguments) if op.is_segmented else {}


def _group(op: cinn.Group) -> None:
    """A group that had only `why` gets no kind, so the planner confirms it."""
    scheduled, bordered = _take(op, "scheduled", bool), _take(op, "bordered", bool)
    if (rows := _take(op, "rows", tuple[int, ...])) is not None:
        expect(len(op.regions) == 1 and len(op.body.blocks) == 1, "expected a region of one block")
        ops = list(op.body.block.ops)[:-1]
        expect(all(n in range(len(ops)) and ops[n].results for n in rows), "rows must name ops")
        op.kind = to_attribute(GroupKind.ROWS)
        add_stages(op, [ops[n].results[0] for n in rows])
    elif scheduled:
        op.kind = to_attribute(GroupKind.BORDERED if bordered else GroupKind.PINNED)


_Loops = tuple[tuple[str, str], ...]
_Stages = tuple[tuple[str, DType, _Loops, _Loops, tuple[tuple[Any, ...], ...]], ...]


def _te_node(
    node: tuple[Any, ...],
    values: list[SSAValue],
    dtypes: Mapping[str, DType],
    extents: Mapping[str, Dim],
) -> Op:
    """A node was [kind, details..., positions of its operands...]."""

    def make(kind: type[Op], positions: Sequence[Any], dtype: DType | None, /, **attrs: Any) -> Op:
        expect(
            all(type(n) is int and 0 <= n < len(values) for n in positions),
            f"{list(node)} is malformed",
        )
        operands = [values[n] for n in positions]
        result = operands[-1].type if dtype is None else kernel_ops.scalar_type(dtype)
        return kind.make(operands, [result], attrs)

    match node:
        case ("const", DType() as dtype, value):
            return make(kernel_ops.ConstOp, (), dtype, value=value)
        case ("index", str(text)):
            return make(kernel_ops.IndexOp, (), DType.i64, value=parse_dim(text))
        case ("read", str(tensor), *index) if tensor in dtypes:
            return make(te_ops.ReadOp, index, dtypes[tensor], tensor=tensor)
        case ("reduce", kind, tuple(names), body) if set(names) <= extents.keys():
            axes = [(scalar.axis(name), extents[name]) for name in names]
            return make(kernel_ops.ReduceOp, [body], None, kind=kind, axes=axes, lanes=1)
        case ("cast", DType() as dtype, value):
            return make(kernel_ops.ApplyOp, [value], dtype, kind=Opcode.CAST)
        case (str(kind), _, *_):
            dtype = DType.bool if kind in scalar.COMPARISONS else None
            return make(kernel_ops.ApplyOp, node[1:], dtype, kind=kind)
        case _:
            raise ModelError(f"{list(node)} is malformed")


def _te_stages(op: Op) -> None:
    """A stage was [name, dtype, axes, reduction axes, nodes]."""
    inputs = literal(op.properties, "inputs")
    expect(fits(inputs, tuple[tuple[str, DType, Any], ...]), "inputs is malformed")
    dtypes, stages = {name: dtype for name, dtype, _ in inputs}, Block()
    for name, dtype, spatial, reduced, nodes in _take(op, "stages", _Stages):
        extents = {axis: parse_dim(extent) for axis, extent in spatial + reduced}
        block, values = Block(), []
        for node in nodes:
            block.add_op(made := _te_node(node, values, dtypes, extents))
            values.append(made.results[0])
        block.add_op(te_ops.YieldOp.make(values[-1:]))
        axes = [(scalar.axis(axis), extents[axis]) for axis, _ in spatial]
        attrs = {"name": name, "dtype": dtype, "axes": axes}
        stages.add_op(te_ops.StageOp.make(attrs=attrs, regions=[Region(block)]))
        dtypes[name] = dtype
    for inner in stages.walk():
        inner.location = op.location
    op.add_region(Region(stages))
    if literal(op.properties, "schedule") == ():
        del op.properties["schedule"]


def _gpu_kernel(function: kernel.Func) -> None:
    for op in list(function.walk()):
        if isinstance(op, kernel_ops.ScratchOp) and "space" not in op.properties:
            match literal(op.properties, "buffer"):
                case (str(name), _) if name.startswith("shared"):
                    op.space = to_attribute(MemorySpace.SHARED)
                case _:
                    op.space = to_attribute(MemorySpace.PRIVATE)
        elif isinstance(op, kernel_ops.CallOp):
            match literal(op.properties, "routine"), literal(op.properties, "pointers"):
                case "barrier", ((name, _),):
                    barrier = kernel_ops.BarrierOp.make(
                        attrs={"buffer": name}, location=op.location
                    )
                    Rewriter.replace_op(op, barrier)
                case _:
                    pass


def _alloca(op: _Alloca) -> None:
    verify_alone(op)
    size = arith.ConstantOp(IntegerAttr(op.props.size, INDEX))
    new = memref.AllocaOp.build(
        operands=[[size], []],
        result_types=op.result_types,
        properties={"alignment": to_attribute(64)},
    )
    size.location = new.location = op.location
    Rewriter.replace_op(op, [size, new])


def _attention(op: cinn.Attention) -> None:
    plain = cinn.Group.make(
        (), op.result_types, op.attrs, op.location, [x.clone() for x in op.regions]
    )
    Rewriter.replace_op(op, plain)
    verify_alone(plain)
    dissolve(plain)


def _migration(op: Operation) -> Callable[[Any], None] | None:
    names = op.properties.keys()
    if "layout" in names and isinstance(op, DerivedOp):
        is_own = "layout" in list(op.get_irdl_definition().properties)
        return None if is_own else _operand_layout
    if "stages" in names and isinstance(op, te_dialect.Compute | te_dialect.Kernel):
        return _te_stages
    if names & {"scheduled", "bordered", "rows"} and isinstance(op, cinn.Group):
        return _group
    if "row_axes" in names and isinstance(op, cinn.Attention):
        return _attention
    if "schedule" in names and isinstance(op, kernel.Func):
        return _gpu_kernel if literal(op.properties, "schedule") == Schedule.CUDA else None
    return _alloca if type(op) is _Alloca else None


def migrate(module: ModuleOp) -> None:
    """Rewrites each op of an old form in a module that has just been parsed."""
    for op in list(module.walk()):
        with blaming(label_of(op)):
            if migration := _migration(op):
                migration(op)
