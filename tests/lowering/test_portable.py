"""IR that was lowered for one CPU runs on the others."""

import anyshape
import numpy as np
import pytest
from anyshape.driver.compiler import Steps, primitives_of
from anyshape.driver.pipeline import run_passes
from anyshape.driver.targets import target_named
from harness import CPUS, assert_close, normal

EDGES = np.float32([0, -0.0, 1, -104, 88.7, 89, -200, 1e30, -1e30, np.inf, -np.inf, np.nan, 6e-8])


def model():
    b, rng = anyshape.NetBuilder(), np.random.default_rng(0)
    x, codes = b.input("x", ["n", 64]), b.input("codes", ["n", 64], "uint8")
    products = [
        b.cast(codes, "int32")
        @ b.cast(b.constant(rng.integers(-top, top, (64, 40), "i1")), "int32")
        for top in (128, 64)
    ]
    halves = b.cast(b.cast(b.input("edges", ["k"]), "float16") * 3, "float32")
    edges = b.input("powers", ["k"])
    return b.build(x @ b.constant(normal(64, 40)), *products, halves, b.exp(edges))


@pytest.mark.parametrize(
    ("written_for", "options"),
    [
        ("avx512_bf16", {"precision": "bf16"}),
        ("avx512", {"weights": "int4"}),
        ("avx2_vnni", {"weights": "int8"}),
        ("sse2", {}),
        ("neon_bf16", {"precision": "bf16"}),
    ],
)
def test_loops_of_another_cpu(written_for, options):
    program, target = model(), target_named("cpu", written_for, **options)
    steps = Steps.of(program, target)
    module = primitives_of(program, steps.decomposition)
    text = str(anyshape.Program(run_passes([*steps.optimisations, *target.lowering()], module)))
    assert "native.dot" in text
    tolerance = {"int4": 4, "int8": 0.3, None: 0.2 if options else 1e-4}[options.get("weights")]
    for cpu in dict.fromkeys([CPUS[0], CPUS[-1]]):
        run = anyshape.compile(anyshape.parse(text, program.weights), cpu=cpu)
        for rows in 1, 7:
            codes = np.random.default_rng(rows).integers(0, 256, (rows, 64), "u1")
            inputs = normal(rows, 64), codes, EDGES, EDGES
            first, *others = zip(run(*inputs), anyshape.interpret(program, *inputs))
            assert_close(*first, atol=tolerance)
            for (found, expected), rtol in zip(others, (0, 0, 1e-3, 1e-6), strict=True):
                assert_close(found, expected, rtol, 1e-7 * (rtol == 1e-3) + 2e-45)
