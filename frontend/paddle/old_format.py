"""Paddle 2's `.pdmodel`, which Paddle itself translates."""

import json
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from ...errors import ModelError, UnsupportedError
from .files import Body, read_program


def read_old_program(path: Path) -> tuple[Body, list[str]]:
    """The program, and the names of all weights in its `.pdiparams`."""
    path.stat()
    if find_spec("paddle") is None:
        raise UnsupportedError(
            f"{path}: this is Paddle 2's format, which needs Paddle: pip install paddlepaddle\n"
            "  help: `anyshape import` then writes a file that needs it no more"
        )
    with tempfile.TemporaryDirectory() as folder:
        program, names = Path(folder, "program.json"), Path(folder, "names.json")
        script = Path(__file__).with_name("translator.py")
        command = [sys.executable, "-P", script, path.absolute(), program, names]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode or not program.exists():
            lines = [x.strip() for x in done.stderr.splitlines() if "Error" in x]
            cause = lines[-1] if lines else f"it ended with status {done.returncode}"
            raise ModelError(f"{path}: Paddle cannot translate this program: {cause}")
        body, stored = read_program(program, shown_as=path), json.loads(names.read_text())
    if not body.nodes:
        raise ModelError(f"{path}: not a Paddle program, or an empty one")
    feeds = sorted((x for x in body.nodes if x.kind == "feed"), key=lambda x: x.attrs["col"])
    body.nodes = feeds + [x for x in body.nodes if x.kind != "feed"]
    for node in body.walk():
        if node.kind == "parameter":
            node.attrs["stored"] = node.attrs["name"] in stored
    return body, stored
