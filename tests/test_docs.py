"""The README and the docs say what happens. The importers' tests run the importers' pages."""

import re

import anyshape
import numpy as np
import pytest
from harness import assert_close
from pages import (
    ROOT,
    blocks,
    check_console,
    check_python,
    run_pipeline,
    run_python,
    scratch_checkout,
)
from simulated_gpu import simulation

PAGES = ["README.md", *sorted(f"docs/{x.name}" for x in ROOT.glob("docs/*.md"))]
NEED_A_SETTING = {
    "docs/checking.md",
    "docs/gpu.md",
    "docs/mlir.md",
    "docs/onnx.md",
    "docs/paddle.md",
    "docs/pytorch.md",
}


@pytest.fixture(autouse=True)
def folder():
    with scratch_checkout() as path:
        yield path


@pytest.mark.parametrize(
    "page", [x for x in PAGES if blocks(x, "python") and x not in NEED_A_SETTING]
)
def test_python(page):
    check_python("".join(blocks(page, "python")))


@pytest.mark.parametrize("page", [x for x in PAGES if blocks(x, "console")])
def test_commands(page):
    check_console("".join(blocks(page, "console")))


def test_the_commands_of_the_readme():
    lines = re.findall(r"^anyshape .*", "".join(blocks("README.md", "sh")), re.M)
    assert [run_pipeline(line)[0] for line in lines] == [0] * 4


def test_the_tutorial_shows_its_program():
    assert blocks("docs/tutorial.md", "mlir")[0] in (ROOT / "examples/classify.mlir").read_text()


def test_the_checker_is_used_as_its_page_says(folder):
    x, code = np.full((2, 4), -1, np.float32), "".join(blocks("docs/checking.md", "python"))
    _, printed = run_python(code, program=anyshape.load("roots.mlir"), x=x, data=x.tobytes())
    assert printed[-1] == "NaN" and (folder / "fault.mlir").exists()


def test_the_gpu_is_used_as_its_page_says():
    ids = np.arange(10).reshape(2, 5)
    with simulation():
        found = check_python("".join(blocks("docs/gpu.md", "python")), ids=ids).pop("pooled")
    assert_close(found, anyshape.interpret(anyshape.load("examples/encoder"), ids)[1], atol=1e-5)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", (ROOT / page).read_text(), flags=re.S)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert not [x for x in links if not ((ROOT / page).parent / x).exists()]
