"""The pass that turns each group into a kernel and a launch. Equal groups share one kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ..dialects import cinn, host, kernel, scalar
from ..dialects.base import blaming, label_of, structure_key
from ..dialects.cinn import Role
from ..dialects.cinn.structure import outer_operands
from ..dialects.interfaces import PrimitiveInterface
from ..dialects.kernel import Kernel
from ..dialects.scalar import Body
from ..dialects.sym import type_of
from ..dialects.verifier import verify_op
from ..errors import Error, ModelError
from ..shape_infer import dim_expr as dx
from ..shape_infer.dim_expr import Dim, DimExpr, Shape
from ..transforms import rewriting
from ..transforms.fusion.groups import body_of, form_groups
from ..transforms.repeats.unrolling import unroll_repeats
from .stages import lower_group

LONG_SUM = 6
"""The host adds up so many sizes for a kernel. LLVM takes very long over such sums in a loop."""


def _structure(group: cinn.Group, inputs: list[SSAValue]) -> Any:
    """Equal for groups that differ only in which values they read."""
    numbers = {x: n for n, x in enumerate(inputs)}
    key: list[Any] = [*(x.type for x in inputs), group.kind, group.row_axes]
    for op in group.regions[0].block.ops:
        key.append((*(numbers[x] for x in op.operands), *structure_key(op)))
        numbers |= {x: len(numbers) for x in op.results}
    return tuple(key)


def _long_sums(dim: Dim) -> Iterator[tuple[Dim, DimExpr]]:
    """The sums of many sizes in `dim`, as after a long concatenation, each with its factor."""
    sums: dict[tuple[tuple[DimExpr, ...], int], list[DimExpr]] = defaultdict(list)
    for atoms, coefficient in dx.terms(dim).items():
        sizes = [x for x in atoms if dx.is_symbol(x) and not scalar.axes_in([x])]
        for size in dict.fromkeys(sizes):
            others = list(atoms)
            others.remove(size)
            sums[tuple(others), coefficient].append(size)
    for term, sizes in sums.items():
        if len(sizes) >= LONG_SUM and isinstance(total := dx.total(sizes), DimExpr):
            yield dx.from_terms([term]), total


def name_sizes(body: Body) -> tuple[Body, dict[DimExpr, Dim]]:
    """`body` over plain sizes `n0, n1...`, and the expression that the host passes for each."""
    names: dict[Dim, DimExpr] = {}

    def change(atom: DimExpr) -> Dim:
        if not scalar.axes_in([atom]) and atom.bounds[0] >= 0:
            return names.setdefault(atom, DimExpr.symbol(f"n{len(names)}"))
        return dx.CONSTRUCTORS[atom.kind](*map(rename, atom.args)) if atom.args else atom

    def rename(dim: Dim) -> Dim:
        if len(dx.symbols(dim)) >= LONG_SUM and (found := next(_long_sums(dim), None)):
            factor, total = found
            return rename(dim - factor * total) + rename(factor) * change(total)
        return dx.rebuild(dim, change)

    body = scalar.map_dims(body, rename)
    return body, {name: dim for dim, name in names.items()}


def _kernel_name(group: cinn.Group, taken: set[str]) -> str:
    ops = [op for op in body_of(group) if isinstance(op, PrimitiveInterface)]
    named = [op for op in ops if op.role is not Role.SOURCE and not isinstance(op, cinn.Broadcast)]
    if len(named) > 6:
        named = [op for op in named if op.role is not Role.VIEW] or named
    words = list(dict.fromkeys(op.name.partition(".")[2] for op in named or ops))
    base = "_".join(["fn", *words[:6]])
    return next(
        x for n in range(len(taken) + 1) if (x := f"{base}_{n}" if n else base) not in taken
    )


def _verify_foreign(group: cinn.Group, function: kernel.Func) -> None:
    """The elements that another author's primitive gives are not trusted to be well typed."""
    for op in body_of(group):
        if op.dialect_name() not in ("cinn_op", "te"):
            try:
                verify_op(function)
            except Error as error:
                raise ModelError(f"{label_of(op)}: its `compute` is malformed: {error}") from None
            return


def _launch(group: cinn.Group, inputs: list[SSAValue], attrs: dict[str, Any]) -> None:
    """A kernel that works in place gets its operand again, where a new result would stand."""
    root = body_of(group)[-1]
    target = [root.operands[0]] if isinstance(root, cinn.InPlace) else []
    launch = host.Launch.make(
        inputs + target, [] if target else group.result_types, attrs, group.location
    )
    assert group.parent is not None
    group.parent.insert_op_before(launch, group)
    views = [rewriting.insert(group, cinn.Reshape, x, shape=type_of(x).shape) for x in target]
    rewriting.replace(group, [x.results[0] for x in views] or launch.results)


@dataclass(frozen=True)
class LowerGroupsPass(ModulePass):
    """Replaces groups by launches of unscheduled kernels. An op outside a group gets its own.

    The launches of a repeat are then written out for each turn.
    """

    name = "cinn-lower-groups"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        _group_loose_ops(op)
        blocks = list(rewriting.blocks_of(op))
        taken = {x.props.name for x in op.ops if isinstance(x, kernel.Func)}
        launches: dict[Any, tuple[str, Shape]] = {}
        kernels: dict[Kernel, str] = {}
        for group in [x for block in blocks for x in block.ops if isinstance(x, cinn.Group)]:
            inputs = outer_operands(group)
            if (key := _structure(group, inputs)) not in launches:
                with blaming(label_of(group)):
                    buffers, body = lower_group(group, inputs)
                body, sizes = name_sizes(body)
                if (found := Kernel("", buffers, tuple(sizes), body)) not in kernels:
                    taken.add(kernels.setdefault(found, _kernel_name(group, taken)))
                    op.body.block.add_op(
                        made := kernel.Func.of(replace(found, name=kernels[found]))
                    )
                    _verify_foreign(group, made)
                launches[key] = kernels[found], tuple(sizes.values())
            attrs = {"kernel": launches[key][0], "sizes": launches[key][1]}
            _launch(group, inputs, attrs)
        unroll_repeats(op)


def group_everything(module: ModuleOp) -> None:
    """Leaves `module` with one group for each launch that it will have."""
    _group_loose_ops(module)
    unroll_repeats(module)


def _group_loose_ops(module: ModuleOp) -> None:
    if any(_is_loose(x) for block in rewriting.blocks_of(module) for x in block.ops):
        form_groups(module, fuse=False)


def _is_loose(op: Any) -> bool:
    """Whether `op` has not been through fusion."""
    if isinstance(op, cinn.Group):
        return op.group_kind is None
    if isinstance(op, cinn.Reshape):
        return False
    return isinstance(op, PrimitiveInterface) and not isinstance(op, cinn.Parameter | cinn.Grow)
