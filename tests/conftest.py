"""Keeps the tests, and the processes that they start, out of the user's cache."""

import os
import tempfile

import pytest

_CACHE = tempfile.TemporaryDirectory(prefix="anyshape-tests-", ignore_cleanup_errors=True)
os.environ["ANYSHAPE_CACHE_DIR"] = _CACHE.name
os.environ.pop("ANYSHAPE_CACHE_SIZE", None)


@pytest.fixture(autouse=True)
def _no_cache_for_a_patched_compiler(request):
    """The cache knows the compiler by its files, so it would not notice a patch."""
    if "monkeypatch" in request.fixturenames:
        request.getfixturevalue("monkeypatch").setenv("ANYSHAPE_CACHE_SIZE", "0")


def pytest_unconfigure():
    _CACHE.cleanup()
