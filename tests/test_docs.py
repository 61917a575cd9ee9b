"""The Python and the commands on these pages run, and print what the pages say."""

import contextlib
import re
import shlex
from pathlib import Path

import anyshape
import numpy as np
import pytest
from command import cli

ROOT = Path(__file__).parents[1]
PAGES = ["docs/command-line.md", "docs/deploying.md", "docs/shapes.md"]


@pytest.fixture
def blocks(request, tmp_path):
    """A page's blocks by language, in a scratch folder that looks like the checkout."""
    for name in "examples", "tests":
        (tmp_path / name).symlink_to(ROOT / name)
    with contextlib.chdir(tmp_path):
        text = (ROOT / request.param).read_text()
        yield lambda language: re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


@pytest.mark.parametrize("blocks", PAGES, indirect=True)
def test_a_page_says_what_happens(blocks, capsys):
    assert blocks("python") or blocks("console")
    exec(code := "".join(blocks("python")), {"anyshape": anyshape})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^# (.*)", code, re.M)
    for session in re.split(r"^\$ anyshape ", "".join(blocks("console")), flags=re.M)[1:]:
        command, *shown = session.splitlines()
        printed = iter(cli(*shlex.split(command)).splitlines())
        for line in shown:
            pattern = ".*".join(map(re.escape, re.split(r" ?\.\.\. ?", line)))
            assert any(re.fullmatch(pattern, x) for x in printed), line


@pytest.mark.parametrize("blocks", ["docs/checking.md"], indirect=True)
def test_the_checker_is_used_as_its_page_says(blocks, capsys):
    x = np.full((2, 4), -1, np.float32)
    given = {"program": anyshape.load("examples/roots.mlir"), "x": x, "data": x.tobytes()}
    exec("".join(blocks("python")), {"anyshape": anyshape, **given})
    assert capsys.readouterr().out.endswith("NaN\n")
    assert Path("fault.mlir").exists()


@pytest.mark.parametrize(
    "page", sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")]), ids=lambda x: x.name
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert not [x for x in links if not (page.parent / x).exists()]
