"""These tests need a GPU. `ANYSHAPE_EXACT_BUFFERS=1` shows compute-sanitizer each buffer's end."""

import os
from contextlib import nullcontext

import anyshape
import pytest
from anyshape.runtime.cuda.device import current_device
from simulated_gpu import exact_allocations


@pytest.fixture(autouse=True, scope="session")
def _device():
    try:
        with exact_allocations() if os.environ.get("ANYSHAPE_EXACT_BUFFERS") else nullcontext():
            current_device()
    except anyshape.UnsupportedError as error:
        if os.environ.get("ANYSHAPE_NEED_GPU"):
            pytest.exit(str(error), returncode=1)
        pytest.skip(str(error))
