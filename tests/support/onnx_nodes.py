"""The node tests of the `onnx` package: `python tests/support/onnx_nodes.py [PATTERN]` runs some.

Each model is saved, loaded and compiled before any input is seen.
"""

import argparse
import gc
import multiprocessing
import os
import re
import tempfile
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import anyshape
import numpy as np
import onnx
from anyshape.frontend.onnx.files import CODES
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

RANDOM = re.compile(r"bernoulli|training_dropout(?!_zero_ratio)")
_EXECUTABLES = {}


def _in_scope(case):
    graph = case.model.graph
    types = {x.type.tensor_type.elem_type for x in (*graph.input, *graph.output)}
    domains = {node.domain for node in graph.node}
    return (
        types <= {*CODES.values()} and domains <= {"", "ai.onnx"} and not RANDOM.search(case.name)
    )


@cache
def cases():
    """Those of the default domain that are not random, on tensors of our element types."""
    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in load_model_tests(kind="node") if _in_scope(case)}


def _arrays(values):
    return [
        onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
        for x in values
    ]


def _compiled(program):
    """Many cases differ in their data alone, or are the same once their function is expanded."""
    key = str(program), *(x.tobytes() for x in program.weights.values())
    if key not in _EXECUTABLES:
        _EXECUTABLES[key] = anyshape.compile(program, threads=1)
    return _EXECUTABLES[key]


def outcome(name, interpreted=False):
    """`passed`, `refused` or `wrong`, and the message."""
    case = cases()[name]
    try:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(case.model, path := Path(folder) / "model.onnx")
            try:
                program = anyshape.load(path)
            except anyshape.UnsupportedError as error:
                return "refused", str(error)
        run = partial(anyshape.interpret, program) if interpreted else _compiled(program)
        for inputs, outputs in case.data_sets:
            found = run(*_arrays(inputs))
            Runner.assert_similar_outputs(_arrays(outputs), found, case.rtol, case.atol)
    except Exception:
        return "wrong", traceback.format_exc(-3)
    return "passed", ""


def outcomes(pattern="", interpreted=False, jobs=None):
    """By name. The first case runs before the workers fork, so that they start warm."""
    first, *rest = names = [name for name in cases() if re.search(pattern, name)]
    run = partial(outcome, interpreted=interpreted)
    found = [run(first)]
    gc.freeze()
    jobs = jobs or len(os.sched_getaffinity(0))
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as pool:
        found += pool.map(run, rest, chunksize=16)
    return dict(zip(names, found, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--interpreted", action="store_true")
    parser.add_argument("--jobs", type=int)
    results = outcomes(**vars(parser.parse_args()))
    for name, (verdict, message) in results.items():
        if verdict != "passed":
            print(f"{verdict} {name}: {message}")
    print(dict(Counter(verdict for verdict, _ in results.values())))
