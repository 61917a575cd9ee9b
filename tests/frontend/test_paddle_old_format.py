"""Single ops of `.pdmodel` files against Paddle's executor, with each attribute set and absent."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.skipif(not find_spec("paddle"), reason="needs Paddle")
def test_each_attribute_means_what_it_does_to_paddle():
    script = Path(__file__).parents[1] / "support" / "old_paddle_ops.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert re.search(r"\d{3} forms, 0 of them wrong", done.stdout), done.stdout + done.stderr
    assert "as written" not in done.stdout
