"""Gathers that check their indices as they go."""

import anyshape
import numpy as np
import pytest
from anyshape.lowering.stages import CHECKED_RUN
from harness import CPUS, fenced, normal

SIZES = [(1, 1), (3, 7), (2, CHECKED_RUN), (2, 2 * CHECKED_RUN + 1), (300, 777), (0, 5), (2, 0)]


@pytest.fixture(scope="module", params=CPUS[:2])
def take(request):
    b = anyshape.NetBuilder()
    x, index = b.input("x", ["n", 50]), b.input("index", ["n", "c"], "i64")
    return anyshape.compile(b.build(b.take_along_axis(x, index, axis=1)), cpu=request.param)


def indices(*shape):
    return np.random.default_rng(shape).integers(-50, 50, shape)


def test_every_size(take):
    for n, c in SIZES:
        x, index = normal(n, 50), indices(n, c)
        np.testing.assert_array_equal(
            *take(fenced(x), fenced(index)), np.take_along_axis(x, index, 1)
        )


@pytest.mark.parametrize("stray", [50, -51, 2**63 - 1, -(2**63), 2**32])
def test_one_stray_index_is_found_wherever_it_lies(take, stray):
    for n, c in SIZES[:-2]:
        for place in {0, n * c // 2, n * c - 1, min(CHECKED_RUN, c - 1)}:
            (index := indices(n, c)).flat[place] = stray
            with pytest.raises(anyshape.Error, match="an index is out of range for size 50"):
                take(fenced(normal(n, 50)), index)
