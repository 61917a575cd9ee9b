"""Memory planning: gives every tensor a buffer, and makes a `host.func` of a function of launches.

Tensors whose lives do not overlap share a slot, which is as large as the largest of them at the
sizes of each call. A tensor that leaves its region has a buffer of its own, which goes with it.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from ...dialects import cinn, host
from ...dialects.base import Op, label_of
from ...dialects.cinn.merged import row_bytes
from ...dialects.cinn.structure import outer_operands, yielded
from ...dialects.function import IN_PLACE, OUTPUTS, input_specs, output_specs
from ...dialects.graph.input_sizes import InputAxis, input_axes, size_checks, solve_symbols
from ...dialects.literals import Literal, literal, to_attribute
from ...dialects.sym import type_of
from ...errors import ModelError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from ..rewriting import checked_functions, erase


def _bytes(x: SSAValue) -> Dim:
    return type_of(x).size * type_of(x).dtype.size


def home_of(x: SSAValue) -> SSAValue:
    """The value whose memory `x` is."""
    while isinstance(x.owner, cinn.Reshape):
        x = x.owner.operands[0]
    return x


def last_uses(block: Block) -> dict[SSAValue, Operation]:
    """The last op of `block` that reads each value, or any reshape of it."""
    return {home_of(x): op for op in block.ops for x in outer_operands(op)}


@dataclass(eq=False)
class _Slot:
    alloc: Op
    sizes: list[Dim]
    last_use: Operation | None = None


@dataclass
class _Region:
    """Plans one block. `buffers` maps each tensor that is not a reshape to its memory."""

    source: Block
    buffers: ChainMap[SSAValue, SSAValue]
    bound: set[str]
    """The symbols that have a value at this point."""
    block: Block = field(default_factory=Block)
    owned: set[SSAValue] = field(default_factory=set)
    """Tensors with a buffer of their own, which this region must free or hand on."""

    def __post_init__(self) -> None:
        self._ops = list(self.source.ops)
        self._ends = last_uses(self.source)
        self._slots: dict[SSAValue, _Slot] = {}
        self._idle: list[_Slot] = []
        self._all: list[_Slot] = []

    def add(
        self,
        kind: type[Op],
        xs: Sequence[SSAValue] = (),
        results: int = 0,
        *regions: Block,
        **attrs: Any,
    ) -> Op:
        op = kind.make(xs, [host.BUFFER] * results, attrs, regions=list(map(Region, regions)))
        self.block.add_op(op)
        return op

    def buffer(self, x: SSAValue) -> SSAValue:
        return self.buffers[home_of(x)]

    def _allocate(self, x: SSAValue) -> SSAValue:
        size = _bytes(x)
        if isinstance(end := self._ends.get(x), cinn.While) or end is self._ops[-1]:
            self.owned.add(x)
            return self.add(host.Alloc, (), 1, bytes=size).results[0]

        def waste(slot: _Slot) -> float:
            spare = max(map(dx.hint, slot.sizes)) - dx.hint(size)
            return -1 if size in slot.sizes else spare if spare >= 0 else -2 * spare

        if self._idle:
            self._idle.remove(slot := min(reversed(self._idle), key=waste))
            if size not in slot.sizes:
                slot.sizes.append(size)
        else:
            self._all.append(slot := _Slot(self.add(host.Alloc, (), 1, bytes=0), [size]))
        self._slots[x] = slot
        return slot.alloc.results[0]

    def _release(self, op: Operation) -> None:
        """Frees what `op` was the last to use, and those of its results that nothing uses."""
        for x in dict.fromkeys([*map(home_of, outer_operands(op)), *op.results]):
            if self._ends.get(x, op) is not op:
                continue
            if x in self._slots:
                self._idle.append(slot := self._slots.pop(x))
                slot.last_use = self.block.last_op
            elif x in self.owned:
                self.owned.remove(x)
                self.add(host.Free, [self.buffers[x]])

    def _hand_over(self, xs: Sequence[SSAValue], op: Operation) -> list[SSAValue]:
        """Buffers with the contents of `xs` that nothing else uses: their own, or else copies."""
        inside = {home_of(x) for region in op.regions for y in region.walk() for x in y.operands}
        result = []
        for x in xs:
            if (
                home_of(x) in self.owned
                and self._ends[home_of(x)] is op
                and home_of(x) not in inside
            ):
                self.owned.remove(home_of(x))
                result.append(self.buffer(x))
            else:
                result.append(self.add(host.Alloc, (), 1, bytes=_bytes(x)).results[0])
                self.add(host.Copy, [self.buffer(x), result[-1]], bytes=_bytes(x))
        return result

    def _test(self, x: SSAValue) -> Dim:
        symbol = DimExpr.symbol(f"_if{len(self.bound)}")
        self.bound.add(str(symbol))
        self.add(host.Test, [self.buffer(x)], symbol=symbol)
        return symbol

    def _binds(self, values: Sequence[SSAValue]) -> dict[Dim, tuple[int, int]]:
        """The symbols that the types of `values` introduce, each with its value and axis."""
        found: dict[Dim, tuple[int, int]] = {}
        for n, x in enumerate(values):
            for axis, dim in enumerate(type_of(x).shape):
                if dx.is_symbol(dim) and str(dim) not in self.bound:
                    found.setdefault(dim, (n, axis))
        return found

    def _inner(self, region: Region, places: Sequence[tuple[int, int]], binds: Any = ()) -> Block:
        inner = _Region(region.block, self.buffers.new_child(), self.bound | set(map(str, binds)))
        for x in region.block.args:
            inner.buffers[x] = inner.block.insert_arg(host.BUFFER, x.index)
            inner.owned.add(x)
        return inner.plan(places, loops=isinstance(region.parent, cinn.While))

    def _control(self, op: cinn.If | cinn.While) -> None:
        after, condition = self._binds(op.results), self._test(op.operands[0])
        if isinstance(op, cinn.If):
            blocks = [self._inner(region, list(after.values())) for region in op.regions]
            new = self.add(
                host.If, (), len(op.results), *blocks, condition=condition, symbols=list(after)
            )
        else:
            carried = self._binds(op.regions[0].block.args)
            first = [type_of(op.operands[n + 1]).shape[axis] for n, axis in carried.values()]
            symbols = [type_of(op.results[n]).shape[axis] for n, axis in carried.values()]
            xs = self._hand_over(op.operands[1:], op)
            body = self._inner(op.regions[0], list(carried.values()), carried)
            attrs = {"first": [condition, *first], "carried": list(carried), "symbols": symbols}
            new = self.add(host.While, xs, len(op.results), body, **attrs)
        self.bound |= set(map(str, after))
        self.buffers.update(zip(op.results, new.results))
        self.owned.update(op.results)

    def _merged(self, op: cinn.Merged) -> None:
        block = op.body.block
        inner = _Region(block, ChainMap(), {str(op.props.total)})
        for x in block.args:
            inner.buffers[x] = inner.block.insert_arg(host.BUFFER, x.index)
        reads, writes = ([row_bytes(type_of(x)) for x in xs] for xs in (block.args, yielded(block)))
        xs, attrs = list(map(self.buffer, op.operands)), {"reads": reads, "writes": writes}
        new = self.add(host.Merged, xs, len(op.results), inner.plan([]), **op.attrs, **attrs)
        self.buffers.update(zip(op.results, new.results))
        self.owned.update(op.results)

    def _grow(self, op: cinn.Grow) -> None:
        (x,), (result,) = op.operands, op.results
        sizes = {"kept": _bytes(x), "bytes": _bytes(result)}
        self.buffers[result] = self.add(host.Grow, self._hand_over([x], op), 1, **sizes).results[0]
        self.owned.add(result)

    def _step(self, op: Operation) -> None:
        match op:
            case cinn.Reshape():
                pass
            case cinn.Parameter():
                self.buffers[op.results[0]] = self.add(host.Weight, (), 1, **op.attrs).results[0]
            case cinn.Grow():
                self._grow(op)
            case host.Launch():
                self.buffers.update((x, self._allocate(x)) for x in op.results)
                xs = [self.buffer(x) for x in (*op.operands, *op.results)]
                self.add(host.Call, xs, **op.attrs).location = op.location
            case cinn.Require():
                self.add(
                    host.Check,
                    **{k: op.attrs[k] for k in ("lhs", "relation", "rhs")},
                    message=op.template,
                )
            case cinn.Assert():
                self.add(host.Assert, [self.buffer(op.operands[0])], **op.attrs)
            case cinn.Bind():
                self.add(host.Bind, [self.buffer(op.operands[0])], **op.attrs)
                self.bound.add(str(op.props.symbol))
            case cinn.If() | cinn.While():
                self._control(op)
            case cinn.Merged():
                self._merged(op)
            case _:
                raise ModelError(
                    f"{label_of(op)}: {op.name} must go through cinn-lower-groups first"
                )

    def plan(self, places: Sequence[tuple[int, int]], loops: bool = False) -> Block:
        """The planned block. It yields the sizes at `places`, each a result and an axis."""
        for x in self.source.args:
            if x in self.owned and x not in self._ends:
                self.add(host.Free, [self.buffers[x]])
        closed: list[_Slot] = []
        for op in self._ops[:-1]:
            self._step(op)
            self._release(op)
            if isinstance(op, cinn.Bind | cinn.If | cinn.While | cinn.Require):
                # A slot's size must be known, and checked, where the slot is allocated.
                closed += [slot for slot in self._all if slot not in closed]
            self._idle = [slot for slot in self._idle if slot not in closed]
        results = yielded(self.source)
        sizes = [self._test(results.pop(0))] if loops else []
        sizes += [type_of(results[n]).shape[axis] for n, axis in places]
        xs = self._hand_over(results, self._ops[-1])
        self._release(self._ops[-1])
        for slot in self._all:
            slot.alloc.properties["bytes"] = to_attribute(dx.maximum(*slot.sizes))
            assert slot.last_use is not None
            self.block.insert_op_after(host.Free.make(slot.alloc.results), slot.last_use)
        self.add(host.Yield, xs, sizes=sizes)
        return self.block


def _drop_in_place_outputs(function: FuncOp) -> None:
    """They only kept the writes alive. The caller has the memory already."""
    dropped, terminator = literal(function.attributes, IN_PLACE, ()), function.body.block.last_op
    assert terminator is not None
    pairs = zip(output_specs(function), terminator.operands)
    kept = [(spec.name, x) for spec, x in pairs if spec.name not in dropped]
    terminator.operands = [x for _, x in kept]
    function.attributes[OUTPUTS] = Literal.of([name for name, _ in kept])


def _plan_function(function: FuncOp) -> Operation:
    def given(x: InputAxis) -> DimExpr:
        return host.input_size(x.position, x.axis)

    _drop_in_place_outputs(function)
    region = _Region(function.body.block, ChainMap(), set())
    for x in function.body.block.args:
        region.buffers[x] = region.block.insert_arg(host.BUFFER, x.index)
    for s in solve_symbols(input_axes(function)):
        region.add(
            host.Let, symbol=s.symbol, value=dx.maximum((given(s.source) - s.offset) // s.scale, 0)
        )
        region.bound.add(str(s.symbol))
    for x, message in size_checks(function):
        region.add(host.Check, lhs=given(x), relation="==", rhs=x.dim, message=message)
    inputs, outputs = (
        [(x.name, DType.of(x.dtype), x.shape) for x in specs]
        for specs in (input_specs(function), output_specs(function))
    )
    places = [(n, axis) for n, (_, _, shape) in enumerate(outputs) for axis in range(len(shape))]
    attrs = {"name": function.sym_name.data, "inputs": inputs, "outputs": outputs}
    return host.Func.make(attrs=attrs, regions=[Region(region.plan(places))])


@dataclass(frozen=True)
class PlanMemoryPass(ModulePass):
    """Assigns tensors to shared buffers, and frees each buffer after its last use."""

    name = "host-plan-memory"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in checked_functions(op):
            op.body.block.insert_op_before(_plan_function(function), function)
            erase(function)
