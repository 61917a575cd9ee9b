"""`anyshape-opt`, passes by name, and plug-ins. What each pass does is tested in filecheck/."""

import io
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import anyshape
import numpy as np
import pytest
from anyshape.cli.opt import main
from anyshape.dialects import all_dialects
from anyshape.driver import plugins
from anyshape.driver.pipeline import own_passes
from anyshape.driver.universe import UNIVERSE
from harness import assert_close, normal

SUITE = Path(__file__).parents[2] / "filecheck"

GOOD = """\
func.func @main(%x: !sym.tensor<[n], f32>) -> !sym.tensor<[?], f32> {
  %0 = pd_op.exp %x : !sym.tensor<[?], f32>
  func.return %0 : !sym.tensor<[?], f32>
}
"""
BAD = GOOD.replace("%x :", "%x {base = 2} :")


@pytest.fixture
def opt(capsys, monkeypatch):
    """Runs the command on `text` as standard input. Gives its status, output and errors."""

    def run(text, *args):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        try:
            status = main(list(map(str, args)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_reads_and_writes_files(opt, tmp_path):
    source, result = tmp_path / "modèle 1.mlir", tmp_path / "out put.mlir"
    source.write_bytes(GOOD.replace("\n", "\r\n").encode("utf-8-sig"))
    assert opt("", source, "-p", "to-primitives", "-o", result) == (0, "", "")
    assert result.read_text() == opt(GOOD, "-", "-p", "to-primitives")[1]
    assert "cinn_op.exp %x : !sym.tensor<[n], f32>" in result.read_text()


def test_a_failure_leaves_the_output_file_alone(opt, tmp_path):
    (result := tmp_path / "out.mlir").write_text("kept")
    assert opt(BAD, "-o", result)[0] == 1
    assert result.read_text() == "kept"


def test_an_error_has_a_line_and_a_caret_in_every_part(opt):
    status, out, err = opt(f"{GOOD}// -----\n{BAD}// -----\n{GOOD}", "--split-input-file")
    assert status == 1
    assert out.count("pd_op.exp") == out.count("// -----") == 2
    assert err.splitlines() == [
        "<stdin>:7:8: error: pd_op.exp: got an unexpected attribute 'base'",
        "  %0 = pd_op.exp %x {base = 2} : !sym.tensor<[?], f32>",
        "       ^",
    ]


def test_load_shows_the_line_too(tmp_path):
    (path := tmp_path / "m.mlir").write_text(GOOD.replace("exp %x", "matmul %x, %y"))
    with pytest.raises(anyshape.ModelError, match=r"m\.mlir:2:25: .*before.*\n.*matmul.*\n {24}\^"):
        anyshape.load(path)


@pytest.mark.parametrize(
    ("comment", "body", "complaints"),
    [
        ("expected-error @+2 {{attribute 'base'}}", BAD, []),
        ("expected-error-re @+2 {{attribute '{{b.se|x}}'}}", BAD, []),
        ("nothing", GOOD, []),
        ("nothing", BAD, ["3:8: error: unexpected error"]),
        ("expected-error @+2 {{base}}", GOOD, ['1:1: error: expected error "base" was not']),
        ("expected-error @+1 {{base}}", BAD, ["unexpected error", "was not produced"]),
        ("expected-error @+2 {{b.se}}", BAD, ["unexpected error", "was not produced"]),
        ("expected-warning @+2 {{base}}", BAD, ["unexpected error", "was not produced"]),
        ("expected-error base", GOOD, ["malformed expectation"]),
        ("expected-error-re {{a{{(}}}}", GOOD, ["malformed expectation"]),
    ],
)
def test_verify_diagnostics(opt, comment, body, complaints):
    status, _, err = opt(f"// {comment}\n{body}", "--verify-diagnostics")
    found = re.findall(r"^<stdin>:.*", err, re.MULTILINE)
    assert status == bool(complaints)
    assert all(text in line for text, line in zip(complaints, found, strict=True))


def test_prints_and_times_each_pass(opt):
    args = "-p", "to-primitives", "-p", "cinn-op-fusion", "--print-between-passes", "--time-passes"
    _, out, err = opt(GOOD, *args)
    assert re.findall("IR after (.*):", out) == ["import-upstream", "pd-bind-io", "pd-decompose"]
    assert out.count("builtin.module") == 4
    timed = re.findall(r"\d s  (.*)", err)
    assert timed == ["import-upstream", "pd-bind-io", "pd-decompose", "cinn-op-fusion", "total"]


def test_lists_passes_and_pipelines_with_their_options(opt):
    listed = opt("", "--list-passes")[1]
    assert all(f"\n  {name}" in listed for name in [*own_passes(), "cse", "dce"])
    assert "cinn-pack-weights{bytes=256 cpu=host}" in listed
    assert "cpu-pipeline{cpu=host}" in listed


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["-p", "cinn-op-fusoin"], 2, "did you mean cinn-op-fusion?"),
        (["-p", "cinn-pack-weights{width=1}"], 2, "cinn-pack-weights: "),
        (["-p", "cpu-lower{width=1}"], 2, "expected cpu-lower{cpu=host}"),
        (["-p", "cpu-pipeline{cpu=z80}"], 2, "there is no CPU 'z80'"),
        (["-p", "cse{"], 2, "pass pipeline"),
        (["-t", "wasm"], 2, "choose from mlir, llvm, asm"),
        (["-p", "cinn-op-fusion"], 1, "@main must go through pd-decompose first"),
        (["missing.mlir"], 1, "missing.mlir: No such file"),
    ],
)
def test_refusals(opt, args, status, message):
    found, out, err = opt(GOOD, *args)
    assert (found, out) == (status, "")
    assert message in err


