"""Exported models: an object file against Python and ONNX Runtime's C library, and a WebAssembly
module against onnxruntime-web in Node. Each run is a new process with one thread.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import anyshape
import numpy as np
from workloads import PUBLISHED

SOURCES = Path(__file__).with_suffix("")
MODELS = ["minilm_file", "mobilenet", "ocr_recogniser"]
COLUMNS = [
    "Model", "Sizes", "Object", "Module", "C", "Against Python",
    "First result, against ONNX Runtime", "Node", "Against onnxruntime-web", "Loading, against it",
]  # fmt: skip
_PYTHON = """
import json, sys, time
import anyshape, numpy as np
exe, seconds = anyshape.load_executable("net.anyshape"), []
xs = list(np.load("inputs.npz").values())
for _ in range(int(sys.argv[1])):
    start = time.perf_counter()
    y = exe(*xs)[0]
    seconds.append(time.perf_counter() - start)
y.tofile("output.bin")
print(json.dumps({"call": min(seconds)}))
"""


def build(folder, workload, args):
    """The command of each engine, which takes the number of calls."""
    exe = anyshape.compile(anyshape.load(model := workload.onnx()), threads=1)
    exe.save(folder / "net.anyshape")
    exe.export(folder / "net")
    exe.export(folder / "web", "wasm")
    compiler = ["cc", "-O2", "-I.", SOURCES / "run.c", "-lm", "-pthread"]
    subprocess.run([*compiler, "net.o", "-o", "ours"], cwd=folder, check=True)
    engines = {
        "Python": [sys.executable, "-P", "-c", _PYTHON],
        "C": ["./ours", "net.weights"],
        "Node": ["node", SOURCES / "run.mjs", folder / "web.mjs", ""],
        "onnxruntime-web": ["node", SOURCES / "run.mjs", model, args.modules],
    }
    if home := args.onnxruntime and args.onnxruntime.resolve():
        flags = [f"-I{next(home.rglob('onnxruntime_c_api.h')).parent}", f"-L{home}/lib"]
        flags += ["-DPEER", "-lonnxruntime", f"-Wl,-rpath,{home}/lib"]
        subprocess.run([*compiler, *flags, "-o", "peer"], cwd=folder, check=True)
        engines["ONNX Runtime"] = ["./peer", model]
    return exe, engines


def write_inputs(folder, exe, arrays):
    """The runners read a line for each input: its name, bits, rank and shape."""
    np.savez(folder / "inputs.npz", *arrays)
    lines = []
    for n, (spec, x) in enumerate(zip(exe.inputs, arrays, strict=True)):
        assert x.dtype in (np.float32, np.int64)
        x.tofile(folder / f"input{n}.bin")
        lines.append(" ".join(map(str, [spec.name, 8 * x.itemsize, x.ndim, *x.shape])))
    (folder / "inputs.txt").write_text("\n".join(lines))


def race(folder, engines, expected, args):
    """The median of each of an engine's times, in seconds."""
    found = {name: [] for name in engines}
    for _ in range(args.rounds):
        for name, command in engines.items():
            found[name].append(
                json.loads(subprocess.check_output([*command, str(args.calls)], cwd=folder))
            )
            output = np.fromfile(folder / "output.bin", np.float32).reshape(expected.shape)
            np.testing.assert_allclose(
                output, expected, atol=1e-3 * abs(expected).max(), err_msg=name
            )
    return {
        name: {key: statistics.median(x[key] for x in runs) for key in runs[0]}
        for name, runs in found.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--rows", type=int, help="how many of each model's sizes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--calls", type=int, default=12)
    parser.add_argument("--onnxruntime", type=Path, help="the prefix of its C header and library")
    parser.add_argument("--modules", type=Path, help="where npm has installed onnxruntime-web")
    args, ratios = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not args.modules:
            subprocess.run(
                ["npm", "install", "--silent", "--prefix", name, "onnxruntime-web"], check=True
            )
        args.modules = (args.modules or folder).resolve()
        print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
        for model in args.models:
            exe, engines = build(folder, workload := PUBLISHED[model], args)
            sizes = [f"{(folder / x).stat().st_size / 1000:.0f} KB" for x in ("net.o", "web.wasm")]
            for row in list(workload.rows)[: args.rows]:
                write_inputs(folder, exe, arrays := workload.arrays(row))
                times = race(folder, engines, exe(*arrays)[0], args)
                c, node, web = times["C"], times["Node"], times["onnxruntime-web"]
                peer = times.get("ONNX Runtime")
                ratios.append(web["call"] / node["call"])
                cells = [
                    f"{1e3 * c['call']:.3g} ms",
                    f"{times['Python']['call'] / c['call']:.2f}x",
                    f"{peer['first'] / c['first']:.2f}x" if peer else "",
                    f"{1e3 * node['call']:.3g} ms",
                    f"{ratios[-1]:.2f}x",
                    f"{web['load'] / node['load']:.1f}x",
                ]
                print("|", " | ".join([model, row, *sizes, *cells]), "|", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"\nAgainst onnxruntime-web, geometric mean: {mean:.2f}x. Lowest: {min(ratios):.2f}x.")


if __name__ == "__main__":
    main()
