"""Other authors' passes and ops, from Python."""

from dataclasses import dataclass

import anyshape
import numpy as np
import pytest
import sympy
from anyshape.dialects import cinn, pd, scalar
from anyshape.dialects.constraints import value_def
from anyshape.dialects.interfaces import CompositeInterface, PrimitiveInterface
from anyshape.dialects.literals import to_attribute, value_of
from anyshape.dialects.sym import TensorType
from anyshape.driver import plugins
from anyshape.driver.targets import CpuTarget
from anyshape.lowering.cpu.tuning import Tuning
from anyshape.runtime.dtypes import DType
from anyshape.shape_infer import Dim, DimExpr
from anyshape.shape_infer.constraints import Requirement
from anyshape.shape_infer.parser import parse_dim
from anyshape.transforms.rewriting import graph_before, replace
from anyshape.transforms.shapes import facts_at
from harness import assert_close, check, normal
from xdsl.dialects.builtin import FloatAttr, f64
from xdsl.interfaces import HasCanonicalizationPatternsInterface, HasFolderInterface
from xdsl.ir import Dialect
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    var_result_def,
)
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern


@dataclass(frozen=True)
class ForEach(ModulePass):
    name = "mine-for-each"
    kind: type
    action: object

    def apply(self, ctx, op):
        for x in [x for x in op.walk() if isinstance(x, self.kind)]:
            self.action(x)


def transposed():
    b = anyshape.NetBuilder()
    return b.build(b.exp(b.transpose(b.input("x", ["n", "m"]), perm=[1, 0])))


@pytest.mark.parametrize(
    ("kind", "after"), [(cinn.Transpose, []), (pd.Transpose, ["to-primitives"])]
)
def test_a_pass_that_drops_a_transpose_is_named(kind, after):
    drop = ForEach(kind, lambda op: replace(op, op.operands))
    with pytest.raises(anyshape.Error, match="after the pass mine-for-each"):
        anyshape.compile(transposed(), passes=[drop, *after])


def test_a_pass_sees_the_stage_that_it_stands_at():
    seen = []
    look = ForEach(pd.Exp | cinn.Exp, lambda op: seen.append(op.name))
    run = anyshape.compile(transposed(), passes=[look, "to-primitives", look, "cpu-optimise"])
    anyshape.compile(transposed(), passes=[look])
    assert seen == ["pd_op.exp", "cinn_op.exp", "cinn_op.exp"]
    assert_close(*run(normal(2, 3)), np.exp(normal(2, 3).T))


def test_run_passes_leaves_its_program_alone_and_keeps_the_weights():
    b = anyshape.NetBuilder()
    program = b.build(b.input("x", ["n", 8]) @ normal(8, 4))
    text, lowered = str(program), anyshape.run_passes(program, "cpu-pipeline")
    assert str(program) == text and "scf.for" in str(lowered)
    again = anyshape.parse(str(lowered), program.weights)
    assert_close(*anyshape.compile(again)(normal(3, 8)), normal(3, 8) @ normal(8, 4), atol=1e-5)
    with pytest.raises(anyshape.InputError, match="instance of a ModulePass"):
        anyshape.run_passes(program, [ForEach])


def test_emit():
    assert "define void @anyshape_main" in anyshape.emit(transposed(), "llvm")
    assert ".4s" in anyshape.emit(transposed(), "asm", cpu="neon")
    assert ".entry" in anyshape.emit(transposed(), "ptx")
    with pytest.raises(anyshape.UnsupportedError, match="no form 'ptx'"):
        anyshape.emit(transposed(), "ptx", "cpu")


def test_the_cache_tells_tunings_apart():
    plain, streaming = (
        CpuTarget(tuning=Tuning(streamed_bytes=n, streamed_row=1)) for n in (None, 64)
    )
    b = anyshape.NetBuilder()
    program = b.build(-b.input("x", ["n"]))
    codes = [anyshape.compile(program, x)._image.code for x in (plain, streaming, plain)]
    assert codes[0] == codes[2] != codes[1]


BOUNDED = """!t = !sym.tensor<[n], f32>
func.func @main(%x: !t) -> !t {
  %0 = pd_op.sin %x : !t
  cinn_op.require {lhs = 512, relation = ">=", rhs = <n>}
  %1 = pd_op.constant {values = [2.0]} : !sym.tensor<[], f32>
  %2 = pd_op.multiply %0, %1 : !t
  func.return %2 : !t
}"""


