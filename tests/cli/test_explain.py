"""`anyshape explain`, and its page in a headless browser."""

import html
import json
import os
import re
import shutil
import subprocess

import anyshape
import pytest
from anyshape.driver.ir.files import write_program
from command import CORPUS, cli
from harness import normal

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
MARKUP = '</script><!--<img src=x onerror="document.title=1">$data'


def report_of(page):
    return json.loads(re.search(r'id="report">(.*?)</script>', page.read_text())[1])


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """Of a lookup, two products and a softmax, whose names are markup."""
    folder, b = tmp_path_factory.mktemp("explain"), anyshape.NetBuilder("net")
    x = b.gather(b.constant(normal(1000, 32)), b.input(MARKUP, ["rows"], "int64"))
    x = b.relu(x @ b.constant(normal(32, 48))) @ b.constant(normal(48, 16))
    write_program(b.build(b.softmax(x)), model := folder / "<b>&.mlir")
    cli("explain", model, "--dim", "rows=10", "-o", folder / "page.html")
    return folder / "page.html"


def test_work_is_counted_at_the_sizes_of_the_run(page):
    launches = [x for x in report_of(page)["steps"] if x["kind"] == "kernel"]
    assert sum(x["flops"] for x in launches) == 2 * 10 * (32 * 48 + 48 * 16)
    (lookup,) = (x for x in launches if "gather" in [op[0] for op in x["ops"]])
    assert 2 * 10 * 32 * 4 <= lookup["bytes"] < 1000 * 32
    assert all(x["calls"] == 1 and x["nanoseconds"] > 0 and x["why"] for x in launches)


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


PROBE = """<script>
const seen = {}, all = (x) => [...document.querySelectorAll(x)], detail = () => all("#detail")[0];
const press = (name) => all("nav button").find((x) => x.textContent === name).click();
seen.title = document.title;
seen.injected = all("img, h1 b").length;
seen.cards = all(".step").map((x) => x.textContent);
seen.colours = all(".step:has(.op)").map((x) => getComputedStyle(x).borderLeftColor);
seen.edges = all("path").filter((x) => x.getTotalLength() > 0).length;
search.value = "CONTRACT";
search.oninput();
seen.found = detail().textContent;
seen.dimmed = all(".step.dim").length;
press("llvm");
seen.llvm = detail().querySelector("pre").textContent;
press("Shapes and constraints");
seen.shapes = all("section").filter((x) => x.checkVisibility()).map((x) => x.textContent);
document.body.textContent = JSON.stringify(seen);
</script>"""


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_the_page_works_in_a_browser(page, tmp_path):
    assert not re.search(r"(src|href)=[\"']|url\(|@import", page.read_text())
    (probed := tmp_path / "probed.html").write_text(page.read_text() + PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [BROWSER, *(f"--{x}" for x in flags.split()), f"--user-data-dir={tmp_path / 'data'}"]
    dom = subprocess.check_output(
        [*command, probed.as_uri()], text=True, stderr=subprocess.DEVNULL, timeout=120
    )
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    steps = report_of(page)["steps"]
    assert seen["title"].startswith("<b>&.mlir") and not seen["injected"]
    assert len(seen["cards"]) == len(steps) and MARKUP in seen["cards"][0]
    assert len(set(seen["colours"])) == len({x["kernel"] for x in steps if "kernel" in x}) > 2
    assert seen["edges"] == sum(len(x["reads"]) for x in steps)
    assert "a matrix product reads its operands from memory" in seen["found"]
    assert "GB/s" in seen["found"] and 0 < seen["dimmed"] < len(steps)
    assert seen["llvm"].startswith("define ")
    assert len(seen["shapes"]) == 1 and "[rows, 16]" in seen["shapes"][0]
