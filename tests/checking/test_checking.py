"""The accuracy checker: summaries, instructions, and the faults that it must find and not find."""

import ctypes
import io
import shlex
from dataclasses import dataclass
from pathlib import Path

import anyshape
import ml_dtypes
import numpy as np
import pytest
from anyshape.checking import Scope, summarize
from anyshape.cli.main import main
from anyshape.dialects import cinn, host, scalar
from anyshape.dialects.base import label_of
from anyshape.driver import pass_names
from anyshape.transforms.host.memory import PlanMemoryPass
from harness import assert_close, normal
from simulated_gpu import simulation
from xdsl.passes import ModulePass

ENCODER = Path(__file__).parents[1] / "corpus" / "paddle" / "transformer_encoder"
SIGNED = np.random.default_rng(0).uniform(-100, 100, (16, 16)).astype(np.float32)


def program(rule, *shapes, dtype="float32"):
    b = anyshape.NetBuilder()
    return b.build(rule(b, *(b.input(name, x, dtype) for name, x in zip("xyz", shapes))))


def checked(program, **options):
    return anyshape.compile(program, check=(log := io.StringIO()), **options), log


@pytest.fixture(scope="module")
def roots():
    return anyshape.compile(program(lambda b, x: b.sqrt(x), ["n", 16]), check=True)


@pytest.mark.parametrize(
    ("values", "dtype", "verdict"),
    [
        ([1, np.inf, np.nan], "float32", "NaN"),
        ([1, np.nan], ml_dtypes.bfloat16, "NaN"),
        ([0, -np.inf], "float16", "Inf"),
        ([0, -0.0], "float64", "Zero"),
        ([1, 1], "int8", "One"),
        ([True], "bool", "One"),
        ([0, 1], "float32", "OK"),
        ([], "float32", "OK"),
    ],
)
def test_verdicts(values, dtype, verdict):
    assert summarize("x", np.array(values, dtype)).verdict == verdict


def test_a_summary_shows_both_ends_of_a_tensor_in_a_scope():
    scope = Scope({"x": np.arange(12, dtype=np.float32).reshape(4, 3).T / 10})
    assert str(scope.summary("x", 2)) == "OK   x: f32[3, 4] = [0.0, 0.3, ..., 0.8, 1.1]"
    assert len(scope.summary("x").first) == len(scope.summary("x").last) == 5
    assert len(scope.summary("x", -1).first) == 12
    with pytest.raises(anyshape.InputError, match='no tensor "y"'):
        scope.summary("y")


def test_a_tensor_of_another_library_is_read_through_dlpack():
    class Foreign:
        def __dlpack__(self, **options):
            return SIGNED.__dlpack__(**options)

    assert summarize("x", Foreign()) == summarize("x", SIGNED)


def test_an_instruction_reports_the_tensors_of_a_scope(roots, capsys):
    scope, (instruction,) = roots.scope(SIGNED), roots.instructions
    instruction.run(scope)
    found = scope.summary("out_0")
    assert (found.dtype, found.shape, found.verdict) == (np.float32, (16, 16), "NaN")
    lines = ["kernel 0: out_0 = fn_sqrt(x)", f"  {scope.summary('x')}", f"  {found}"]
    assert capsys.readouterr().err.splitlines() == lines


def test_an_instruction_reports_raw_buffers_to_a_file(roots, tmp_path):
    (instruction,), result = roots.instructions, (ctypes.c_float * 256)()
    buffers, log = {"x": SIGNED.tobytes(), "out_0": result}, tmp_path / "tensor log.txt"
    instruction.run_on_buffers(buffers, {"n": 16}, log)
    with np.errstate(invalid="ignore"):
        assert_close(np.array(result).reshape(16, 16), np.sqrt(SIGNED))
    assert "\n  NaN  out_0: f32[16, 16] = [" in log.read_text()
    for change, sizes, message in [
        ({}, {"n": 17}, "1,088 bytes, but it has 1,024"),
        ({}, {}, "needs the size n"),
        ({"out_0": bytes(1024)}, {"n": 16}, "read-only"),
        ({"x": [1.0]}, {"n": 16}, "not a dense buffer"),
    ]:
        with pytest.raises(anyshape.InputError, match=message):
            instruction.run_on_buffers(buffers | change, sizes)


