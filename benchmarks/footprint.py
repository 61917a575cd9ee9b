"""Each model's cold start against an earlier revision's, and its memory against ONNX Runtime's."""

import argparse
import compileall
import importlib.util
import io
import json
import os
import pickle
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
from workloads import PUBLISHED, WORKLOADS

MODELS = {
    k: x for k, x in (WORKLOADS | PUBLISHED).items() if x.group == "model" and k != "minilm_file"
}
PACKAGE = Path(importlib.util.find_spec("anyshape").origin).parent

_FRAME = """
import json, pickle, re, sys, time
import numpy as np
model, saved, inputs = sys.argv[1:]
rows = pickle.load(open(inputs, "rb"))
{}
digest, end = float(np.abs(run(rows[0])[0]).mean()), time.time()
status = lambda x: int(re.search(x + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
resident = status("VmRSS")
for xs in rows[1:] * 2:
    run(xs)
print(json.dumps(dict(end=end, digest=digest, resident=resident, peak=status("VmHWM"))))
"""
_PEER = """
import onnxruntime
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
run = lambda xs: session.run(None, {spec.name: x for spec, x in zip(session.get_inputs(), xs)})
"""
_SAVED = """
import anyshape
exe = anyshape.load_executable(saved)
run = lambda xs: exe(*xs)
"""
_COMPILED = """
import anyshape
exe = anyshape.compile(anyshape.load(model))
run = lambda xs: exe(*xs)
"""


def measure(script, *args, path=""):
    """Runs a new process with an empty cache. Gives nothing if it fails."""
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"ANYSHAPE_CACHE_DIR": cache, "PYTHONPATH": path}
        start = time.time()
        command = [sys.executable, "-P", "-c", _FRAME.format(script), *map(str, args)]
        done = subprocess.run(command, env=env, capture_output=True, check=not path)
    if done.returncode:
        return None
    found = json.loads(done.stdout)
    return found | {"seconds": found["end"] - start}


def row(workload, folder, earlier, rounds):
    first, every = (
        (workload.onnx(), folder / "model.anyshape", folder / name) for name in ("first", "every")
    )
    arrays = [workload.arrays(x) for x in workload.rows]
    first[2].write_bytes(pickle.dumps(arrays[:1]))
    every[2].write_bytes(pickle.dumps(arrays))
    measure(f"{_COMPILED}exe.save(saved)", *first)
    saved, peer = measure(_SAVED, *every), measure(_PEER, *every)
    starts = [[measure(_COMPILED, *first, path=x) for x in ("", earlier)] for _ in range(rounds)]
    digests = [x["digest"] for pair in ([saved], *starts) for x in pair if x]
    np.testing.assert_allclose(digests, peer["digest"], rtol=1e-3)
    now, before = (all(xs) and statistics.median(x["seconds"] for x in xs) for xs in zip(*starts))
    cells = [f"{now:.2f} s", *([f"{before:.2f} s", f"{now / before:.2f}"] if before else ["-"] * 2)]
    memory = starts[0][0]["resident"], saved["peak"], peer["peak"]
    return [workload.name, *cells, *(f"{x:.0f} MiB" for x in memory)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--against", default="6dfb009", help="default: the last release")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print("| Model | Cold start | Earlier | Share | After a compile | Peak | ONNX Runtime's |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", args.against], cwd=PACKAGE)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(f"{folder}/anyshape", filter="data")
        # Installing a wheel does this, and so the peer has had it done.
        for package in PACKAGE, Path(folder, "anyshape"):
            for module in package.glob("*/__init__.py"):
                compileall.compile_dir(module.parent, quiet=1)
        for name in args.models or MODELS:
            print(
                f"| {' | '.join(row(MODELS[name], Path(folder), folder, args.rounds))} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