@pytest.mark.parametrize("passes", [[], ["to-primitives"]])
def test_facts_are_those_before_the_op(passes):
    ops = list(anyshape.run_passes(anyshape.parse(BOUNDED), passes).module.walk())
    before, after = (next(x for x in ops if x.name.endswith(name)) for name in ("sin", "multiply"))
    n, facts = DimExpr.symbol("n"), facts_at(after)
    assert facts.at_least(512, n) and not facts.at_least(511, n)
    assert graph_before(after).env.prover.at_least(512, n)
    assert not facts_at(before).at_least(512, n)
    assert (facts.shape(after.results[0]), facts.contents(after.operands[0])) == ((n,), None)
    assert passes or facts.contents(after.operands[1]) == [2.0]


@pytest.mark.parametrize(
    "text",
    ["2*a*b - 3", "(3*(a % 3)) % 8", "max(24, 2*b) // 6", "broadcast(a, b) + min(a - b, 4) // 3"],
)
def test_sizes_convert_to_sympy(text):
    size = parse_dim(text)
    symbols = sympy.symbols("a b", integer=True, nonnegative=True)
    for values in [(5, 13), (1, 7), (0, 1), (4, 4)]:
        found = size.to_sympy().xreplace(dict(zip(symbols, map(sympy.Integer, values))))
        assert found.doit() == size.evaluate(dict(zip("ab", values)))


@irdl_op_definition
class HalvesOp(IRDLOperation, CompositeInterface):
    name = "mine.halves"
    x = operand_def(TensorType)
    parts = var_result_def(TensorType)

    def decompose(self, graph, x):
        half = x.shape[0] // 2
        return [x.narrow(0, 0, half), x.narrow(0, half, x.shape[0] - half)]


class MergeDrops(RewritePattern):
    def match_and_rewrite(self, op, rewriter):
        if isinstance(inner := op.x.owner, DropOp) and op.count == inner.count:
            properties = {"count": to_attribute(2 * value_of(op.count))}
            rewriter.replace(
                op, DropOp(operands=[inner.x], result_types=op.result_types, properties=properties)
            )


@irdl_op_definition
class DropOp(IRDLOperation, PrimitiveInterface, HasCanonicalizationPatternsInterface):
    """Without its first `count` elements, which is a size."""

    name = "mine.drop"
    x = operand_def(TensorType)
    count = value_def(Dim)
    result = result_def(TensorType)

    def infer(self, x):
        return TensorType.of([x.shape[0] - value_of(self.count)], x.dtype)

    def requirements(self, x):
        yield Requirement(x.shape[0], ">=", value_of(self.count), "there must be enough to drop")

    def compute(self, index, x):
        return x[[index[0] + value_of(self.count)]]

    def reference(self, x):
        return x[value_of(self.count) :]

    @classmethod
    def get_canonicalization_patterns(cls):
        return (MergeDrops(),)


@irdl_op_definition
class ScaleOp(IRDLOperation, PrimitiveInterface, HasFolderInterface):
    name = "mine.scale"
    x = operand_def(TensorType)
    factor = prop_def(FloatAttr)
    result = result_def(TensorType)

    def infer(self, x):
        return x

    def compute(self, index, x):
        if self.factor.value.data < 0:  # A mistake, for the test below.
            return x[index] * scalar.const(1, DType.f64)
        return x[index] * self.factor.value.data

    def fold(self):
        return [FloatAttr(0, f64)] if self.factor.value.data == 0 else None


@pytest.fixture
def dialect():
    anyshape.register_dialect(Dialect("mine", [HalvesOp, DropOp, ScaleOp]))
    yield
    plugins._registered.clear()


