"""Races exported JAX models against `jax.jit`, and times models that are read back from linalg."""

import os
import sys
from functools import partial

import numpy as np
from engines import ENGINES
from race import race
from workloads import WORKLOADS, Workload

JAX_ROWS = {
    "transformer": [(1, 32, 256), (1, 256, 256), (8, 128, 256)],
    "cnn": [(1, 32, 32, 3), (1, 128, 128, 3), (8, 96, 96, 3)],
    "rnn": [(16, 1, 128), (100, 8, 128), (200, 64, 128)],
    "grad of the transformer": [(1, 32, 256), (1, 256, 256), (8, 128, 256)],
}
READ_BACK = ["minilm", "resnet50"]


def jax_model(name):
    import jax_models

    model = {
        "cnn": partial(jax_models.cnn, 64),
        "rnn": partial(jax_models.rnn, 128),
    }.get(name, partial(jax_models.transformer, 256, 4, 4))()
    return jax_models.gradient(model) if name.startswith("grad") else model


def jit(workload, threads):
    """It compiles for each size, which is not timed."""
    import jax

    function = jax.jit(jax_model(workload.name)[0])

    def bind(xs):
        placed = jax.device_put(xs)
        return lambda: function(*placed).block_until_ready()

    return bind


def from_jax(workload, threads):
    import anyshape
    import jax_models

    program = anyshape.load(jax_models.exported(*jax_model(workload.name)))
    exe = anyshape.compile(program, threads=threads)
    return lambda xs: partial(exe, *xs)


def read_back(workload, threads):
    import anyshape

    text = anyshape.emit(anyshape.load(workload.onnx()), "linalg")
    exe = anyshape.compile(anyshape.parse(text), threads=threads)
    return lambda xs: partial(exe, *xs)


def _noise(rng, *shape):
    return [rng.standard_normal(shape, np.float32)]


ENGINES.update(jit=jit, from_jax=from_jax, read_back=read_back)
for _name, _rows in JAX_ROWS.items():
    _named = {" x ".join(map(str, sizes)): sizes for sizes in _rows}
    WORKLOADS[_name] = Workload(_name, "model", _named, _noise, None, lambda: None)


def table(names, engines, titles):
    print(f"\n| Model | Sizes | {' | '.join(titles)} | Ratio |\n|---|---|---|---|---|")
    for name in (x for x in names if x in (sys.argv[1:] or names)):
        found = race(name, engines, len(os.sched_getaffinity(0)), 5, cold=False)
        for row, result in found["rows"].items():
            assert not found["failed"] and not result["wrong"], (found["failed"], result["wrong"])
            other, ours = (1e3 * result["seconds"][x] for x in engines)
            print(
                f"| {name} | {row} | {other:.3g} ms | {ours:.3g} ms | {other / ours:.2f}x |",
                flush=True,
            )


if __name__ == "__main__":
    table(JAX_ROWS, ["jit", "from_jax"], ["jax.jit", "anyshape"])
    table(READ_BACK, ["anyshape", "read_back"], ["From ONNX", "Read back"])
