"""What `anyshape explain` and `anyshape shapes` find out."""

import json
import re

import anyshape
import numpy as np
import pytest
from anyshape.driver.ir.files import write_program
from anyshape.shape_infer import dim_expr
from command import CORPUS, cli
from harness import normal


def report_of(page):
    return json.loads(re.search(r'id="report">(.*?)</script>', page.read_text())[1])


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """Of a lookup, two products and a softmax."""
    folder, b = tmp_path_factory.mktemp("explain"), anyshape.NetBuilder("net")
    x = b.gather(b.constant(normal(1000, 32)), b.input("ids", ["rows"], "int64"))
    x = b.relu(x @ b.constant(normal(32, 48))) @ b.constant(normal(48, 16))
    write_program(b.build(b.softmax(x)), model := folder / "net.mlir")
    cli("explain", model, "--dim", "rows=10", "-o", folder / "page.html")
    return folder / "page.html"


def test_work_is_counted_at_the_sizes_of_the_run(page):
    launches = [x for x in report_of(page)["steps"] if x["kind"] == "kernel"]
    assert sum(x["flops"] for x in launches) == 2 * 10 * (32 * 48 + 48 * 16)
    (lookup,) = (x for x in launches if "gather" in [op["name"] for op in x["ops"]])
    assert 2 * 10 * 32 * 4 <= lookup["bytes"] < 1000 * 32
    assert all(x["calls"] == 1 and x["nanoseconds"] > 0 for x in launches)


def test_a_loop_counts_each_call(tmp_path):
    model = CORPUS / "control_flow"
    words = "explain", model, "--inputs", model / "io_2.npz", "--json", "-o", tmp_path / "r.html"
    assert sum(x["percent"] or 0 for x in json.loads(cli(*words))["kernels"]) == pytest.approx(
        100, 0.01
    )
    steps = report_of(tmp_path / "r.html")["steps"]
    assert {"while", "end while", "if", "else"} <= {x["label"] for x in steps}
    assert {0, 1} < {x["calls"] for x in steps if x["kind"] == "kernel"}
    assert all(source < n for n, x in enumerate(steps) for source in x["reads"])


def test_a_model_that_cannot_run_is_still_explained():
    words = "explain", CORPUS / "softmax", "--shape"
    spec = anyshape.load(CORPUS / "softmax").inputs[0]
    shape = f"{spec.name}=n>=100" + ",?" * (len(spec.shape) - 1)
    assert "fn_" in cli(*words, shape, warning="has no times")
    assert "n>=100" in cli(*words, shape, "--dim", "n=5", status=1)


def constraints_of(model, *words):
    return [x["holds"] for x in json.loads(cli("shapes", model, "--json", *words))["constraints"]]


def test_a_table_of_positions_bounds_a_size():
    encoder = CORPUS.parents[2] / "examples" / "encoder"
    assert constraints_of(encoder, "--shape", "input_ids=batch,seq<=512") == [
        "seq >= 1",
        "seq <= 128",
    ]
    run = anyshape.compile(anyshape.load(encoder))
    run(np.zeros((1, 128), "int64"))
    with pytest.raises(anyshape.ExecutionError):
        run(np.zeros((1, 129), "int64"))


def test_constraints_are_solved_for_their_size(tmp_path):
    b = anyshape.NetBuilder()
    x, seq = b.input("x", ["seq"]), dim_expr.DimExpr.symbol("seq")
    b.ensure_at_least(size=seq - dim_expr.maximum(0, seq - 1) - 1, least=0, message="a last row")
    b.ensure_at_least(size=seq % 3, least=1, message="no interval")
    write_program(b.build(x), tmp_path / "m.mlir")
    assert constraints_of(tmp_path / "m.mlir") == ["seq >= 1", "seq % 3 >= 1"]


def test_a_kernel_that_fusion_leaves_alone_is_listed(tmp_path):
    b = anyshape.NetBuilder()
    y = b.conv2d(b.input("x", ["n", 32, "h", "w"]), normal(32, 32, 3, 3))
    write_program(b.build(y), tmp_path / "m.mlir")
    assert "contract" in cli("explain", tmp_path / "m.mlir")
