"""`anyshape e2e`: which tests it runs, their inputs, and how it compares their results."""

import re
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
from anyshape.checking import matmuls
from anyshape.checking.expectations import Expectations, sample, small_numbers
from anyshape.cli.main import main
from anyshape.runtime.dtypes import DType


@pytest.fixture
def e2e(capsys, tmp_path):
    """Runs the command, on `text` if it is given. Gives its status, and all that it prints."""

    def run(*args, text=None):
        if text is not None:
            (path := tmp_path / "a suite.mlir").write_text(text, "utf-8-sig", newline="\r\n")
            args = (path, *args)
        try:
            status = main(["e2e", *map(str, args)])
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


def near(dtype, actual, expected):
    found = f"!sym.tensor<[], {dtype}>"
    return f"""
        func.func @near() attributes {{description = "two numbers"}} {{
          %a = cinn_op.fill {{value = {actual}}} : {found}
          %b = cinn_op.fill {{value = {expected}}} : {found}
          check.expect_eq %a, %b
          func.return
        }}
    """


def test_runs_the_functions_without_arguments_results_or_underscores(e2e):
    others = """
        func.func @takes(%x: !sym.tensor<[], f32>) { func.return }
        func.func private @declared()
        func.func @gives() -> !sym.tensor<[], f32> {
          %0 = check.random : !sym.tensor<[], f32>
          func.return %0 : !sym.tensor<[], f32>
        }
    """
    text = near("f32", 1, 1) + near("f32", 1, 2).replace("@near", "@__hidden") + others
    assert e2e(text=text) == (0, "PASS near: two numbers\n1 passed, 0 failed\n")
    assert re.search(
        r"two numbers \(compile \d+ ms, run [\d.]+ ms\)", e2e("--profile", text=text)[1]
    )
    status, printed = e2e("--filter", "far", text=text)
    assert status == 1 and "no test whose name contains 'far'" in printed


def test_every_op_of_the_check_dialect_runs(e2e):
    status, printed = e2e(Path(__file__).parents[2] / "filecheck" / "dialects" / "check.mlir")
    assert (status, printed.splitlines()[-1]) == (0, "2 passed, 0 failed")


def test_a_failure_does_not_stop_the_other_tests(e2e):
    broken = 'func.func @broken() {\n  check.call {callee = "absent"}\n  func.return\n}'
    status, printed = e2e(text=broken + near("i32", 1, 1))
    assert status == 1
    assert "a suite.mlir:2:3: check.call: there is no function @absent" in printed
    assert printed.endswith("PASS near: two numbers\n1 passed, 1 failed\n")


def test_a_module_for_another_cpu_is_skipped(e2e):
    def module(features):
        return (
            f'builtin.module attributes {{target_features = "{features}"}} {{{near("i8", 1, 2)}}}'
        )

    here = next((x for x, found in llvm.get_host_cpu_features().items() if found), "")
    assert e2e(text=module(f"+{here},+warp-drive")) == (3, "skipped: this CPU lacks warp-drive\n")
    assert e2e(text=module(f"+{here}"))[0] == 1


@pytest.mark.parametrize(
    ("dtype", "actual", "args", "status"),
    [
        ("f32", 1e-6, [], 1),
        ("f32", 1e-6, ["--no-require-exact-results"], 0),
        ("f32", 1e-4, ["--no-require-exact-results"], 1),
        ("f32", 1e-4, ["--acceptable-fp-delta=1e-3"], 0),
        ("f32", 1e-4, ["--acceptable-fp-delta=1e-3", "--require-exact-results"], 1),
        ("f16", 1e-6, [], 1),
        ("f16", 1e-6, ["--no-require-exact-results"], 0),
        ("i32", 1, ["--acceptable-fp-delta=5"], 1),
        ("f32", 0, ["--acceptable-fp-delta=-1"], 2),
    ],
)
def test_comparison_is_exact_unless_told_otherwise(e2e, dtype, actual, args, status):
    assert e2e(*args, text=near(dtype, actual, 0))[0] == status


def test_unequal_types_are_an_error(e2e):
    status, printed = e2e(text=near("f32", 1, 1).replace("f32", "f64", 1))
    assert status == 1 and "one element type, but are f64[] and f32[]" in printed


