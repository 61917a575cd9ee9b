"""How long a new process takes to its first result, by where it starts from."""

import argparse
import compileall
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from workloads import WORKLOADS

_FRAME = """
import json, re, sys, time
import numpy as np
model, saved, inputs = sys.argv[1:]
xs, seconds = list(np.load(inputs).values()), None
{}
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps([time.time(), seconds, int(peak) / 1024, float(np.abs(y[0]).mean())]))
"""
_PEER = """
import onnxruntime
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
y = session.run(None, {spec.name: x for spec, x in zip(session.get_inputs(), xs)})
"""
_SAVED = """
import anyshape
y = anyshape.load_executable(saved)(*xs)
"""
_COMPILED = """
import anyshape
program = anyshape.load(model)
start = time.perf_counter()
exe = anyshape.compile(program)
seconds = time.perf_counter() - start
y = exe(*xs)
"""
STARTS = {
    "ONNX Runtime, from the ONNX file": (_PEER, False),
    "anyshape, from an artifact, cache empty": (_SAVED, False),
    "anyshape, from an artifact": (_SAVED, True),
    "anyshape, from the ONNX file, cache empty": (_COMPILED, False),
    "anyshape, from the ONNX file": (_COMPILED, True),
}
"""The script of each, and whether it finds the cache that the one before it has left."""


def measure(script, cache, *args):
    """Seconds in all and in `compile`, peak MiB, and a digest of the result."""
    command = [sys.executable, "-P", "-c", _FRAME.format(script), *args]
    start = time.time()
    out = subprocess.check_output(command, env=os.environ | {"ANYSHAPE_CACHE_DIR": cache})
    end, *rest = json.loads(out)
    return end - start, *rest


def race(workload, rounds):
    found = {name: [] for name in STARTS}
    with tempfile.TemporaryDirectory() as folder:
        args = workload.onnx(), f"{folder}/model.anyshape", f"{folder}/inputs.npz"
        np.savez(args[2], *workload.arrays(next(iter(workload.rows))))
        measure(f"{_COMPILED}exe.save(saved)", cache := folder, *args)
        for _ in range(rounds):
            for name, (script, warm) in STARTS.items():
                cache = cache if warm else tempfile.mkdtemp(dir=folder)
                found[name].append(measure(script, cache, *args))
    digests = [run[3] for runs in found.values() for run in runs]
    np.testing.assert_allclose(digests, digests[0], rtol=1e-4)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="minilm", choices=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    # Installing a wheel does this, and so the peer has had it done.
    for module in Path(importlib.util.find_spec("anyshape").origin).parent.glob("*/__init__.py"):
        compileall.compile_dir(module.parent, quiet=1)
    print(
        "| Start | First result | Of that, in `compile` | Peak memory |\n| --- | --- | --- | --- |"
    )
    for name, runs in race(WORKLOADS[args.workload], args.rounds).items():
        total, inner, peak, _ = (statistics.median(x or 0 for x in xs) for xs in zip(*runs))
        print(f"| {name} | {total:.2f} s | {f'{inner:.2f} s' if inner else ''} | {peak:.0f} MiB |")


if __name__ == "__main__":
    main()
