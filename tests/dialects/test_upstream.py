"""Cases from the tests of Paddle and CINN, on real values, and the IR of each stage of models."""

import itertools
import json
from pathlib import Path

import anyshape
import numpy as np
import pytest
from anyshape import emit
from anyshape.dialects import cinn
from anyshape.dialects.graph.program import print_module
from anyshape.driver.ir.files import parse_program
from anyshape.driver.pass_names import named_passes
from anyshape.driver.pipeline import run_passes
from harness import assert_close, check, normal

CORPUS = Path(__file__).parents[1] / "corpus" / "paddle"
GROUPS = Path(__file__).parents[2] / "filecheck" / "upstream" / "group-lowering.mlir"


def written(part):
    return parse_program(GROUPS.read_text().split("// -----")[part])


def after(program, passes):
    return print_module(run_passes(named_passes(passes), program.module.clone()))


def exp_reshape_subtract():
    b = anyshape.NetBuilder()
    x, y = b.input("x", [-1, 2]), b.input("y", [1, -1, 2])
    return b.build(b.group(lambda: y - b.op(cinn.Reshape, b.exp(x), shape=[-1, 1, 1])))


def broadcast_subtract():
    b = anyshape.NetBuilder()
    x, y = b.input("x", [1, 1, 1]), b.input("y", [1, -1, 128])
    return b.build(b.group(lambda: b.broadcast_to(x, y.shape, axes=[0, 1, 2]) - y))


@pytest.mark.parametrize("make", [exp_reshape_subtract, lambda: written(0)], ids=["built", "text"])
def test_group_of_exp_reshape_subtract(make):
    program = make()
    assert list(map(str, program.outputs[0].shape)) == ["2*S0", "S1", "2"]
    assert emit(program, "llvm").count("define internal void @fn_exp_reshape_subtract(") == 1
    inputs = [(normal(s0, 2), normal(1, s1, 2)) for s0, s1 in [(1, 1), (3, 5), (0, 2), (64, 37)]]
    check(program, [((x, y), [y - np.exp(x).reshape(-1, 1, 1)]) for x, y in inputs])


@pytest.mark.parametrize(
    "make",
    [broadcast_subtract, lambda: written(1), lambda: written(2)],
    ids=["built", "supplied", "inferred"],
)
def test_group_of_broadcast_subtract(make):
    program = make()
    assert list(map(str, program.outputs[0].shape)) == ["1", "S0", "128"]
    inputs = [(normal(1, 1, 1), normal(1, s0, 128)) for s0 in (0, 1, 7, 300)]
    check(program, [((x, y), [x - y]) for x, y in inputs])


def test_a_declared_shape_that_no_size_satisfies_is_refused():
    with pytest.raises(anyshape.ShapeError, match=r"declared f32\[1, \?, 2\].*2\*S0 is never 1"):
        written(3)


def test_any_value_tells_its_shape_and_data():
    b = anyshape.NetBuilder()
    column = b.reshape(b.exp(b.input("x", [-1, 2])), [-1, 1, 1])
    assert (list(map(str, column.shape)), column.data) == (["2*S0", "1", "1"], None)
    sizes = b.shape64(column)
    assert (sizes.shape, sizes.data) == ((3,), list(column.shape))


H = W = 32
SHAPE_OPS = {
    "broadcast scalar": ([1], lambda b, x: b.broadcast_to(x, [H, W], axes=[1])),
    "broadcast fill": ([W], lambda b, x: b.broadcast_to(x, [H, W], axes=[1])),
    "reshape": ([H * W], lambda b, x: b.reshape(x, [H, W])),
    "squeeze": ([H, 1, W, 1], lambda b, x: b.squeeze(x, [1, 3])),
    "expand dims": ([H, W], lambda b, x: b.expand_dims(x, [1, 3])),
    "expand last": ([H, W], lambda b, x: b.expand_dims(x, [1, -1])),
}
SECOND_USES = {
    "alone": lambda b, x: [],
    "reused": lambda b, x: [x],
    "broadcast again": lambda b, x: [b.broadcast_to(x, [H, W, W], axes=[2])],
}
FOLDINGS = [
    *itertools.product(list(SHAPE_OPS)[:-1], ["alone", "reused"]),
    ("broadcast scalar", "broadcast again"),
    ("expand last", "reused"),
]
FUSION = ["cinn-op-fusion", "cinn-fusion-merge"]


@pytest.mark.parametrize(("shape_op", "second_use"), FOLDINGS)
def test_constant_folding_under_fusion(shape_op, second_use):
    b = anyshape.NetBuilder()
    shape, reshaped = SHAPE_OPS[shape_op]
    one = b.fill_constant(shape, 1.0)
    addends = [reshaped(b, one), *SECOND_USES[second_use](b, one)]
    program = b.build([b.input(f"x{n}", x.shape) + x for n, x in enumerate(addends)])
    inputs = [normal(*x.shape, seed=n) for n, x in enumerate(addends)]

    folding = ["cinn-fold-constants", *FUSION]
    plain, folded = (anyshape.compile(program, passes=x)(*inputs) for x in (FUSION, folding))
    for x, first, second in zip(inputs, plain, folded, strict=True):
        assert_close(first, x + 1, rtol=1e-4, atol=1e-8)
        assert_close(second, first, rtol=1e-4, atol=1e-8)
    view = "cinn_op.broadcast" if "broadcast" in shape_op else "cinn_op.reshape"
    assert view in after(program, ["pd-decompose", *FUSION])
    assert view not in after(program, ["pd-decompose", *folding])


def test_only_the_values_to_fetch_are_computed():
    b = anyshape.NetBuilder()
    x = b.input("x", ["n"])
    first, second = b.exp(x), b.tanh(x)
    assert "fn_tanh" not in anyshape.emit(b.build(first), "llvm", passes=FUSION)
    check(b.build(second, first), [([normal(5)], [np.tanh(normal(5)), np.exp(normal(5))])])


# Each stage, by the passes that lead to it from the one before.
STAGES = {
    "framework ops": "",
    "primitives": "to-primitives",
    "groups": "cpu-optimise",
    "kernels": "cinn-lower-groups",
    "scheduled": "host-plan-memory,cpu-schedule",
    "loops": "cpu-lower",
}


def assert_matches_paddle(executable, name, stage):
    case = json.loads((CORPUS / name / "case.json").read_text())
    for file in sorted((CORPUS / name).glob("io_*.npz")):
        with np.load(file) as arrays:
            found = executable(*(arrays[f"in_{n}"] for n in range(len(executable.inputs))))
            assert_close(found[0], arrays["out_0"], case["rtol"], case["atol"], stage)


@pytest.mark.parametrize("name", ["transformer_encoder", "resnet"])
def test_the_text_of_each_stage_compiles_and_matches_paddle(name):
    program = anyshape.load(CORPUS / name)
    for stage, passes in STAGES.items():
        text = after(program, passes)
        parsed = parse_program(text)
        assert str(parsed) == text, stage
        program = anyshape.Program(parsed.module, program.weights)
        assert_matches_paddle(anyshape.compile(program), name, stage)
    assert "scf.for" in text and "kernel.func" not in text


def test_aarch64_code_is_emitted():
    text = emit(anyshape.load(CORPUS / "mlp"), "asm", cpu="neon")
    assert "fmla\tv" in text and ".4s" in text
    assert "%xmm" not in text
