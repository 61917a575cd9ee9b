"""Full-size `paddle.vision` models match Paddle, with dynamic batch, height and width."""

from pathlib import Path

import anyshape
import numpy as np
import pytest
from harness import check, check_shapes

paddle = pytest.importorskip("paddle")

MODELS = {
    "resnet50": [(1, 224, 224), (2, 65, 97), (1, 1, 1)],
    "mobilenet_v3_large": [(1, 224, 224), (2, 65, 97), (1, 1, 1)],
    "mobilenet_v3_small": [(1, 224, 224), (3, 33, 47)],
    "densenet121": [(1, 224, 224), (2, 65, 97)],
    "squeezenet1_0": [(1, 224, 224), (2, 65, 97)],
    "squeezenet1_1": [(1, 224, 224), (2, 65, 97)],
    "inception_v3": [(1, 299, 299), (2, 107, 139)],
}


@pytest.mark.parametrize("name", MODELS)
def test_matches_paddle(name, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "corpus")
    from paddle_cases import image, randomise, run

    norms = (paddle.nn.BatchNorm, paddle.nn.BatchNorm2D)
    monkeypatch.setattr("paddle_cases.BATCH_NORMS", norms)
    rng, spec = np.random.default_rng(0), image("image", "b", 3, "h", "w")
    feeds = [[spec.sample(rng, dict(zip("bhw", size)))] for size in MODELS[name]]
    model = getattr(paddle.vision.models, name)()
    model.eval()
    randomise(model, rng, [spec.sample(rng, {"b": 4, "h": 139, "w": 139})])
    if not any(isinstance(layer, norms) for layer in model.sublayers()):
        for weight in model.parameters():  # Makes up for what each ReLU takes away.
            weight.set_value(weight * 2**0.5)
    cases = [(feed, run(model, feed)) for feed in feeds]
    assert not np.allclose(*cases[1][1][0][:2], rtol=1e-2, atol=1e-3), "the input does not matter"
    paddle.jit.save(model, str(tmp_path / "model"), [paddle.static.InputSpec(spec.shape)])
    program = anyshape.load(tmp_path)
    check_shapes(program, cases)
    check(program, cases, rtol=1e-3, atol=5e-4)