def test_instructions_run_in_turn_give_the_outputs():
    weight = normal(6, 5)
    rule = lambda b, x: b.softmax(b.reshape(b.exp(x), [-1, 6]) @ b.constant(weight, name="w"))  # noqa: E731
    executable, log = checked(source := program(rule, ["n", 12]))
    assert len(executable.instructions) > 1
    for x in normal(1, 12), normal(9, 12):
        scope = executable.scope(x=x)
        for instruction in executable.instructions:
            instruction.run(scope, log=False)
        assert_close(scope["out_0"], anyshape.interpret(source, x)[0])
    assert not log.getvalue()


def test_the_op_that_makes_a_nan_is_named_and_the_run_goes_on(capsys):
    b = anyshape.NetBuilder()
    x = b.input("x", ["n", 16])
    with b.at("the root"):
        root = b.sqrt(x + 1)
    with b.at("a later op"):
        executable = anyshape.compile(b.build(b.exp(root) @ normal(16, 4)), check=True)
    assert np.isnan(executable(SIGNED)[0]).all()
    (finding,) = executable.findings
    assert (finding.kind, finding.source) == ("makes NaN", "the root")
    assert f"sqrt({SIGNED[0, 1] + 1!s}) is NaN at [0, 1]" in capsys.readouterr().err
    executable(np.abs(SIGNED))
    assert not executable.findings


def loop(b, x):
    step = lambda y: [b.max(y) < 100, b.concat([y * 3, b.abs(y) + 1])]  # noqa: E731
    return b.nonzero(b.while_loop(b.constant(True), [x], step)[0] > 5)


THIRDS = np.arange(1, 3000, dtype=np.float32) / 3
HARD = {
    "a sum that cancels": (lambda b, x: b.sum(x), [*THIRDS * 1e4, *-THIRDS * 1e4]),
    "a floor beside whole numbers": (lambda b, x: b.floor(x * 3 - b.round(x * 3)), THIRDS),
    "a norm far from zero": (lambda b, x: b.layer_norm(x), THIRDS + 1e6),
    "a masked softmax": (lambda b, x: b.softmax(x), [-np.inf, 3, -1e30, 2]),
    "a NaN that is only passed on": (lambda b, x: b.exp(x), [np.nan, 1]),
    "sizes from data and loops": (loop, [1, -2, 3]),
    "no elements": (lambda b, x: [b.exp(x), b.sum(x)], []),
}


@pytest.mark.parametrize("name", HARD)
def test_right_code_raises_no_alarm(name):
    rule, values = HARD[name]
    executable, log = checked(source := program(rule, ["n"]))
    x = np.array(values, np.float32)
    for found, plain in zip(executable(x), anyshape.compile(source)(x), strict=True):
        assert_close(found, plain, rtol=0, atol=0)
    assert not executable.findings
    assert log.getvalue().endswith("agree with the reference\n")


@pytest.mark.filterwarnings("ignore:the accuracy check failed")
def test_halves_that_a_kernel_keeps_in_f32_raise_no_alarm():
    """The reference rounds after each op, so its products drift and its scores overflow."""
    rule = lambda b, x: [b.prod(x * 0.3 + 1, [1]), b.softmax(b.matmul(x, x, False, True)) @ x]  # noqa: E731
    executable, _ = checked(program(rule, ["n", "m"], dtype="f16"))
    for x in normal(9, 150), normal(9, 20) * 100:
        executable(x.astype(np.float16))
        assert not [found for found in executable.findings if found.kind == "diverges"]


def corrupt(monkeypatch, kind, change):
    """Makes the kernels, and not the reference, compute `kind` wrongly."""
    right = kind.compute

    def compute(index, *operands, **attrs):
        return change(right(index, *operands, **attrs))

    monkeypatch.setattr(kind, "compute", staticmethod(compute))


@pytest.mark.filterwarnings("ignore:the accuracy check failed")
@pytest.mark.parametrize(("dtype", "factor"), [("f32", 1.0001), ("f64", 1 + 1e-12), ("f16", 1.02)])
def test_a_small_error_is_traced_to_its_op_in_a_fused_kernel(monkeypatch, dtype, factor):
    b = anyshape.NetBuilder()
    x = b.input("x", ["n"], dtype)
    for label, rule in [("first", b.tanh), ("second", b.exp), ("third", lambda y: y * y)]:
        with b.at(label):
            x = rule(x)
    corrupt(monkeypatch, cinn.ELEMENTWISE["exp"], lambda y: y * factor)
    executable, _ = checked(b.build(x))
    executable(normal(50, dtype=x.dtype))
    (finding,) = executable.findings
    assert (finding.kind, finding.source) == ("diverges", "second")
    assert finding.instruction.sources == ("first", "second", "third")


