"""Makes a product of dequantised bytes into one of the bytes themselves, summed in i32.

    sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b - zb) - zb * sum(a)

The corrections and the scales become the product's epilogue.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...dialects.graph import Graph, Tensor
from ...dialects.scalar import Opcode
from ...dialects.sym import type_of
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ..constants import Constants
from ..rewriting import remove_unused, replace
from .affine import Affine, Quantized, integer_range, operands_of
from .products import Product, products_of
from .requantization import fold_requantization
from .views import Compact, Views, arranged

MAX_DEPTH = (2**31 - 1) // 255**2
"""A deeper product of floats could overflow an i32."""
MAX_FLOAT_DEPTH = 2**24 // 255**2


def _in_type(codes: Tensor, zero: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    """Codes of `dtype` and their zero, which stand for the same values."""
    if dtype is DType.i16:
        return codes.cast(dtype) - zero.cast(dtype), zero.graph.fill([], 0, DType.i32)
    zero = zero.cast(DType.i32)
    if dtype is codes.dtype:
        return codes, zero
    return codes.cast(dtype) ^ dtype.convert(128), zero + (128 if dtype is DType.u8 else -128)


def _stored(graph: Graph, source: Affine, dtype: DType) -> tuple[Tensor, Tensor]:
    zero = graph.fill([], 0, DType.i32)
    if source.zero is not None:
        compact = Compact.of(graph, source.zero)
        zero = graph.wrap(source.zero) if set(compact.blocks) - {1} else compact.values
    return _in_type(graph.wrap(source.codes), zero, dtype)


def _operand(graph: Graph, x: Quantized, dtype: DType) -> tuple[Tensor, Tensor | None]:
    """The operand as codes of `dtype`, and their zero with the same rank, unless that is 0."""
    codes, zero = _stored(graph, x.source, dtype)
    if dtype is DType.i16:
        return x.views.of(codes), None
    padding: Tensor | int = 0
    if x.views.pads:
        padding = zero.reshape([]).cast(dtype) if zero.data is None else zero.data.item()
    zero = x.zero.values.cast(DType.i32)
    if dtype is not type_of(x.source.codes).dtype:
        zero += 128 if dtype is DType.u8 else -128
    is_zero = zero.data is not None and not zero.data.any()
    return x.views.of(codes, padding), None if is_zero else zero


def _is_steady(x: Quantized, labels: str, summed: str) -> bool:
    """Whether its zero and its scale are the same all along each sum."""
    return x.source.has_byte_zero and all(
        set(part.blocks) <= {1} and all(part.values.shape[labels.index(k)] == 1 for k in summed)
        for part in (x.zero, x.scale)
    )


def _summed(codes: Tensor, labels: str, product: Product) -> Tensor:
    axes = [labels.index(label) for label in product.summed]
    return codes.cast(DType.i32).reduce("sum", axes, keepdim=True)


@dataclass(frozen=True)
class IntegerProductsPass(ModulePass):
    """Multiplies quantised operands as integers, and scales the sums in the epilogue.

    `left` is the type that activations are stored in: that of the CPU's dot product.
    `left_of_seven_bits` is the one for weights that lie from -64 to 64.
    """

    name = "cinn-integer-products"
    may_round: ClassVar[bool] = True

    left: Literal["u8", "i8", "i16"] = "u8"
    left_of_seven_bits: Literal["u8", "i8", "i16"] = "u8"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        products = [x for x in products_of(op) if _may_be_quantized(x)]
        if not products:
            return
        feeding = dict(filter(None, map(self._rewrite, products)))
        remove_unused(op)
        for codes, dtype in feeding.items():
            _share(codes, dtype)
        fold_requantization(op, Constants(op))
        remove_unused(op)

    def _rewrite(self, product: Product) -> tuple[SSAValue, DType] | None:
        """Gives the codes of the left operand and their stored type, if it was rewritten."""
        op, left, right, out = product.op, product.left, product.right, product.out
        graph, dtype = Graph.before_op(op), op.type.dtype
        x, y = (Quantized.of(graph, value) for value in op.operands)
        depth = dx.product(map(product.extent, product.summed))
        if not x or not y or (dtype.is_float and dx.bounds(depth)[1] > MAX_DEPTH):
            return None
        if not _is_steady(x, left, product.summed) or not _is_steady(y, right, product.summed):
            return None
        seven_bits = product.has_seven_bits or _has_seven_bits(y.source.codes)
        stored = DType[self.left_of_seven_bits if seven_bits else self.left]
        attrs = (product.range_facts or {"b_bits": 7}) if seven_bits and product.column else {}
        a, a_zero = _operand(graph, x, stored)
        # A depthwise convolution has no columns. Its few weights are stored centred, and as
        # floats if those hold each sum exactly, since that saves widening them in the loop.
        b, b_zero = _operand(graph, y, DType.i8 if product.column else DType.i16)
        is_short = dtype.is_float and dx.bounds(depth)[1] <= MAX_FLOAT_DEPTH
        summed_in = DType.f32 if is_short and not product.column else DType.i32
        weights = b.cast(summed_in) if summed_in.is_float else b
        total = graph.contract(op.props.spec, a, weights, accumulator=summed_in, **attrs)
        if a_zero is not None:
            sums = _summed(b, right, product)
            sums = sums if b_zero is None else sums - b_zero * depth
            total -= (arranged(a_zero, left, out) * arranged(sums, right, out)).cast(summed_in)
        if b_zero is not None:
            total -= arranged(b_zero, right, out) * arranged(_summed(a, left, product), left, out)
        if dtype.is_float:
            scale = arranged(x.scale.values, left, out) * arranged(y.scale.values, right, out)
            total = (total.cast(DType.f32) * scale).cast(dtype)
        replace(op, [graph.value(total)])
        return x.source.codes, stored


def _has_seven_bits(codes: SSAValue) -> bool:
    found = integer_range(codes)
    return type_of(codes).dtype is DType.i8 and bool(found and found[0] >= -64 and found[-1] <= 64)


def _share(codes: SSAValue, dtype: DType) -> None:
    """Lets other readers of `codes` dequantise the copy that a product reads, to store just one."""
    if dtype is type_of(codes).dtype:
        return
    casts = [x for use in codes.uses for x in use.operation.results if Affine.of(x)]
    for cast in [x for x in casts if type_of(x).dtype is DType.f32]:
        users = [x for use in cast.uses for x in use.operation.results]
        is_centred = all((xs := operands_of(x, Opcode.SUBTRACT)) and xs[0] is cast for x in users)
        for value in dict.fromkeys(users if is_centred else [cast]):
            found, op = Affine.of(value), value.owner
            if found and found.has_byte_zero and isinstance(op, Operation):
                graph = Graph.before_op(op)
                stored, zero = _stored(graph, found, dtype)
                replace(op, [graph.value(stored.cast(DType.f32) - zero.cast(DType.f32))])


def _may_be_quantized(product: Product) -> bool:
    dtype = product.op.type.dtype
    is_typed = dtype is DType.i32 or dtype.working is DType.f32
    return is_typed and all(Affine.of(Views.behind(x).source) for x in product.op.operands)
