"""Custom ops, plug-ins, and the examples of both."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import anyshape
import numpy as np
import pytest
from anyshape import te
from anyshape.dialects import cinn, pd
from anyshape.driver import pipeline
from anyshape.driver.ir.files import parse_program
from harness import assert_close, check, normal

EXAMPLES = Path(__file__).parents[2] / "examples"


def kernels(program):
    """The names of the primitives in each kernel."""
    passes = [*pipeline.to_primitives(), *pipeline.cpu_optimisations()]
    module = pipeline.run_passes(passes, program.module.clone())
    return [{x.name for x in op.walk()} for op in module.walk() if isinstance(op, cinn.Group)]


def test_the_matmul_example(capsys):
    runpy.run_path(str(EXAMPLES / "te_matmul.py"), run_name="__main__")
    text = capsys.readouterr().out
    assert all(f"{kind} for" in text for kind in ("parallel", "unroll", "vectorize"))
    errors = list(map(float, re.findall(r"off by (\S+)", text)))
    assert len(errors) == 3 and max(errors) < 1e-4


def test_the_custom_op_example_is_one_kernel(capsys):
    example = runpy.run_path(str(EXAMPLES / "custom_op.py"), run_name="__main__")
    assert "[0.067 0.133 0.267 0.533]" in capsys.readouterr().out
    program = example["attention_weights"]()
    assert len(kernels(program)) == 1

    def expected(scores, slopes):
        q, k = np.indices(scores.shape[1:])
        e = np.tril(np.exp(scores / 8 - slopes[:, None, None] * abs(q - k)))
        return [np.float32(e / e.sum(-1, keepdims=True))]

    inputs = [(normal(h, n, n), abs(normal(h))) for h, n in [(1, 1), (2, 0), (3, 37)]]
    check(program, [(xs, expected(*xs)) for xs in inputs])


def linear(X, W):
    k = te.reduce_axis(X.shape[1])
    return te.compute((X.shape[0], W.shape[0]), lambda i, j: te.sum(X[i, k] * W[j, k], k))


def test_a_python_function_becomes_a_matrix_product_with_its_epilogue():
    b, w = anyshape.NetBuilder(), normal(40, 24)
    x = b.input("x", ["batch", "seq", 24])
    program = b.build(b.tanh(b.call(linear, b.reshape(x, [-1, 24]), w)))
    (kernel,) = kernels(program)
    assert {"cinn_op.contract", "cinn_op.tanh"} <= kernel
    inputs = [normal(0, 2, 24), normal(3, 7, 24)]
    check(program, [([x], [np.tanh(x.reshape(-1, 24) @ w.T)]) for x in inputs], atol=1e-5)


def scheduled_sums():
    A, B = te.placeholder(("m", "n"), name="A"), te.placeholder("n", name="B")
    k = te.reduce_axis("n")
    S = te.compute("m", lambda i: te.sum(A[i, k] * B[k], k), name="S")
    R = te.compute("n", lambda j: B[B.shape[0] - 1 - j], name="R")
    s = te.Schedule()
    s[S].parallel(S.axes[0]).vectorize(s[S].split(k, 8)[1])
    return te.lower("sums", [A, B, S, R], s)


def test_a_scheduled_op_ties_sizes_and_survives_as_text_and_as_a_file(tmp_path):
    b = anyshape.NetBuilder()
    x, y = b.input("x", ["n", "m"]), b.input("y", [None])
    sums, backwards = b.call(scheduled_sums(), x * 2, y)
    program = b.build(sums + 1, backwards)
    assert program.inputs[1].shape == x.shape[1:]
    parsed = parse_program(str(program))
    assert str(parsed) == str(program)
    assert any("te.kernel" in x and "cinn_op.multiply" not in x for x in kernels(parsed))
    x, y = normal(5, 19), normal(19)
    check(parsed, [([x, y], [2 * x @ y + 1, y[::-1]])], atol=1e-5)
    anyshape.compile(program).save(tmp_path / "sums.anyshape")
    run = anyshape.load_executable(tmp_path / "sums.anyshape")
    assert_close(run(x, y)[0], 2 * x @ y + 1, atol=1e-5)
    with pytest.raises(anyshape.ShapeError, match=r"sums, tensor S: .* must fit B: f32\[n\]"):
        run(x, y[1:])


def test_a_custom_op_on_weights_is_folded():
    b, w = anyshape.NetBuilder(), normal(6, 10)
    sums, _ = b.call(scheduled_sums(), w, w[0])
    program = b.build(b.input("x", ["n", 6]) + sums)
    assert len(kernels(program)) == 1
    check(program, [([normal(2, 6)], [normal(2, 6) + w @ w[0]])], atol=1e-5)


def test_arguments_must_fit_a_custom_op():
    b = anyshape.NetBuilder()
    x = b.input("x", [3, 4])
    for arguments, message in [
        ([x], "sums: expected 2 arguments, found 1"),
        ([x, x], r"f32\[3, 4\] must fit B: f32\[n\]"),
        ([x, normal(5)], r"f32\[5\] must fit B: f32\[n\]"),
    ]:
        with pytest.raises(anyshape.Error, match=message):
            b.call(scheduled_sums(), *arguments)


def test_an_op_from_outside_may_be_a_decomposition():
    class Softsign(pd.Composite):
        name = "mine.softsign"

        @staticmethod
        def decompose(graph, x, *, knee=1.0):
            return x / (abs(x) + knee)

    b = anyshape.NetBuilder()
    program = b.build(b.op(Softsign, b.input("x", ["n"]), knee=2.0))
    check(program, [([normal(9)], [normal(9) / (abs(normal(9)) + 2)])])


def test_a_changed_primitive_from_outside_is_not_taken_from_the_cache():
    def scaled(factor):
        class Scale(cinn.Elementwise):
            name = "mine.scale"
            infer = staticmethod(lambda x: x)
            compute = staticmethod(lambda index, x: x[index] * factor)

        b = anyshape.NetBuilder()
        return b.build(b.op(Scale, b.input("x", ["n"])))

    for factor in (2, 3):
        assert_close(anyshape.compile(scaled(factor))(normal(5))[0], normal(5) * factor)
    with pytest.raises(anyshape.UnsupportedError, match="scale has no `reference`"):
        anyshape.interpret(scaled(2), normal(5))


@pytest.fixture
def plugin(tmp_path):
    """Runs a command where the example plug-in is as good as installed."""
    shutil.copytree(EXAMPLES / "plugin", root := tmp_path / "plugin")
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    ((group, entries),) = project["entry-points"].items()
    (info := root / "anyshape_series-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))

    def run(*command):
        env = os.environ | {"PYTHONPATH": str(root)}
        done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_plugin_passes_its_own_lit_test(plugin):
    assert "Passed: 4" in plugin(Path(sysconfig.get_path("scripts")) / "lit", "-v", "tests")


USE_PLUGIN = """
import anyshape, numpy as np, pathlib
from anyshape_series import Difference

