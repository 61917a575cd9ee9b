"""From a new process to the first result of an `InferenceSession`, beside ONNX Runtime's.

Each start is a process of its own, with imports. The engines take turns, on equal threads.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
from workloads import PUBLISHED

_SCRIPT = """
import importlib, json, re, sys, time
import numpy as np
library, model, threads, inputs, outputs = sys.argv[1:]
library, xs = importlib.import_module(library), np.load(inputs).values()
if model.endswith(".anyshape"):
    ys = library.load_executable(model, threads=int(threads))(*xs)
else:
    (options := library.SessionOptions()).intra_op_num_threads = int(threads)
    session = library.InferenceSession(model, options, ["CPUExecutionProvider"])
    ys = session.run(None, {spec.name: x for spec, x in zip(session.get_inputs(), xs)})
end = time.time()
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
np.save(outputs, ys[0])
print(json.dumps([end, int(peak) / 1024]))
"""


def start(library, model, threads, folder, cache):
    """The seconds, the peak in MiB, and the first output."""
    files = f"{folder}/inputs.npz", f"{folder}/output.npy"
    command = [sys.executable, "-P", "-c", _SCRIPT, library, str(model), str(threads), *files]
    began = time.time()
    out = subprocess.check_output(command, env=os.environ | {"ANYSHAPE_CACHE_DIR": cache})
    end, peak = json.loads(out)
    return end - began, peak, np.load(files[1])


def race(workload, threads, rounds):
    """The median seconds and MiB of each kind of start."""
    found = {"peer": [], "first": [], "second": [], "saved": []}
    with tempfile.TemporaryDirectory() as folder:
        model, saved = workload.onnx(), f"{folder}/model.anyshape"
        np.savez(f"{folder}/inputs.npz", *workload.arrays(next(iter(workload.rows))))
        command = [sys.executable, "-P", "-c", "from anyshape.cli.main import main; exit(main())"]
        environment = os.environ | {"ANYSHAPE_CACHE_SIZE": "0"}
        subprocess.run([*command, "compile", model, "-o", saved], env=environment, check=True)
        for _ in range(rounds):
            with tempfile.TemporaryDirectory(dir=folder) as cache:
                for kind, runs in found.items():
                    library = "onnxruntime" if kind == "peer" else "anyshape"
                    path = saved if kind == "saved" else model
                    *measured, output = start(library, path, threads, folder, cache)
                    if kind == "peer":
                        expected = output
                    assert np.linalg.norm(output - expected) <= 1e-2 * np.linalg.norm(expected)
                    runs.append(measured)
    return {kind: list(map(statistics.median, zip(*runs))) for kind, runs in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"by default all of {', '.join(PUBLISHED)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args, ratios = parser.parse_args(), []
    print("| Model | First | Second | ONNX Runtime | Ratio | Peak, saved | ONNX Runtime's |")
    print("|---|---|---|---|---|---|---|")
    for name in args.models or PUBLISHED:
        found = race(PUBLISHED[name], args.threads, args.rounds)
        ratios.append(found["second"][0] / found["peer"][0])
        seconds = " | ".join(f"{found[kind][0]:.2f} s" for kind in ("first", "second", "peer"))
        peaks = " | ".join(f"{found[kind][1]:.0f} MiB" for kind in ("saved", "peer"))
        print(f"| {name} | {seconds} | {ratios[-1]:.2f}x | {peaks} |", flush=True)
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}x. Most: {max(ratios):.2f}x.")


if __name__ == "__main__":
    main()
