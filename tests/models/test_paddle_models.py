"""The whole Paddle corpus matches Paddle, at two vector widths."""

import pytest
from paddle_corpus import NAMES, check_case


@pytest.mark.parametrize("name", NAMES)
def test_matches_paddle(name):
    check_case(name, narrower=True)
