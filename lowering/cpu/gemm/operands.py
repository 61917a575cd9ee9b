"""Gives the operands of narrow products the types and the depth that a CPU's micro-kernels take."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ....dialects import cinn
from ....dialects.graph import Graph
from ....dialects.scalar import DOTS
from ....dialects.sym import type_of
from ....runtime.dtypes import DType
from ....transforms.constants import Constants
from ....transforms.fusion.groups import pin
from ....transforms.precision.products import Product, products_of
from ....transforms.precision.views import Views, pad_axis
from ....transforms.rewriting import remove_unused, replace
from ..families import Cpu, cpu_named


def _widen_left(product: Product) -> None:
    """The micro-kernel broadcasts the scalars of A, so A is widened first."""
    op = product.op
    graph, views = Graph.before_op(op), Views.behind(op.operands[0])
    a, b = views.of(graph.wrap(views.source).widened()), graph.wrap(op.operands[1])
    y = graph.contract(op.props.spec, a, b, accumulator=DType.f32)
    replace(op, [graph.value(y.cast(op.type.dtype))])


def _pad_depth(product: Product, depth: str, group: int) -> None:
    op, graph = product.op, Graph.before_op(product.op)
    if (missing := -product.extent(depth) % group) != 0:
        for n, labels in enumerate((product.left, product.right)):
            padded = pad_axis(graph.wrap(op.operands[n]), labels.index(depth), missing)
            op.operands[n] = graph.value(padded)


def _store_transposed(value: SSAValue) -> None:
    """Groups are read as words, so a transpose that moves the last axis gets a kernel."""
    views = Views.behind(value)
    for op in reversed(views.ops):
        if isinstance(op, cinn.Pad):
            return
        if isinstance(op, cinn.Transpose) and op.props.perm[-1] != op.type.rank - 1:
            pin(op, "a dot product reads it from memory")
            return


def _prepare(product: Product, cpu: Cpu, constants: Constants) -> None:
    a, b = product.op.operands
    instruction = cpu.dot_for(type_of(a).dtype, type_of(b).dtype, product.has_seven_bits)
    # Packing a batch of activations into words costs more than the instruction gains.
    is_attention = type_of(a).dtype.is_float and len(product.right) > 2 and b not in constants
    if instruction and (depth := product.depth) and not is_attention:
        _pad_depth(product, depth, DOTS[instruction].group)
        _store_transposed(product.op.operands[0])
    elif type_of(a).dtype.is_float:
        _widen_left(product)


@dataclass(frozen=True)
class PrepareOperandsPass(ModulePass):
    """Pads the depth to whole groups for a dot product, or widens halves if the CPU has none."""

    name = "cpu-prepare-operands"

    cpu: str = "host"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        products = products_of(op)
        products = [x for x in products if x.column and type_of(x.op.operands[0]).dtype.size <= 2]
        if products:
            cpu, constants = cpu_named(self.cpu), Constants(op)
            for product in products:
                _prepare(product, cpu, constants)
            remove_unused(op)
