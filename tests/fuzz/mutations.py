"""Feeds damaged files to anyshape's own readers: `python tests/fuzz/mutations.py COUNT [FIRST]`.

Input number `n` is always the same. It must give a result or an `anyshape.Error`, within a cap on
memory and time. Each one that does not is printed, and so is a tally at the end.
"""

import collections
import copy
import io
import json
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
import warnings
import zipfile
from functools import cache
from pathlib import Path

import anyshape
import numpy as np
from anyshape.dialects.graph.program import print_module
from anyshape.driver import compiler, pipeline
from anyshape.driver.targets import target_named
from anyshape.runtime import artifact
from anyshape.shape_infer.parser import parse_dim

CORPUS = Path(__file__).parents[1] / "corpus" / "paddle"
MODELS = ["exp_reshape_subtract", "layer_norm", "control_flow", "shape_reshape_concat", "softmax"]
MODELS += ["nonzero_masked_select", "shape_arange_tile_expand", "bias_gelu", "mlp"]
UNCOMPILED = ["ops_arrays", "ops_pooling", "ops_slicing", "ocr_crnn", "ops_resizing", "ops_padding"]
"""These are read and decomposed, but are too large to compile thousands of times."""
SIZES = ["2*n + 1", "(h + 3) // 4 * 4", "max(n - 1, 0) % m", "broadcast(a, b) * min(a, 512) - -c"]
NUMBERS = [0, 1, -1, 2, 3, 17, -7, 1 << 31, 10**12, (1 << 63) - 1, -(1 << 63), 10**30, 0.5, 1e308]
MAX_BYTES, MAX_SECONDS = 4 << 30, 10

_TOKEN = re.compile(r'"[^"\n]*"|[%\w.]+|\s+|.')


class TooSlow(BaseException):
    pass


