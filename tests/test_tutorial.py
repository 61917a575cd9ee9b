"""The commands in the docs print the lines that the docs show, in order. `...` is any text."""

import re
import shlex
from pathlib import Path

import pytest
from anyshape.cli import main, opt

ROOT = Path(__file__).parents[1]
COMMANDS = {"anyshape": main.main, "anyshape-opt": opt.main}


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


SESSIONS = [
    session.splitlines()
    for page in ("tutorial.md", "checking.md")
    for block in blocks(page, "console")
    for session in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]
]


@pytest.mark.parametrize("session", SESSIONS, ids=lambda session: session[0])
def test_output_is_as_shown(session, capsys, monkeypatch):
    monkeypatch.chdir(ROOT / "examples")
    (command, *args), *shown = shlex.split(session[0]), *map(str.strip, session[1:])
    assert COMMANDS[command](args) == any(line.startswith("error:") for line in shown)
    out, err = capsys.readouterr()
    printed = map(str.strip, (err + out).splitlines())
    for line in (line for line in shown if line != "..."):
        pattern = ".*".join(map(re.escape, line.split("...")))
        assert any(re.fullmatch(pattern, x) for x in printed), line


def test_the_tutorial_shows_its_program():
    assert blocks("tutorial.md", "mlir")[0] in (ROOT / "examples" / "classify.mlir").read_text()
