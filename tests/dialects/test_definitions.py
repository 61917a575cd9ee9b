"""Every op is an ordinary IRDL op."""

import anyshape
import numpy as np
import pytest
from anyshape.dialects import cinn, pd
from anyshape.dialects.sym import TensorType
from anyshape.driver.ir.context import own_dialects
from anyshape.runtime.dtypes import DType
from anyshape.shape_infer import DimExpr
from harness import assert_close, check, normal
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import Block
from xdsl.irdl import IRDLOperation
from xdsl.utils.exceptions import VerifyException

N = DimExpr.symbol("n")
MATRIX = TensorType.of([N, 3], DType.f32)


def module(body, result="!t"):
    return f"""!t = !sym.tensor<[n, 3], f32>
        func.func @main(%x: !t) -> {result} {{
          %y = {body}
          func.return %y : {result}
        }}"""


@pytest.mark.parametrize("dialect", own_dialects())
def test_every_op_has_a_definition(dialect):
    for kind in own_dialects()[dialect]().operations:
        assert issubclass(kind, IRDLOperation)
        assert kind.get_irdl_definition().name == kind.name


@pytest.mark.parametrize(
    "body",
    [
        '"pd_op.softmax"(%x) <{axis = 0 : i64}> : (!t) -> !t',
        '"pd_op.softmax"(%x) {axis = 0 : i32} : (!t) -> !t',
        '"pd_op.softmax"(%x) <{axis = #sym.literal<0>}> : (!t) -> !t',
        "pd_op.softmax %x {axis = 0 : index} : !t",
    ],
)
def test_a_builtin_attribute_is_read(body):
    powers = np.exp(x := normal(5, 3))
    check(anyshape.parse(module(body)), [([x], [powers / powers.sum(0)])])


@pytest.mark.parametrize(
    "perm", ["array<i64: 1, 0>", "[1 : i64, 0 : i32]", "dense<[1, 0]> : tensor<2xi64>"]
)
def test_builtin_lists_and_types_are_read(perm):
    result = "!sym.tensor<[3, n], f32>"
    body = f'"cinn_op.transpose"(%x) <{{perm = {perm}}}> : (!t) -> {result}'
    check(anyshape.parse(module(body, result)), [([normal(2, 3)], [normal(2, 3).T])])
    result = "!sym.tensor<[n, 3], u8>"
    program = anyshape.parse(
        module(f'"pd_op.cast"(%x) <{{dtype = ui8}}> : (!t) -> {result}', result)
    )
    assert program.outputs[0].dtype == np.uint8


def test_a_discardable_attribute_survives_printing():
    text = str(
        anyshape.parse(module('pd_op.softmax %x {axis = 0, mine.note = "a", mine.seen} : !t'))
    )
    assert 'pd_op.softmax %x {axis = 0, mine.note = "a", mine.seen}' in text
    assert str(anyshape.parse(text)) == text


def test_an_attribute_that_is_set_in_the_wrong_place_is_not_dropped():
    program = anyshape.parse(module("pd_op.softmax %x : !t"))
    (op,) = (x for x in program.module.walk() if isinstance(x, pd.Softmax))
    op.attributes["axis"] = IntegerAttr(0, i64)
    with pytest.raises(anyshape.ModelError, match="axis must be a property"):
        anyshape.compile(program)
    with pytest.raises(VerifyException, match="axis must be a property"):
        program.module.verify()


def test_constructors_infer_types_and_accessors_have_names():
    x, w = Block(arg_types=[MATRIX, TensorType.of([3], DType.f32)]).args
    transpose = cinn.Transpose(x, perm=[1, 0])
    assert (transpose.x, transpose.perm.get_values()) == (x, (1, 0))
    assert transpose.result.type.shape == (3, N)
    assert cinn.Add(x, cinn.Exp(x)).rhs.type == MATRIX
    assert (pd.Softmax(x).axis, pd.Softmax(x).attrs) == (IntegerAttr(-1, i64), {})
    norm = pd.LayerNorm(x, None, w)
    assert (norm.arguments, norm.results[0].type) == ([x, None, w], MATRIX)
    shape = pd.Constant(values=[-1], shape=[1], dtype=DType.i64)
    assert pd.Reshape(x, shape).result.type.shape == (3 * N,)
    assert pd.Nonzero(x).result.type.shape == (None, 2)
    with pytest.raises(anyshape.ShapeError, match=r"cinn_op\.transpose: perm \[0, 0\]"):
        cinn.Transpose(x, perm=[0, 0])


def test_xdsls_builder_groups_operands():
    x, w = Block(arg_types=[MATRIX, TensorType.of([3], DType.f32)]).args
    op = pd.LayerNorm.build(operands=[x, None, w], result_types=[MATRIX])
    op.verify()
    assert op.arguments == [x, None, w]
    assert pd.LayerNorm.create(operands=[x, w], result_types=[MATRIX]).arguments == [x, w]


def test_a_composite_without_annotations_takes_lists_and_any_attributes():
    class Mix(pd.Composite):
        name = "mine.mix"

        @staticmethod
        def decompose(graph, xs, name=None, **weights):
            return xs[0] * weights["first"] + xs[-1] + (0 if name is None else name)

    b = anyshape.NetBuilder()
    x = b.input("x", ["n"])
    program = b.build(b.op(Mix, [x], first=2.0), b.op(Mix, [x, -x], x, first=3))
    program.module.verify()
    for found in anyshape.compile(program)(normal(4)):
        assert_close(found, 3 * normal(4))