@pytest.mark.parametrize(
    ("names", "largest"),
    [("i8 u8 bf16", 2), ("i16 u16 f16", 4), ("i32 u32 f32", 8), ("i64 u64 f64", 16)],
)
def test_inputs_are_seeded_small_whole_numbers(names, largest):
    for name in names.split():
        found, same, other = (small_numbers([1000], DType[name], seed) for seed in (1, 1, 2))
        assert found.dtype == DType[name].numpy
        assert set(found.tolist()) == set(range(0 if "u" in name else -largest, largest + 1))
        assert (found == same).all() and (found != other).any()


@pytest.mark.parametrize(
    ("expected", "actual", "passes"),
    [(127, 128, False), (128, 137, True), (128, 138, False), (-200, -191, True)],
)
def test_a_large_bf16_sum_may_be_a_little_off(expected, actual, passes):
    result, lhs, one = (np.array([[x]], DType.bf16.numpy) for x in (actual, expected, 1))
    assert (Expectations().product(result, lhs, one, None) is None) == passes
    wide = [x.astype(np.float32) for x in (result, lhs, one)]
    assert Expectations().product(*wide, None) is not None


@pytest.mark.parametrize(("rows", "columns"), [(1000, 100), (512, 512), (40_000, 1), (7, 30_030)])
def test_a_sample_has_a_stride_that_does_not_divide_the_row(rows, columns):
    places = sample(rows, columns, 10_000)
    assert 5000 < len(places) <= 10_000
    assert columns % (places[1] - places[0])
    assert len(set(places % columns)) == min(columns, len(places))
    assert len(sample(rows, columns, 0)) == rows * columns


PLANTED = """
!result = !sym.tensor<[20, 30], f32>
func.func @planted() {
  %lhs = check.random {seed = 1} : !sym.tensor<[20, 9], f32>
  %rhs = check.random {seed = 2} : !sym.tensor<[9, 30], f32>
  %product = pd_op.matmul %lhs, %rhs : !result
  %one = cinn_op.fill {value = 0.125} : !sym.tensor<[1, 1], f32>
  %error = cinn_op.pad %one {low = [11, 1], high = [8, 28], value = 0.0} : !result
  %result = pd_op.add %product, %error : !result
  check.expect_matmul %result, %lhs, %rhs
  func.return
}
"""


def test_a_planted_wrong_element_is_shown_among_its_neighbours(e2e):
    status, printed = e2e(text=PLANTED)
    right = small_numbers([20, 9], DType.f32, 1) @ small_numbers([9, 30], DType.f32, 2)
    assert status == 1
    assert (
        f"1 of 600 elements are wrong; the first, at [11, 1], is {right[11, 1] + 0.125}" in printed
    )
    rows = re.findall(r"^ *(\d+) \|(.*)\|(.*)", printed, re.MULTILINE)
    assert [int(row) for row, _, _ in rows] == list(range(8, 15))
    for row, expected, actual in rows:
        wanted = [f"{x}" for x in right[int(row), :5]]
        assert expected.replace("*", "").split() == wanted
        wanted[1] = f"{right[11, 1] + 0.125}*" if row == "11" else wanted[1]
        assert actual.split() == wanted
    assert e2e("--max-elements-to-check", 10, text=PLANTED)[0] == 0
    assert e2e("--max-elements-to-check", 0, text=PLANTED)[0] == 1


def test_generated_tests_pass(e2e):
    status, printed = e2e("--matmul", "i8", "--size", "13x29x7", "--size", "3x0x2")
    assert (status, printed.splitlines()[-1]) == (0, "10 passed, 0 failed")
    assert "PASS i8_i32_acc_tlhs_trhs_dynamic_13x29x7: 13 x 29 by 29 x 7, i8 into i32" in printed


def test_the_generator_covers_every_type_form_and_size(e2e):
    status, text = e2e("--matmul", "--print")
    names = re.findall(r"@(\w+)\(\)", text)
    assert status == 0 and len(set(names)) == len(names) == 5 * 12 * len(matmuls.TYPES)
    for dtype in ["i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"]:
        for form in ["acc.*static", "trhs_static", "acc_dynamic", "tlhs.*dynamic", "_0x", "x1031x"]:
            assert any(re.match(f"{dtype}_.*{form}", name) for name in names), (dtype, form)
    assert e2e("--matmul", "f32:i8") == (1, "error: i8 cannot accumulate products of f32\n")
