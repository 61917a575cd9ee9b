"""Stores the weights of matrix products in the order in which the CPU's GEMM reads them."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ....dialects import cinn
from ....dialects.base import structure_key
from ....dialects.graph import Graph, Tensor
from ....dialects.scalar import DOTS
from ....dialects.sym import type_of
from ....runtime.dtypes import DType
from ....shape_infer import dim_expr as dx
from ....shape_infer.dim_expr import Dim
from ....transforms.constants import Constants
from ....transforms.precision.products import Product
from ....transforms.precision.views import Views, arranged
from ....transforms.rewriting import blocks_of, remove_unused, replace
from ..families import Cpu, cpu_named


class _Packer:
    def __init__(self, module: ModuleOp, cpu: Cpu, row_bytes: int) -> None:
        self.constants, self.cpu, self.row_bytes = Constants(module), cpu, row_bytes
        self.lookups: dict[str, list[cinn.Gather]] = {}
        """The gathers from each weight."""
        self.layouts: dict[Hashable, SSAValue] = {}
        """Ops that read the same view of a weight in the same panels share them."""
        for op in (x for block in blocks_of(module) for x in block.ops):
            table = op.operands[0].owner if isinstance(op, cinn.Gather) else None
            if (
                isinstance(op, cinn.Gather)
                and isinstance(table, cinn.Parameter)
                and not table.varies
            ):
                self.lookups.setdefault(table.props.name, []).append(op)

    def _in_panels(self, x: Tensor, at: Operation, lead: int, width: int, group: int = 0) -> Tensor:
        """`x` as a view of `[*lead, panels, *depth, width]`, with the columns last.

        With a `group`, the last axis of the depth has that size, and lies inside a column.
        """
        graph, plain = x.graph, x
        *outer, columns = x.shape
        panels = dx.ceildiv(columns, width)
        x = x.pad_axis(-1, 0, panels * width - columns)
        x = x.reshape([*outer, panels, width]).move_axis(-2, lead)
        x = x.move_axis(-2, -1) if group else x
        layout = self.layouts.setdefault(_identity(graph.value(x)), graph.value(x))
        packed = graph.wrap(self.constants.as_weight(layout, at))
        if not group and not lead:
            self._share(graph.value(plain), packed)
        x = packed.move_axis(-1, -2) if group else packed
        return graph.emit(cinn.Panels, x, lead=lead, columns=columns)

    def _share(self, plain: SSAValue, packed: Tensor) -> None:
        """Lets lookups of whole columns read the panels, so that a tied table is stored once."""
        views, order = Views.behind(plain), list(range(type_of(plain).rank))
        table = views.source.owner
        is_whole = all(isinstance(op, cinn.Transpose) for op in views.ops)
        if not isinstance(table, cinn.Parameter) or not is_whole:
            return
        for op in views.ops:
            order = [order[axis] for axis in op.props.perm]
        for op in self.lookups.pop(table.props.name, ()):
            graph, indices = Graph.before_op(op), iter(op.operands[1:])
            picks = [graph.wrap(next(indices)) if n is None else n for n in op.props.follow]
            *depth, column = (picks[axis] for axis in order)
            if isinstance(column, Tensor):
                weight = graph.value(packed).owner
                assert isinstance(weight, cinn.Parameter)
                width, column = packed.shape[-1], column.clip(0, type_of(plain).shape[-1] - 1)
                source = graph.emit(cinn.Parameter, **weight.attrs)
                found = graph.gather(source, [column // width, *depth, column % width], proved=True)
                replace(op, [graph.value(found)])

    def _fitted(self, width: int, columns: Dim, dtype: DType) -> int:
        """Three vectors in place of two, if that avoids a panel of one, which is load-bound."""
        lanes = self.cpu.lanes(dtype)
        is_odd = width == 2 * lanes and columns in (3 * lanes, 9 * lanes, 15 * lanes)
        return 3 * lanes if is_odd else width

    def product(self, product: Product) -> None:
        op, graph = product.op, Graph.before_op(product.op)
        a, weight = map(graph.wrap, op.operands)
        is_tiled = op.type.dtype.is_float or op.type.dtype is DType.i32
        if not product.column or not is_tiled:
            # No GEMM will read it, but its views are better applied once than in every run.
            if not isinstance(op.operands[1].owner, cinn.Parameter):
                op.operands[1] = self.constants.as_weight(op.operands[1], op)
            return
        right, order = product.right, product.weight_order
        width = self.row_bytes // op.type.dtype.working.size
        lead = len(order) - 1 - len(product.summed)
        depth = product.depth
        instruction = self.cpu.dot_for(a.dtype, weight.dtype, product.has_seven_bits)
        if not instruction or not depth or product.extent(depth) % DOTS[instruction].group != 0:
            width = self._fitted(width, product.extent(product.column), op.type.dtype)
            packed = self._in_panels(arranged(weight, right, order), op, lead, width)
            op.operands[1] = graph.value(arranged(packed, order, right))
            return
        # The depth gets an axis over its groups and one inside them, so that offsets stay linear.
        group, member = DOTS[instruction].group, product.new_labels(1)
        a, weight = (
            _split(x, labels.index(depth), group)
            for x, labels in ((a, product.left), (weight, right))
        )
        left, right = (x.replace(depth, depth + member) for x in (product.left, right))
        order = order[:-1] + member + order[-1]
        packed = self._in_panels(arranged(weight, right, order), op, lead, width, group)
        attrs: dict[str, Any] = op.attrs | {"spec": f"{left},{order}->{product.out}"}
        replace(op, [graph.value(graph.emit(cinn.Contract, a, packed, **attrs))])

    def winograd_taps(self, op: cinn.WinogradTaps) -> None:
        """Reads the panels that the product with the transformed filters reads."""
        weight = Graph.before_op(op).wrap(op.operands[0])
        width = self._fitted(self.row_bytes // DType.f32.size, weight.shape[-1], DType.f32)
        op.operands[0] = weight.graph.value(self._in_panels(weight, op, 2, width))

    def encoded(self, op: Operation, first: int, lead: int = 0) -> None:
        """Packs the words, scales and zeros, which are the operands of `op` from `first` on."""
        graph = Graph.before_op(op)
        for n, value in list(enumerate(op.operands))[first:]:
            if value in self.constants and not isinstance(value.owner, cinn.Fill):
                packed = self._in_panels(graph.wrap(value), op, lead, self.row_bytes // 4)
                op.operands[n] = graph.value(packed)


def _identity(value: SSAValue) -> Hashable:
    """Equal for equal views of one weight, in whichever blocks they stand."""
    source, views = Views.behind(value)
    if not isinstance(source.owner, cinn.Parameter):
        return value
    return tuple(map(structure_key, (source.owner, *views)))


def _split(x: Tensor, axis: int, group: int) -> Tensor:
    shape = [*x.shape[:axis], x.shape[axis] // group, group, *x.shape[axis + 1 :]]
    return x.graph.emit(cinn.Reshape, x, shape=shape, proved=True)


@dataclass(frozen=True)
class PackWeightsPass(ModulePass):
    """Makes a constant right operand a `cinn_op.panels` of a packed weight.

    `bytes` is the width of a panel, and so of the GEMM's micro-tile. If `cpu` has a dot product
    for the operands, the elements that it takes at once lie side by side in each column.
    A narrow weight may get panels of three vectors in place of two.
    """

    name = "cinn-pack-weights"

    bytes: int = 256
    cpu: str = "host"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        packer = _Packer(op, cpu_named(self.cpu), self.bytes)
        for x in [x for block in blocks_of(op) for x in block.ops]:
            if isinstance(x, cinn.BlockProduct):
                packer.encoded(x, first=3)
            elif isinstance(x, cinn.WinogradTaps) and x.operands[0] in packer.constants:
                packer.winograd_taps(x)
            elif isinstance(x, cinn.Contract) and x.operands[1] in packer.constants:
                packer.product(Product.of(x))
            elif isinstance(x, cinn.Contract) and isinstance(
                decode := x.operands[1].owner, cinn.Decode
            ):
                product = Product.of(x)
                packer.encoded(decode, 0, lead=len(product.right) - 1 - len(product.summed))
        remove_unused(op)