def test_an_error_is_not_hidden_by_large_neighbours(monkeypatch):
    corrupt(monkeypatch, cinn.ELEMENTWISE["add"], lambda y: y + 1e-3)
    executable, _ = checked(program(lambda b, x, y: x + y, ["n"], ["n"]))
    with pytest.warns(UserWarning, match=r"4 of 10 elements are wrong; the first, at \[6\]"):
        executable(normal(10), np.array([-1e9] * 6 + [0] * 4, np.float32))


def test_kernels_for_a_gpu_are_checked_too(monkeypatch):
    corrupt(monkeypatch, cinn.ELEMENTWISE["tanh"], lambda y: y * 1.01)
    with simulation(), pytest.warns(UserWarning, match=r"pd_op.tanh: kernel 1, fn_tanh, diverges"):
        executable, _ = checked(program(lambda b, x: b.tanh(x @ x), ["n", "n"]), target="cuda")
        executable(normal(5, 5))
    assert len(executable.findings) == 1


def test_a_fault_between_kernels_is_found(monkeypatch):
    plan = PlanMemoryPass.apply

    def share_wrongly(self, context, module):
        """Lets the second of several kernels write over the result of the first."""
        plan(self, context, module)
        calls = [x for x in module.walk() if isinstance(x, host.Call)]
        if len(calls) > 1:
            calls[1].operands[1] = calls[2].operands[1] = calls[0].operands[-1]

    monkeypatch.setattr(PlanMemoryPass, "apply", share_wrongly)
    source = program(lambda b, x, y: b.exp(x) - b.tanh(y), ["n", "n"], ["n", "n"])
    executable, _ = checked(source, passes=[])
    with pytest.warns(UserWarning, match="differs from its own kernels, run one by one"):
        executable(normal(4, 4), normal(4, 4, seed=1))
    with pytest.raises(anyshape.UnsupportedError, match="no single kernel"):
        executable.findings[0].save("unused.mlir")


@dataclass(frozen=True)
class SwapOperands(ModulePass):
    name = "swap-operands"

    def apply(self, ctx, op):
        for x in op.walk():
            if isinstance(x, cinn.Elementwise):
                x.operands = list(x.operands)[::-1]


def test_a_pass_that_changes_results_is_named(monkeypatch):
    monkeypatch.setattr(
        pass_names, "plugin_passes", lambda: {"swap-operands": lambda: SwapOperands}
    )
    source = program(lambda b, x: b.exp(x) - x, ["n"])
    executable, _ = checked(source, passes=["cse", "swap-operands", "cinn-op-fusion"])
    with pytest.warns(UserWarning, match="the pass swap-operands changes the results"):
        executable(normal(5))


def test_a_corrupted_kernel_in_the_encoder_is_named_and_reproduced(monkeypatch, capsys, tmp_path):
    gelu = next(x for x in anyshape.load(ENCODER).module.walk() if x.name == "pd_op.gelu")
    run = ["run", str(ENCODER), "--inputs", str(ENCODER / "io_0.npz")]
    with monkeypatch.context() as patch:
        corrupt(patch, cinn.ELEMENTWISE["erf"], lambda y: y + scalar.number(0.002, y.dtype))
        options = ["--reproducer", str(tmp_path / "a fault"), "--check-log", str(tmp_path / "log")]
        assert main([*run, *options]) == 1
        error, *_, hint = capsys.readouterr().err.splitlines()
        assert error.startswith(f"error: {label_of(gelu)}: kernel ")
        assert "diverges: " in error and "fn_contract" in error
        before, _, after = (tmp_path / "log").read_text().partition("\nFAULT ")
        assert before.count("\nkernel ") > 5 and after.count("\nkernel ") > 5

        again = shlex.split(hint.partition("again: anyshape ")[2])
        assert main(again) == 1
        report = capsys.readouterr().err
        assert f"error: {label_of(gelu)}: kernel 0" in report and "kernel 1" not in report
    assert main(again) == 0
    assert capsys.readouterr().err.endswith("agree with the reference\n")


def test_a_reproducer_carries_sizes_that_its_inputs_do_not(tmp_path):
    rule = lambda b, x: b.log(b.fill_constant([x.shape[0] // 2], -1.0))  # noqa: E731
    executable, _ = checked(program(rule, ["n"]), passes=[])
    with pytest.warns(UserWarning, match=r"log\(-1.0\) is NaN"):
        executable(normal(7))
    code, inputs = executable.findings[0].save(tmp_path / "nan.mlir")
    (found,) = anyshape.compile(anyshape.load(code))(**np.load(inputs))
    assert found.shape == (3,) and np.isnan(found).all()
