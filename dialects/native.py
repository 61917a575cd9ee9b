"""The `native` dialect: what loops need, and xDSL's `scf`, `vector`, `memref` and `arith` lack."""

from collections.abc import Callable
from typing import ClassVar, Literal, TypeAlias

from xdsl.dialects import builtin
from xdsl.dialects.builtin import IndexType, MemRefType, VectorType
from xdsl.ir import Dialect, SSAValue
from xdsl.irdl import (
    AnyAttr,
    EqAttrConstraint,
    RangeOf,
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    opt_result_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import NoTerminator, Pure

from .base import Op, expect
from .constraints import opt_value_def, value_def
from .loop_types import (
    BOOL,
    FRAME,
    INDEX,
    bits_of,
    element_of,
    is_float,
    is_integer,
    lanes_of,
    shaped,
)
from .templates import check_template

INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    "false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule",
    "une", "uno", "true",
)  # fmt: skip
"""Both are in the order of the `predicate` of `arith.cmpi` and `arith.cmpf`."""


def _check_mask(mask: SSAValue, like: SSAValue) -> None:
    wanted = shaped(BOOL, lanes_of(like))
    expect(mask.type == wanted, f"expected {wanted}, found {mask.type}")


def _check_elements(vector: SSAValue, memory: SSAValue) -> None:
    held = element_of(memory)
    expect(element_of(vector) == held, f"the memory holds {held}, not {element_of(vector)}")


def _check_offsets(memory: SSAValue, offsets: SSAValue, mask: SSAValue, data: SSAValue) -> None:
    fits = is_integer(offsets) and lanes_of(offsets) == lanes_of(data)
    expect(fits, "expected an integer offset for each lane")
    _check_mask(mask, data)
    _check_elements(data, memory)


@irdl_op_definition
class Select(Op):
    """`arith.select`, whose condition xDSL does not allow to be a vector."""

    name = "native.select"
    T: ClassVar = VarConstraint("T", AnyAttr())
    condition = operand_def()
    lhs = operand_def(T)
    rhs = operand_def(T)
    result = result_def(T)
    traits = traits_def(Pure())

    def check(self) -> None:
        if self.condition.type != BOOL:
            _check_mask(self.condition, self.result)


@irdl_op_definition
class Compare(Op):
    """`arith.cmpi` or `arith.cmpf`, whose results xDSL does not allow to be vectors."""

    name = "native.compare"
    T: ClassVar = VarConstraint("T", AnyAttr())
    lhs = operand_def(T)
    rhs = operand_def(T)
    predicate = value_def(str)
    result = result_def()
    traits = traits_def(Pure())

    def check(self) -> None:
        expect(is_integer(self.lhs) or is_float(self.lhs), "expected integers or floats")
        known = INTEGER_PREDICATES if is_integer(self.lhs) else FLOAT_PREDICATES
        expect(self.props.predicate in known, f"the predicate is one of {', '.join(known)}")
        _check_mask(self.result, self.lhs)


def _is_memory(x: SSAValue) -> bool:
    return isinstance(x.type, MemRefType)


def _is_word(x: SSAValue) -> bool:
    return is_integer(x) and bits_of(x) == 64


def _total_bits(x: SSAValue) -> int:
    return 0 if _is_memory(x) else bits_of(x) * max(lanes_of(x), 1)


_Test: TypeAlias = Callable[[SSAValue, SSAValue], bool]


def _between(source: Callable[[SSAValue], bool], result: Callable[[SSAValue], bool]) -> _Test:
    return lambda a, b: source(a) and result(b) and lanes_of(a) == lanes_of(b)


def _widening(kind: Callable[[SSAValue], bool]) -> _Test:
    return lambda a, b: _between(kind, kind)(a, b) and bits_of(a) < bits_of(b)


_CONVERSIONS: dict[str, _Test] = {
    **dict.fromkeys(("sext", "zext"), _widening(is_integer)),
    "trunc": lambda a, b: _widening(is_integer)(b, a),
    "fpext": _widening(is_float),
    "fptrunc": lambda a, b: _widening(is_float)(b, a),
    **dict.fromkeys(("sitofp", "uitofp"), _between(is_integer, is_float)),
    **dict.fromkeys(
        ("fptosi", "fptoui", "fptosi.sat", "fptoui.sat"), _between(is_float, is_integer)
    ),
    "bitcast": lambda a, b: _total_bits(a) == _total_bits(b),
    "index": lambda a, b: _between(_is_word, _is_word)(a, b) or (_is_memory(a) and _is_memory(b)),
    "ptrtoint": _between(_is_memory, _is_word),
    "inttoptr": _between(_is_word, _is_memory),
}
"""Whether each kind of conversion goes from the first type to the second."""


def check_conversion(kind: str, source: SSAValue, result: SSAValue) -> None:
    expect(kind in _CONVERSIONS, f"the kind is one of {', '.join(_CONVERSIONS)}")
    fits = _CONVERSIONS[kind](source, result)
    expect(fits, f"there is no {kind} from {source.type} to {result.type}")


@irdl_op_definition
class Convert(Op):
    """An LLVM conversion that `arith` lacks: of vectors, with saturation, or of pointers.

    The kind `index` changes no bits. It goes between `index` and `i64`, or between two memrefs.
    """

    name = "native.convert"
    value = operand_def()
    kind = value_def(str)
    result = result_def()
    traits = traits_def(Pure())

    def check(self) -> None:
        check_conversion(self.props.kind, self.value, self.result)


@irdl_op_definition
class Step(Op):
    """The vector 0, 1, 2..."""

    name = "native.step"
    result = result_def(VectorType)
    traits = traits_def(Pure())

    def check(self) -> None:
        expect(is_integer(self.result) and bits_of(self.result) > 1, "expected integers")


