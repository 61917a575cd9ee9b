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
def test_gradients_are_as_exact_as_eager(name):
    build, inputs, sizes = CASES[name]
    module = build()
    wide = copy.deepcopy(module).double()
    run = torch.compile(module, backend="anyshape", dynamic=True, options={"strict": True})

    def errors(size, seed):
        arrays = inputs(np.random.default_rng(seed), *size)
        exact = training.step(wide, wide, [x.astype("f8") if x.dtype == "f" else x for x in arrays])
        return [error(training.step(f, module, arrays), exact) for f in (run, module)]

    for size in sizes:  # In either engine, rounding now and then puts a ReLU on its other side.
        ours, eager = np.min([errors(size, seed) for seed in range(3)], axis=0)
        assert ours < 2 * eager < 1e-4, size
