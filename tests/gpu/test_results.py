"""On a device, compiled programs give the results of Paddle and of NumPy."""

from functools import partial
from pathlib import Path

import anyshape
import numpy as np
import pytest
from anyshape.driver.ir.files import parse_program
from gpu_cases import (
    CASES,
    COLUMNS,
    ROWS,
    VARIANTS,
    check_case,
    check_graph,
    check_model,
    program_of,
)
from harness import assert_close, normal
from paddle_corpus import NAMES

on_gpu = partial(anyshape.compile, target="cuda")
GROUPS = Path(__file__).parents[2] / "filecheck" / "upstream" / "group-lowering.mlir"


@pytest.mark.parametrize(("name", "dtype"), VARIANTS)
def test_kernels(name, dtype):
    is_matrix = CASES[name].sizes[1] in (ROWS[1], ROWS[2], COLUMNS[1]) and "scan" not in name
    check_case(on_gpu, name, dtype, [(300, 20_000), (4099, 1001)] if is_matrix else [])


@pytest.mark.parametrize("name", NAMES)
def test_matches_paddle(name):
    check_model(on_gpu, name)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed):
    check_graph(on_gpu, seed)


def test_upstream_groups():
    first, *others = (parse_program(x) for x in GROUPS.read_text().split("// -----")[:3])
    run = on_gpu(first)
    for s0, s1 in [(1, 1), (3, 5), (0, 2), (64, 37)]:
        x, y = normal(s0, 2), normal(1, s1, 2)
        assert_close(run(x, y)[0], y - np.exp(x).reshape(-1, 1, 1))
    for run in map(on_gpu, others):
        for s0 in (0, 1, 7, 300):
            x, y = normal(1, 1, 1), normal(1, s0, 128)
            assert_close(run(x, y)[0], x - y)


def test_tf32_is_used_only_on_request():
    x, y, program = normal(256, 512), normal(512, 256), program_of("product", "f32")
    exact = x.astype(np.float64) @ y
    plain, rough = (anyshape.compile(program, target)(x, y)[0] for target in ("cuda", "cuda-tf32"))
    assert abs(plain - exact).max() < 3e-4 < abs(rough - exact).max() < 0.1
