"""Races published ONNX files against ONNX Runtime and OpenVINO.

A transformer also runs as the file that ONNX Runtime's optimiser writes for it, there and here.
"""

import os
import statistics
import sys
from dataclasses import replace
from functools import partial

from engines import ENGINES
from machine import Limits
from race import race
from workloads import PUBLISHED, work_of

PEERS = {
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "onnxruntime+": "ONNX Runtime, optimised",
}


def on_optimised(engine, workload, threads):
    return ENGINES[engine](replace(workload, onnx=workload.optimised), threads)


ENGINES.update({f"{x}+": partial(on_optimised, x) for x in ("onnxruntime", "anyshape")})

if __name__ == "__main__":
    print("| Model | Sizes | anyshape | Fastest peer | Ratio | Share | Optimised file |")
    print("|---|---|---|---|---|---|---|")
    ratios, threads = [], len(os.sched_getaffinity(0))
    for name in sys.argv[1:] or PUBLISHED:
        engines = ["onnxruntime", "openvino", "anyshape"]
        if PUBLISHED[name].optimised:
            PUBLISHED[name].optimised()
            engines += ["onnxruntime+", "anyshape+"]
        found = race(name, engines, threads, 5, cold=False)
        limits = Limits.of(threads)
        for (row, result), work in zip(found["rows"].items(), work_of(PUBLISHED[name])):
            seconds = result["seconds"]
            if error := result["wrong"].get("anyshape"):
                print(f"| {name} | {row} | differs from ONNX Runtime by {error:.0e} | | | | |")
                continue
            ours, peer = seconds["anyshape"], min(PEERS.keys() & seconds.keys(), key=seconds.get)
            ratios.append(seconds[peer] / ours)
            own = f"{ours / seconds['anyshape+']:.2f}x" if "anyshape+" in seconds else ""
            cells = f"{1e3 * ours:.3g} ms | {PEERS[peer]} | {ratios[-1]:.2f}x"
            print(f"| {name} | {row} | {cells} | {limits.share(ours, *work)} | {own} |", flush=True)
    print(
        f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}x. Lowest: {min(ratios):.2f}x."
    )