def mutate_bytes(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        # Headers lie at both ends.
        at = rng.choice([rng.randint(0, len(data)), rng.randrange(80), -rng.randrange(1, 600)])
        count = rng.choice([1, 1, 1, 2, 4, 8])
        match rng.randrange(8):
            case 0:
                del data[at:]
            case 1:
                data[at:at] = rng.randbytes(count)
            case 2:
                del data[at : at + count]
            case _:
                data[at : at + count] = rng.choice([rng.randbytes(count), b"\xff" * count])
    return bytes(data)


def mutate_text(rng, text):
    """Mostly swaps a token for another of its kind, so that the text gets past the parser."""
    tokens = _TOKEN.findall(text)
    words = [n for n, x in enumerate(tokens) if len(x.strip()) > 1 or x.isalnum()]
    for _ in range(rng.choice([1, 1, 2, 3])):
        old = tokens[at := rng.choice(words)]
        match rng.randrange(10):
            case 0:
                tokens[rng.randrange(len(tokens))] = rng.choice(["", *'?é\0-"*([{', "none", "//"])
            case 1:
                tokens[rng.randrange(len(tokens))] *= rng.choice([2, 3, 3000])
            case 2:
                tokens[at] = rng.choice(tokens)
            case _ if old.isdigit():
                tokens[at] = str(rng.choice(NUMBERS))
            case _:
                kind = old[:1], "." in old
                tokens[at] = rng.choice([x for x in tokens if (x[:1], "." in x) == kind])
    lines = "".join(tokens).split("\n")
    if rng.random() < 0.1:
        lines[rng.randrange(len(lines))] = rng.choice(["", *lines])
    return "\n".join(lines)


def mutate_json(rng, text):
    places, stack = [], [document := json.loads(text)]
    while stack:
        holder = stack.pop()
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            stack += [holder[key]] * isinstance(holder[key], dict | list)
    holder, key = rng.choice(places)
    alike = [x[k] for x, k in places if k == key]
    match rng.randrange(8):
        case 0:
            del holder[key]
        case 1:
            holder[key] = rng.choice([None, [], {}, "", True, [holder[key]] * 40, float("nan")])
        case 2 | 3 | 4 if isinstance(holder[key], int | float):
            holder[key] = rng.choice(NUMBERS)
        case _:
            holder[key] = copy.deepcopy(rng.choice(alike))
    return json.dumps(document)


def _call(executable, rng):
    size = rng.randrange(4)
    shapes = [[n if isinstance(n, int) else size for n in x.shape] for x in executable.inputs]
    if all(np.prod([max(n, 1) for n in shape], dtype=float) < 1e6 for shape in shapes):
        executable(*(np.ones(shape, x.dtype) for shape, x in zip(shapes, executable.inputs)))


def _use(program, name, rng, run=True):
    """Past `sym.checked`, IR is trusted to check its own indices. A loop may rightly never end."""
    text = str(program)
    if name in UNCOMPILED:
        compiler.primitives_of(program)
    else:
        executable = anyshape.compile(program, threads=1)
        if run and "while" not in text:
            _call(executable, rng)


@cache
def _program(name):
    return anyshape.load(CORPUS / name)


@cache
def _ir(name, stage):
    """The model as imported, as primitives, as groups, or as kernels and a host function."""
    optimisations, lowering = (target := target_named()).optimisations(), target.lowering()
    steps = [[], pipeline.to_primitives(), optimisations, lowering[:2]][: stage + 1]
    module = _program(name).module.clone()
    return print_module(pipeline.run_passes([x for part in steps for x in part], module))


@cache
def _artifact(name):
    artifact.write(file := io.BytesIO(), anyshape.compile(_program(name))._artifact)
    return file.getvalue()


def size_text(rng, folder):
    size = parse_dim(mutate_text(rng, rng.choice(SIZES)))
    assert parse_dim(str(size)) == size


def _export(folder, name, program=bytes, parameters=bytes):
    (folder / "model.json").write_bytes(program((CORPUS / name / "model.json").read_bytes()))
    if (path := CORPUS / name / "model.pdiparams").exists():
        (folder / path.name).write_bytes(parameters(path.read_bytes()))
    return anyshape.load(folder)


def paddle_json(rng, folder):
    def mutate(data):
        return mutate_bytes(rng, data) if rng.random() < 0.1 else mutate_json(rng, data).encode()

    name = rng.choice(MODELS + UNCOMPILED)
    _use(_export(folder, name, program=mutate), name, rng)


def paddle_parameters(rng, folder):
    name = rng.choice(["layer_norm", "control_flow", "bias_gelu"])
    _export(folder, name, parameters=lambda data: mutate_bytes(rng, data))


def ir_text(rng, folder):
    name = rng.choice(MODELS + UNCOMPILED)
    stage = rng.choice([0, 0, 0, 1, 2, 3] if name in MODELS else [0])
    (folder / "model.mlir").write_text(mutate_text(rng, _ir(name, stage)), "utf-8")
    program = anyshape.load(folder / "model.mlir")
    program.weights = _program(name).weights
    _use(program, name, rng, run=not stage)


def artifact_bytes(rng, folder):
    """What still opens must give the same results."""
    name = rng.choice(MODELS[:2])
    (folder / "model").write_bytes(mutate_bytes(rng, _artifact(name)))
    executable, case = (
        anyshape.load_executable(folder / "model"),
        np.load(CORPUS / name / "io_1.npz"),
    )
    found = executable(*(case[f"in_{n}"] for n in range(len(executable.inputs))))
    np.testing.assert_allclose(found[0], case["out_0"], rtol=1e-4, atol=1e-4)


def artifact_manifest(rng, folder):
    """With right checksums. Its code is marked as foreign, since native code is trusted."""
    old = zipfile.ZipFile(io.BytesIO(_artifact(MODELS[1])))
    with zipfile.ZipFile(folder / "model", "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if name.endswith(".json"):
                data = mutate_json(rng, json.dumps(json.loads(data) | {"triple": "foreign"}))
            new.writestr(name, data)
    _call(anyshape.load_executable(folder / "model"), rng)


READERS = [size_text, paddle_json, ir_text, artifact_bytes] * 4 + [paddle_parameters] * 3
READERS += [artifact_manifest]


def _stop(*_):
    raise TooSlow


def fuzz(count, first=0):
    """Caps this process's memory for good, so it is for a process of its own."""
    resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    signal.signal(signal.SIGPROF, _stop)
    warnings.simplefilter("ignore")
    tally = collections.Counter()
    for n in range(first, first + count):
        reader = READERS[n % len(READERS)]
        try:
            signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
            with tempfile.TemporaryDirectory() as folder:
                reader(random.Random(n), Path(folder))
            tally["results"] += 1
        except anyshape.Error:
            tally["errors"] += 1
        except (Exception, TooSlow):
            tally["faults"] += 1
            print(f"input {n}, {reader.__name__}: {traceback.format_exc(-3)[-900:]}", flush=True)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return tally


if __name__ == "__main__":
    print(json.dumps(tally := fuzz(*map(int, sys.argv[1:]))))
    sys.exit(tally["faults"] > 0)
