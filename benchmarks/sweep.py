"""Races each family of ONNX ops against the peers, at a realistic size and at ten times that."""

import argparse
import math
import os
import re
import statistics
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from engines import ENGINES
from machine import Limits
from op_cases import CASES, Input
from race import TOLERANCE, Engine, Worker

SCALES = 1, 10
F64_TOLERANCE = 1e-9
"""OpenVINO computes f64 in f32, which is other work."""


def write_model(case, path):
    import onnx
    from onnx import helper

    names = ["" if x is None else f"in{n}" for n, x in enumerate(case.operands)]
    inputs, constants = [], []
    for name, x in zip(names, case.operands):
        if isinstance(x, Input):
            element = helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
            inputs.append(helper.make_tensor_value_info(name, element, x.dims))
        elif name:
            constants.append(onnx.numpy_helper.from_array(np.asarray(x), name))
    outputs = [onnx.ValueInfoProto(name=f"out{n}") for n in range(case.outputs)]
    node = helper.make_node(case.kind, names, [x.name for x in outputs], **case.attrs)
    opset = helper.make_opsetid("", 23 if case.kind in ("Attention", "RMSNormalization") else 21)
    graph = helper.make_graph([node], "sweep", inputs, outputs, constants)
    onnx.save(
        onnx.shape_inference.infer_shapes(
            helper.make_model(graph, opset_imports=[opset], ir_version=10)
        ),
        path,
    )


def arrays(case, scale):
    rng, sizes = np.random.default_rng(0), case.sizes | {"n": case.sizes["n"] * scale}
    inputs = (x for x in case.operands if isinstance(x, Input))
    return [np.asarray(x.draw(rng, [sizes.get(n, n) for n in x.dims]), x.dtype) for x in inputs]


def flops(case, scale, moved):
    """Of a product or a convolution whose inputs and output have `moved` bytes, and else 0."""
    if case.kind not in ("MatMul", "Gemm", "Conv"):
        return 0
    sizes = case.sizes | {"n": case.sizes["n"] * scale}
    shapes = [
        [sizes.get(n, n) for n in x.dims] if isinstance(x, Input) else x.shape
        for x in case.operands
    ]
    inputs = [math.prod(shape) for shape, x in zip(shapes, case.operands) if isinstance(x, Input)]
    results = moved // np.dtype(case.operands[0].dtype).itemsize - sum(inputs)
    depth = shapes[0][0 if case.attrs.get("transA") else -1]
    return 2 * results * (math.prod(shapes[1][1:]) if case.kind == "Conv" else depth)


class _Sweeper(Engine):
    def start(self, engine, name, path, threads):
        self.workload = SimpleNamespace(
            onnx=lambda: path,
            precision="f32",
            exact=None,
            arrays=lambda scale: arrays(CASES[name], scale),
        )
        self.bind = ENGINES[engine](self.workload, threads)


def race_case(name, workers, folder, threads, rounds):
    """For each scale, the seconds of each engine that runs the case and gives the right results.

    With them come the flops and the bytes of the inputs and outputs.
    """
    write_model(CASES[name], path := folder / "model.onnx")
    ready = {}
    for engine, worker in workers.items():
        try:
            worker.ask("start", engine, name, path, threads)
            ready[engine] = worker
        except RuntimeError:
            if engine != "openvino":
                raise
    for scale in SCALES:
        right = {}
        for engine, worker in ready.items():
            try:
                error, moved = worker.ask("choose", scale, folder / "reference.npz")
            except RuntimeError:
                error = np.inf
            if error <= (F64_TOLERANCE if "f64" in name else 10 * TOLERANCE):
                right[engine] = worker
            elif engine != "openvino":
                raise RuntimeError(f"{name}: {engine} is wrong by {error}")
        (folder / "reference.npz").unlink()
        bursts = [{k: worker.ask("burst")[0] for k, worker in right.items()} for _ in range(rounds)]
        seconds = {engine: statistics.median(x[engine] for x in bursts) for engine in right}
        yield seconds, flops(CASES[name], scale, moved), moved


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the names")
    parser.add_argument("--peers", default="onnxruntime,openvino", help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    limits = Limits.of(args.threads)
    workers = {x: Worker(None, _Sweeper) for x in [*args.peers.split(","), "anyshape"]}
    ratios, growths = [], []
    print("| Case | anyshape | Ratio | Share | At ten times | Ratio | Share |")
    print("|---|---|---|---|---|---|---|")
    try:
        with tempfile.TemporaryDirectory() as folder:
            for name in (x for x in CASES if re.search(args.pattern, x)):
                cells, own = [], []
                rows = race_case(name, workers, Path(folder), args.threads, args.rounds)
                for seconds, work, moved in rows:
                    own.append(seconds.pop("anyshape"))
                    peer = min(seconds, key=seconds.get)
                    ratios.append(seconds[peer] / own[-1])
                    cells += [f"{own[-1] * 1000:.3g} ms", f"{ratios[-1]:.2f}x {peer}"]
                    cells.append(limits.share(own[-1], work, copied=moved))
                growths.append(own[1] / own[0])
                print(f"| {name} | {' | '.join(cells)} |", flush=True)
    finally:
        for worker in workers.values():
            worker.process.kill()
    print(f"\nGeometric mean of {len(ratios)} rows: {statistics.geometric_mean(ratios):.2f}x.")
    print(f"Under 0.9x: {sum(x < 0.9 for x in ratios)}. Lowest: {min(ratios):.2f}x.")
    usual, most = statistics.median(growths), max(growths)
    print(f"Ten times the data takes {usual:.1f}x the time at the median, and {most:.1f}x at most.")


if __name__ == "__main__":
    main()
