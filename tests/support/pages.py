"""Runs the snippets of the README and the docs, and holds them to the output that they show."""

import contextlib
import io
import re
import shlex
import sys
import tempfile
from pathlib import Path
from unittest import mock

import anyshape
from anyshape.cli import main, opt

ROOT = Path(__file__).parents[2]
COMMANDS = {"anyshape": main.main, "anyshape-opt": opt.main}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


@contextlib.contextmanager
def scratch_checkout():
    """Enters a folder that looks like the checkout, and like `examples/`."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for path in ROOT / "examples", ROOT / "tests", *ROOT.glob("examples/*.mlir"):
            Path(path.name).symlink_to(path)
        yield Path(folder)


def run_python(code, **given):
    """Gives the names that `code` sets, and the lines that it prints."""
    names = {"anyshape": anyshape, **given}
    with contextlib.redirect_stdout(out := io.StringIO()):
        exec(code, names)
    return names, out.getvalue().splitlines()


def check_python(code, **given):
    """A comment at the start of a line shows what is printed. Gives the names that `code` sets."""
    names, printed = run_python(code, **given)
    assert printed == re.findall(r"^# (.*)", code, re.M)
    return names


def run_pipeline(line):
    """The last command's exit status, and what it prints."""
    status, out, err = 0, io.StringIO(), io.StringIO()
    for part in line.split(" | "):
        assert status == 0, err.getvalue()
        command, *args = shlex.split(part, comments=True)
        piped = io.TextIOWrapper(io.BytesIO(out.getvalue().encode()))
        out = io.StringIO()
        with mock.patch.multiple(sys, stdin=piped, stdout=out, stderr=err):
            status = COMMANDS[command](args)
    return status, err.getvalue() + out.getvalue()


def check_console(text):
    """Each command prints the lines that follow it, in order. `...` stands for any text."""
    for example in re.split(r"^\$ ", text, flags=re.M)[1:]:
        command, *shown = map(str.strip, example.splitlines())
        status, output = run_pipeline(command)
        assert status == any(line.startswith("error:") for line in shown), output
        printed = map(str.strip, output.splitlines())
        for line in (line for line in shown if line != "..."):
            pattern = ".*".join(map(re.escape, re.split(r" ?\.\.\. ?", line)))
            assert any(re.fullmatch(pattern, x) for x in printed), line
