"""Holds a random graph's NumPy results against the interpreter and against compiled code."""

import os
import random
from functools import partial
from unittest.mock import patch

import anyshape
import random_composites  # noqa: F401
import random_layers  # noqa: F401
import random_ops  # noqa: F401
from anyshape.driver import pipeline
from anyshape.driver.ir.files import parse_program
from anyshape.driver.targets import CpuTarget
from anyshape.lowering.cpu.families import cpu_named
from anyshape.lowering.cpu.tuning import Tuning
from harness import CPUS, fenced, in_child
from random_graphs import Graph

LOW_THRESHOLDS = Tuning(streamed_bytes=256, streamed_row=8, long_row=60)
"""Lets small tensors take the paths that are meant for very large ones."""


def reparsed(program, cpu, rng):
    """The program part of the way down the pipeline, printed and parsed back."""
    passes = [*pipeline.to_primitives(), *pipeline.cpu_optimisations(cpu)]
    passes += pipeline.cpu_lowering(cpu)
    module = pipeline.run_passes(passes[: rng.randint(0, len(passes))], program.module.clone())
    text = str(anyshape.Program(module))
    parsed = parse_program(text)
    assert str(parsed) == text
    parsed.weights = program.weights
    return parsed


@patch.dict(os.environ, ANYSHAPE_CACHE_SIZE="0")
def check_graph(seed, steps):
    """Every graph is interpreted and optimised. Some are also compiled with fewer passes."""
    graph, rng = Graph(seed, steps), random.Random(seed + 1)
    usual = {"cpu": rng.choice([*CPUS[:2] * 4, *CPUS]), "threads": rng.randint(1, 5)}
    names, share = [x.name for x in pipeline.cpu_optimisations()], rng.choice([0, 0.7])
    fewer = usual | {"passes": [name for name in names if rng.random() < share]}
    engine = "interpreted"
    try:
        graph.check(partial(anyshape.interpret, graph.program), runs=2)
        for engine in [usual, *[fewer] * (rng.random() < 0.15)]:
            program = graph.program
            if engine is usual and rng.random() < 0.1:
                program = reparsed(program, usual["cpu"], rng)
            tuning = LOW_THRESHOLDS if rng.random() < 0.3 else Tuning()
            run = anyshape.compile(program, CpuTarget(cpu_named(engine["cpu"]), tuning), **engine)
            in_child(graph.check, run, partial(fenced, before=rng.random() < 0.25))
    except Exception as error:
        error.add_note(f"check_graph({seed}, {steps}), {engine}:\n{graph.program}")
        raise
