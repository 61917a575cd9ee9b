"""Casts from f32 to integers, which x86 would convert lane by lane."""

from ...dialects.scalar import Apply, Opcode, Scalar, apply, lazy_select, select
from ...runtime.dtypes import DType


def _saturates(x: Scalar) -> bool:
    is_narrow = x.dtype.is_integer and x.dtype.size <= 2
    return x.opcode is Opcode.CAST and is_narrow and x.args[0].dtype is DType.f32


def _clamped(cast: Scalar) -> Scalar:
    """The value of `cast` as an i32."""
    (x,), dtype = cast.args, cast.dtype
    if dtype.is_signed:
        x = select(x.eq(x), x, 0)
    # Against a bound of 0, LLVM would compare and mask, in place of one maximum.
    x = apply(Opcode.SMALLER, apply(Opcode.LARGER, x, dtype.lowest - 0.5), dtype.highest)
    return Apply(Opcode.TRUNCATE, DType.i32, [x])


def _truncated(x: Scalar, dtype: DType) -> Scalar:
    """`x` as a signed `dtype`."""
    limit = 2.0 ** (dtype.bits - 1)
    inside = Apply(Opcode.TRUNCATE, dtype, [select(abs(x) < limit, x, 0)])
    return select(x >= limit, dtype.highest, select(x <= -limit, dtype.lowest, inside))


def _wide_cast(x: Scalar, dtype: DType) -> Scalar:
    """Before AVX-512, only the conversion to i32 has a vector instruction."""
    if dtype is DType.i32:
        return _truncated(x, dtype)
    quick = Apply(Opcode.TRUNCATE, DType.i32, [x]).to(dtype)
    return lazy_select(~(abs(x) < 2.0**31), _truncated(x, dtype), quick)


def saturating_cast(node: Scalar) -> Scalar:
    """A value that is narrowed and converted again stays in its lane of 32 bits."""
    if _saturates(node):
        # Clamping again changes nothing, but lets LLVM narrow with its saturating packs.
        x = apply(Opcode.MAXIMUM, _clamped(node), node.dtype.lowest)
        return apply(Opcode.MINIMUM, x, node.dtype.highest).to(node.dtype)
    if node.dtype in (DType.i32, DType.i64) and node.args[0].dtype is DType.f32:
        return _wide_cast(node.args[0], node.dtype)
    return _clamped(node.args[0]).to(node.dtype) if _saturates(node.args[0]) else node
