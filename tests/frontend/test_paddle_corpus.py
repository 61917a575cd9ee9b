"""Real Paddle exports give Paddle's outputs, at every size, from one compile."""

import pytest
from paddle_corpus import NAMES, check_case

SLOW = ("detection_", "language_", "ocr_", "speech_", "vision_")
"""These run in models/test_paddle_models.py."""


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith(SLOW)])
def test_matches_paddle(name):
    check_case(name)