b = anyshape.NetBuilder()
steps = b.op(Difference, b.cumsum(b.input("x", ["n"], "int64"), 0), axis=0)
pathlib.Path("steps.mlir").write_text(str(b.build(steps * 2)))
program, x = anyshape.load("steps.mlir"), np.array([3, 1, 4, 1, 5])
print(program.outputs[0].shape, *anyshape.interpret(program, x))
for passes in (None, ["series-cancel", "cpu-optimise"]):
    run = anyshape.compile(program, passes=passes)
    print(*run(x), *run(x[:1]))
try:
    run(x[:0])
except anyshape.ShapeError as error:
    print(error)
"""


def test_the_plugins_op_and_pass_compile(plugin):
    lines = plugin(sys.executable, "-c", USE_PLUGIN).splitlines()
    assert lines[:3] == ["(n - 1,) [ 2  8  2 10]", *["[ 2  8  2 10] []"] * 2]
    assert "a series must not be empty" in lines[3]


USE_THE_REST = """
import anyshape, numpy as np

b = anyshape.NetBuilder()
x = b.input("x", ["n", 3])
program = b.build(b.exp(b.log_softmax(b.flip(x / 4.0, axis=[0]), axis=0)))
passes = ['apply-pdl{pdl_file="softmax.pdl"}', "series-raise", "to-primitives", "cpu-optimise"]
passes += ["cinn-lower-groups", "series-reciprocals"]
print(*(name in str(anyshape.run_passes(program, passes[:2])) for name in ("reverse", ".softmax")))
run = anyshape.compile(program, passes=passes)
for n in (1, 70):
    x = np.random.default_rng(n).standard_normal((n, 3), np.float32)
    powers = np.exp(x[::-1] / 4)
    print(np.allclose(run(x)[0], powers / powers.sum(0), atol=1e-6))
"""


def test_the_plugins_patterns_and_kernel_pass_compile(plugin):
    assert plugin(sys.executable, "-c", USE_THE_REST).split() == ["True"] * 4