@irdl_op_definition
class Gather(Op):
    """Lanes that are off give 0."""

    name = "native.gather"
    base = operand_def(MemRefType)
    offsets = operand_def(VectorType)
    mask = operand_def(VectorType)
    result = result_def(VectorType)

    def check(self) -> None:
        _check_offsets(self.base, self.offsets, self.mask, self.result)


@irdl_op_definition
class Scatter(Op):
    name = "native.scatter"
    base = operand_def(MemRefType)
    offsets = operand_def(VectorType)
    mask = operand_def(VectorType)
    value = operand_def(VectorType)

    def check(self) -> None:
        _check_offsets(self.base, self.offsets, self.mask, self.value)


@irdl_op_definition
class StreamStore(Op):
    """A non-temporal store. The address must be aligned to the vector, or to a cache line."""

    name = "native.stream_store"
    value = operand_def(VectorType)
    base = operand_def(MemRefType)
    offset = operand_def(IndexType)

    def check(self) -> None:
        _check_elements(self.value, self.base)
        expect(lanes_of(self.value).bit_count() == 1, "the lanes must be a power of two")


@irdl_op_definition
class Fence(Op):
    """Makes non-temporal stores visible to other threads."""

    name = "native.fence"


@irdl_op_definition
class Prefetch(Op):
    """The offset need not be in range. `level` is the cache, by default the second."""

    name = "native.prefetch"
    base = operand_def(MemRefType)
    offset = operand_def(IndexType)
    level = opt_value_def(Literal[1, 2])


@irdl_op_definition
class Offset(Op):
    """The memref that starts `offset` elements into another."""

    name = "native.offset"
    T: ClassVar = VarConstraint("T", MemRefType.constr())
    base = operand_def(T)
    offset = operand_def(IndexType)
    result = result_def(T)
    traits = traits_def(Pure())


@irdl_op_definition
class Scale(Op):
    """`value * 2**exponent` in one instruction, for f32 on AVX-512."""

    name = "native.scale"
    T: ClassVar = VarConstraint("T", AnyAttr())
    value = operand_def(T)
    exponent = operand_def(T)
    result = result_def(T)
    traits = traits_def(Pure())

    def check(self) -> None:
        expect(is_float(self.value) and bits_of(self.value) == 32, "expected f32")


DOT_TYPES = {
    "u8_i8": (builtin.i8, builtin.i32),
    "i8_i8": (builtin.i8, builtin.i32),
    "i16_i16": (builtin.i16, builtin.i32),
    "bf16": (builtin.bf16, builtin.f32),
    "pairs": (builtin.i8, builtin.i16),
}
"""The elements of the operands and of the sums, for each kind of `Dot`. `pairs` is u8 by i8."""


@irdl_op_definition
class Dot(Op):
    """Adds to each lane of `total` the products of the narrower lanes that lie in its place."""

    name = "native.dot"
    T: ClassVar = VarConstraint("T", base(VectorType))
    U: ClassVar = VarConstraint("U", base(VectorType))
    lhs = operand_def(U)
    rhs = operand_def(U)
    total = operand_def(T)
    kind = value_def(Literal["u8_i8", "i8_i8", "i16_i16", "bf16", "pairs"])
    result = result_def(T)
    traits = traits_def(Pure())

    def check(self) -> None:
        narrow, wide = wanted = DOT_TYPES[self.props.kind]
        is_typed = (element_of(self.lhs), element_of(self.total)) == wanted
        expect(is_typed, f"expected operands of {narrow} and sums of {wide}")
        expect(_total_bits(self.lhs) == _total_bits(self.total), "expected vectors of one size")


@irdl_op_definition
class Call(Op):
    """Calls a kernel or the runtime. Unlike in `func.call`, any memref passes as a bare pointer."""

    name = "native.call"
    args = var_operand_def()
    callee = value_def(str)
    result = opt_result_def()


@irdl_op_definition
class Parallel(Op):
    """Threads run the region on (start, stop, thread), on `grain` or more of `count` at once."""

    name = "native.parallel"
    frame = operand_def(FRAME)
    count = operand_def(IndexType)
    grain = operand_def(IndexType)
    body = region_def("single_block", entry_args=RangeOf(EqAttrConstraint(INDEX)).of_length(3))
    traits = traits_def(NoTerminator())


@irdl_op_definition
class Checked(Op):
    """The sum or the product of two sizes. On overflow it ends the run."""

    name = "native.checked"
    frame = operand_def(FRAME)
    lhs = operand_def(IndexType)
    rhs = operand_def(IndexType)
    kind = value_def(Literal["add", "mul"])
    result = result_def(IndexType)


@irdl_op_definition
class FailUnless(Op):
    """Takes a condition and two values. Ends the run with `error` and `message` unless it holds.

    With the frame alone, it ends the run if something that it called has failed.
    """

    name = "native.fail_unless"
    frame = operand_def(FRAME)
    args = var_operand_def()
    error = opt_value_def(Literal["shape", "execution"])
    message = opt_value_def(str)

    def check(self) -> None:
        if self.args:
            is_typed = list(self.args.types) == [BOOL, INDEX, INDEX]
            expect(is_typed, "expected an i1 and two indices after the frame")
            expect(len(self.properties) == 2, "expected the attributes error and message")
            check_template(self.props.message)


def dialect() -> Dialect:
    values = [Select, Compare, Convert, Step, Scale, Dot]
    memory = [Gather, Scatter, StreamStore, Fence, Prefetch, Offset]
    return Dialect("native", [*values, *memory, Call, Parallel, Checked, FailUnless], [])
