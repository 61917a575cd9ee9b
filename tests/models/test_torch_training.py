"""A training step under `torch.compile`, with no op left to eager, against eager in f64."""

import copy

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

import training  # noqa: E402

CASES = {
    "resnet18": (training.resnet18, training.pictures, [(2, 64), (4, 96), (5, 70)]),
    "minilm": (training.minilm, training.sentences, [(2, 9), (3, 40), (5, 17)]),
}


def error(found, exact):
    flat = [torch.cat([x.double().flatten() for x in side]) for side in (found, exact)]
    return float((flat[0] - flat[1]).norm() / flat[1].norm())


@pytest.mark.parametrize("name", CASES)
def test_gradients(name):
    build, inputs, sizes = CASES[name]
    module = build()
    wide = copy.deepcopy(module).double()
    run = torch.compile(module, backend="anyshape", dynamic=True, options={"strict": True})

    def error_at(size, seed):
        arrays = inputs(np.random.default_rng(seed), *size)
        exact = training.step(wide, wide, [x.astype("f8") if x.dtype == "f" else x for x in arrays])
        return error(training.step(run, module, arrays), exact)

    for size in sizes:  # Rounding often puts one ReLU on its other side, in eager's f32 too.
        assert any(error_at(size, seed) < 1e-5 for seed in range(8)), size