@pytest.mark.parametrize("name", all_dialects())
def test_each_dialect_survives_the_generic_form_and_locations(opt, name):
    file = "lowered" if name in ("kernel", "host", "native", "device") else name
    text = (SUITE / "dialects" / f"{file}.mlir").read_text()
    assert f"{name}." in text
    status, expected, _ = opt(text)
    assert status == 0
    for flag in ("--print-op-generic", "--print-debuginfo"):
        other = opt(text, flag)[1]
        assert other != expected
        assert opt(other) == (0, expected, "")


def test_every_pass_is_offered_to_xdsl_and_has_a_filecheck_test():
    assert {name: load() for name, load in UNIVERSE.all_passes.items()} == own_passes()
    commands = [re.findall("RUN:.*", x.read_text()) for x in SUITE.rglob("*.mlir")]
    assert own_passes().keys() <= set(re.findall(r"[\w-]+", str(commands)))


def test_xdsl_loads_nothing_heavy_to_learn_our_names():
    code = """
        import sys
        from xdsl.universe import Universe
        assert "pd-decompose" in Universe.get_multiverse().all_passes
        assert not {"sympy", "llvmlite"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-P", "-c", textwrap.dedent(code)], check=True)


PLUGIN = '''
from dataclasses import dataclass
from anyshape.dialects.pd import Composite
from xdsl.ir import Dialect
from xdsl.passes import ModulePass
from xdsl.universe import Universe

class Cube(Composite):
    name = "toy.cube"
    decompose = staticmethod(lambda g, x: x * x * x)

@dataclass(frozen=True)
class Bypass(ModulePass):
    """Skips each op of one kind."""
    name = "toy-bypass"
    kind: str = "toy.cube"

    def apply(self, ctx, op):
        for x in [x for x in op.walk() if x.name == self.kind]:
            x.results[0].replace_all_uses_with(x.operands[0])

UNIVERSE = Universe(
    all_dialects={"toy": lambda: Dialect("toy", [Cube], [])},
    all_passes={"toy-bypass": lambda: Bypass},
)
'''


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(entry):
        (tmp_path / "toy_plugin.py").write_text(PLUGIN)
        (info := tmp_path / "toy_plugin-1.dist-info").mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-plugin\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[xdsl.universe]\ntoy = {entry}\n")
        monkeypatch.syspath_prepend(tmp_path)
        plugins._universes.cache_clear()

    yield install
    plugins._universes.cache_clear()


def test_a_plugin_adds_an_op_and_a_pass(opt, install, tmp_path):
    install("toy_plugin:UNIVERSE")
    (path := tmp_path / "m.mlir").write_text(text := GOOD.replace("pd_op.exp", "toy.cube"))
    assert "toy-bypass{kind=toy.cube}\n      Skips each op" in opt("", "--list-passes")[1]
    assert "toy.cube" not in opt(text, "-p", "toy-bypass,dce")[1]
    program, x = anyshape.load(path), normal(9)
    assert_close(anyshape.compile(program)(x)[0], x**3)
    bypassed = anyshape.compile(program, passes=['toy-bypass{kind="cinn_op.multiply"}'])
    assert_close(bypassed(x)[0], x)


def test_a_broken_plugin_stops_nothing_else(opt, install):
    install("toy_plugin:MISSING")
    with pytest.warns(UserWarning, match="the plug-in toy did not load"):
        assert opt(GOOD, "-p", "cse")[0] == 0


def test_compile_takes_the_names_of_xdsl_passes_and_of_pipelines():
    b = anyshape.NetBuilder()
    x = b.input("x", ["n"])
    program = b.build(b.exp(x) + b.exp(x))
    for passes in (["cse", "dce"], ["cpu-optimise"], "cse,cinn-op-fusion"):
        assert_close(anyshape.compile(program, passes=passes)(normal(5))[0], 2 * np.exp(normal(5)))
