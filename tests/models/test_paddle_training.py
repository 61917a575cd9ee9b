"""Models train through `anyshape.paddle.to_static` as they do in eager Paddle."""

import copy
from unittest import mock

import anyshape
import numpy as np
import pytest

paddle = pytest.importorskip("paddle")

from anyshape.paddle import to_static  # noqa: E402
from paddle_training import Convolutional, Transformer, step  # noqa: E402


def losses(model):
    rng = np.random.default_rng(0)
    optimizer = paddle.optimizer.Momentum(0.02, parameters=model.parameters())
    batches = (model.batch(rng, *rng.integers([1, 4], [6, 14])) for _ in range(20))
    return [step(model, optimizer, *batch) for batch in batches]


@pytest.mark.parametrize("kind", [Convolutional, Transformer])
def test_twenty_steps_at_changing_sizes(kind):
    paddle.seed(0)
    eager = kind()
    fast = to_static(copy.deepcopy(eager))
    with mock.patch("anyshape.api.compile", wraps=anyshape.compile) as compiles:
        np.testing.assert_allclose(losses(fast), losses(eager), rtol=1e-4)
    assert compiles.call_count == 2  # Forward and backward.
    x = paddle.to_tensor(eager.batch(np.random.default_rng(1), 3, 9)[0])
    with paddle.no_grad():
        np.testing.assert_allclose(fast.eval()(x), eager.eval()(x), rtol=1e-4, atol=1e-4)
