"""Gradients of random graphs, and gradients of those, against finite differences in f64."""

import anyshape
import numpy as np
import pytest
import random_composites  # noqa: F401
import random_layers  # noqa: F401
import random_ops  # noqa: F401
from finite_differences import check_gradient, squared_gradients
from fuzzing import LONG, budget
from hypothesis import assume, given, reject
from hypothesis import strategies as st
from random_graphs import Graph, Unfit, need

pytestmark = pytest.mark.filterwarnings("ignore:The recursion limit will not be reset")

PARTS = 8 if LONG else 1


class SmallGraph(Graph):
    """Its floats are f64. Its runs have sizes of 0 and 1, of up to 3, and larger ones."""

    def input_types(self, dtypes):
        return [np.dtype("f8")]

    def runs(self, rng, dims):
        ranges = [(0, 1), (1, 1), (1, 3), (2, 9), (7, 19)]
        return [{name: rng.randint(*ends) for name in "abc"} for ends in ranges]

    def add(self, build, compute, *xs, dtype=None, **options):
        narrow = dtype is not None and np.dtype(dtype).kind in "fV" and np.dtype(dtype) != "f8"
        need(not narrow)
        return super().add(build, compute, *xs, dtype=dtype, **options)


def check_graph(seed, steps):
    try:
        graph, rng = SmallGraph(seed, steps), np.random.default_rng(seed)
    except Unfit:  # It ends in a cast to a narrow float.
        reject()
    b, floats = graph.b, [x.value for x in graph.outputs if x.dtype == np.float64]
    assume(floats)
    program = b.build(sum(b.sum(b.sin(x * 0.125 + 0.3)) for x in floats))
    runs = [
        [x + rng.uniform(-0.3, 0.3, x.shape) if x.dtype == np.float64 else x for x in arrays]
        for arrays in zip(*graph.inputs)
    ]
    runs = [[np.asarray(x) for x in arrays] for arrays in runs]
    try:
        for arrays in runs:
            anyshape.interpret(program, *arrays)
    except anyshape.ShapeError:  # The noise has changed a size that the data decides.
        reject()
    try:
        check_gradient(program, runs, compiled=seed % 2)
        if seed % 3 == 0:
            check_gradient(squared_gradients(program), runs[:4], compiled=seed % 4 == 0)
    except Exception as error:
        error.add_note(f"check_graph({seed}, {steps}):\n{program}")
        raise


@pytest.mark.parametrize("part", range(PARTS))
@budget(20, per_graph=1 / PARTS)
@given(st.integers(0, 2**32), st.lists(st.integers(0, 999), min_size=2, max_size=6))
def test_random_graphs(part, seed, steps):
    check_graph(seed, steps)
