"""Runs the `anyshape` command in this process, and Python in another."""

import contextlib
import io
import subprocess
import sys
import textwrap
from pathlib import Path

from anyshape.cli.main import main

CORPUS = Path(__file__).parents[1] / "corpus" / "paddle"


def cli(*words, status=0, warning=None):
    """What the command prints: its output if it succeeds, and else its error."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            found = main(list(map(str, words)))
        except SystemExit as stop:
            found = stop.code
    assert found == status, err.getvalue()
    if status:
        return err.getvalue()
    assert warning in err.getvalue() if warning else not err.getvalue(), err.getvalue()
    return out.getvalue()


def python(script, *args, **options):
    """Starts `script` in a new interpreter, whose output can be read as text."""
    command = [sys.executable, "-P", "-c", textwrap.dedent(script), *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def output_of(process, patience=300):
    out, _ = process.communicate(timeout=patience)
    assert process.returncode == 0, out
    return out