def test_irdl_ops_join_a_model(dialect, tmp_path):
    b = anyshape.NetBuilder()
    x, y = b.input("x", ["n"]), b.input("y", ["k"])
    dropped = b.op(DropOp, b.op(DropOp, x + 1, count=y.shape[0]), count=y.shape[0])
    program = anyshape.parse(str(b.build(b.op(HalvesOp, dropped * 2))))
    cases = [(normal(n), normal(k)) for n, k in [(9, 2), (40, 0), (2, 1)]]
    rests = [2 * (x[2 * len(y) :] + 1) for x, y in cases]
    check(program, [(xs, np.split(rest, [len(rest) // 2])) for xs, rest in zip(cases, rests)])
    optimised = anyshape.run_passes(program, "to-primitives,cinn-canonicalize")
    assert sum(isinstance(x, DropOp) for x in optimised.module.walk()) == 1
    anyshape.compile(program).save(tmp_path / "m.anyshape")
    with pytest.raises(anyshape.ShapeError, match="enough to drop"):
        anyshape.load_executable(tmp_path / "m.anyshape")(normal(3), normal(2))


def scaled(factor):
    b = anyshape.NetBuilder()
    return b.build(b.op(ScaleOp, b.input("x", ["n"]), factor=factor))


def test_a_fold_may_give_a_constant():
    assert "cinn_op.fill" in str(
        anyshape.run_passes(scaled(0.0), "to-primitives,cinn-canonicalize")
    )
    assert_close(*anyshape.compile(scaled(0.0))(normal(3)), np.zeros(3, np.float32))


def test_a_primitive_whose_element_is_mistyped_is_an_error():
    assert_close(*anyshape.compile(scaled(2.0))(normal(3)), 2 * normal(3))
    with pytest.raises(anyshape.ModelError, match=r"mine\.scale: .*multiply is \(f32, f32\)"):
        anyshape.compile(scaled(-1.0))


CALLS = """!v = !sym.tensor<[n], f32>
func.func private @joined(%a: !sym.tensor<[k], f32>, %b: !sym.tensor<[k], f32>)
    -> !sym.tensor<[2*k], f32> {
  %0 = cinn_op.concat %a, %b {axis = 0} : !sym.tensor<[2*k], f32>
  %1 = cinn_op.fill {value = <k>} : !sym.tensor<[2*k], f32>
  %2 = pd_op.add %0, %1 : !sym.tensor<[2*k], f32>
  func.return %2 : !sym.tensor<[2*k], f32>
}
func.func @twice(%x: !v, %y: !sym.tensor<[m], f32>) -> !sym.tensor<[?], f32> {
  %0 = func.call @joined(%x, %y) : (!v, !sym.tensor<[m], f32>) -> !sym.tensor<[?], f32>
  %1 = func.call @joined(%0, %0)
    : (!sym.tensor<[?], f32>, !sym.tensor<[?], f32>) -> !sym.tensor<[?], f32>
  func.return %1 : !sym.tensor<[?], f32>
}
func.func @masked(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %0 = arith.constant dense<[0xFF800000, 1.5, -0.0]> : tensor<3xf32>
  %1 = arith.constant dense<2.0> : tensor<1xf32>
  %2 = pd_op.add %x, %0 : tensor<?x3xf32>
  %3 = pd_op.multiply %2, %1 : tensor<?x3xf32>
  func.return %3 : tensor<?x3xf32>
}"""


def test_calls_are_inlined_at_the_callers_sizes():
    def joined(a, b):
        return np.concatenate([a, b]) + np.float32(len(a))

    program = anyshape.parse(CALLS, entry="twice")
    assert str(program.outputs[0].shape) == "(4*n,)"
    inputs = [(normal(n), normal(n, seed=1)) for n in (0, 1, 7)]
    cases = [(xs, [joined(*[joined(*xs)] * 2)]) for xs in inputs]
    check(program, cases)
    check(anyshape.parse(str(program)), cases)
    with pytest.raises(anyshape.ShapeError, match="must have the shape"):
        anyshape.compile(program)(normal(2), normal(3))


def test_entry_picks_a_function(tmp_path):
    (path := tmp_path / "m.mlir").write_text(CALLS)
    x = normal(2, 3)
    expected = (x + np.float32([-np.inf, 1.5, 0])) * 2
    assert_close(*anyshape.compile(anyshape.load(path), entry="masked")(x), expected)
    assert len(anyshape.load(path, entry="joined").inputs) == 2
    with pytest.raises(anyshape.ModelError, match="entry= from twice, masked"):
        anyshape.compile(anyshape.load(path))


def test_constants_become_weights_without_any_pass():
    program = anyshape.parse(
        """func.func @main(%x: !sym.tensor<[3], f32>) -> !sym.tensor<[3], f32> {
          %0 = pd_op.constant {values = [4.0, 3.0, 7.0]} : !sym.tensor<[3], f32>
          %1 = pd_op.add %x, %0 : !sym.tensor<[3], f32>
          func.return %1 : !sym.tensor<[3], f32>
        }"""
    )
    assert anyshape.compile(program, passes=[])(np.ones(3, np.float32))[0].tolist() == [5, 4, 8]
