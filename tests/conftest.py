"""Keeps the tests, and the processes that they start, out of the user's cache."""

import os
import tempfile

_CACHE = tempfile.TemporaryDirectory(prefix="anyshape-tests-", ignore_cleanup_errors=True)
os.environ["ANYSHAPE_CACHE_DIR"] = _CACHE.name


def pytest_unconfigure():
    _CACHE.cleanup()
