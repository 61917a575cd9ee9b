"""Races quantised and bf16 models, and prints the tables of docs/precision.md."""

import argparse
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import machine
import numpy as np
from race import race
from workloads import NARROW, WORKLOADS, work_of

ERROR_MARGIN = 1.25
"""A row counts only if anyshape's error is at most this many times that of the peer."""


def _peers(workload):
    """PyTorch cannot read the quantised files, and ONNX Runtime has no bf16 on a CPU."""
    if workload.precision != "bf16":
        return ["onnxruntime", "openvino"]
    return ["openvino", "eager"] if machine.has_bf16() else ["openvino"]


def models(names, threads, rounds):
    print("| Model | Size | anyshape, ms | Fastest peer, ms | Ratio | Share | Error | The peer's |")
    print("|---|---|---|---|---|---|---|---|")
    ratios = []
    for name in names:
        found = race(
            name, ["exact", "anyshape", *_peers(NARROW[name])], threads, rounds, cold=False
        )
        limits = machine.Limits.of(threads, "bf16" if NARROW[name].precision == "bf16" else "int8")
        for (size, row), work in zip(found["rows"].items(), work_of(NARROW[name])):
            seconds, errors = row["seconds"], row["errors"]
            ours, peer = seconds.pop("anyshape"), min(seconds, key=seconds.get)
            counts = errors["anyshape"] <= ERROR_MARGIN * errors[peer]
            ratios += [seconds[peer] / ours] if counts else []
            ratio = f"{seconds[peer] / ours:.2f}x" if counts else f"({seconds[peer] / ours:.2f}x)"
            times = f"{ours * 1e3:.3g} | {peer} {seconds[peer] * 1e3:.3g}"
            errors = f"{errors['anyshape']:.1e} | {errors[peer]:.1e}"
            share = limits.share(ours, *work)
            print(f"| {name} | {size} | {times} | {ratio} | {share} | {errors} |", flush=True)
    if ratios:
        print(f"\nGeometric mean of the rows that count: {statistics.geometric_mean(ratios):.2f}x")


def _least_seconds(call, rounds=15):
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def _linear(weight, dtype, threads, **options):
    import anyshape

    b = anyshape.NetBuilder()
    x, w = b.input("x", ["rows", len(weight)], dtype), b.constant(weight)
    if dtype == "uint8":
        x, w = (b.op("cast", y, dtype="int32") for y in (x, w))
    return anyshape.compile(b.build(x @ w), threads=threads, **options)


def _share(work, unit, rate, limit):
    print(f"| {work} | {rate / 1e9:.3g} {unit} | {limit / 1e9:.3g} | {rate / limit:.0%} |")


def limits(threads):
    rng, side = np.random.default_rng(0), 2048
    print("\n| Work | Rate | Limit | Share |\n|---|---|---|---|")
    for precision, dtype in (("int8", "uint8"), ("bf16", "float32")):
        weight = rng.integers(-128, 128, (side, side)).astype("int8" if dtype == "uint8" else dtype)
        exe = _linear(weight, dtype, threads, precision="bf16" if precision == "bf16" else None)
        x = rng.integers(0, 256, (side, side)).astype(dtype)
        rate = 2 * side**3 / _least_seconds(lambda: exe(x))  # noqa: B023
        peak = machine.peak_flops(threads, precision)
        _share(f"{precision} product of {side}", "Gop/s", rate, peak)
    weight, x = rng.standard_normal((4096, 65536), np.float32), np.ones((1, 4096), np.float32)
    for weights, bits in (("int8", 8.5), ("int4", 4.5)):
        exe = _linear(weight, "float32", threads, weights=weights)
        rate = weight.size * bits / 8 / _least_seconds(lambda: exe(x))  # noqa: B023
        peak = machine.read_bandwidth(threads)
        _share(f"one row by {weights} weights", "GB/s", rate, peak)


def few_tokens(threads, counts=range(1, 9)):
    """On weights that are too large for the caches."""
    weight = np.random.default_rng(0).standard_normal((2048, 65536), np.float32)
    print(f"\n| Milliseconds for tokens | {' | '.join(map(str, counts))} |")
    print("|---" * (1 + len(counts)) + "|")
    for weights in ("bf16", "int8", "int4"):
        exe = _linear(weight, "float32", threads, weights=weights)
        calls = [partial(exe, np.ones((n, len(weight)), np.float32)) for n in counts]
        seconds = np.median([[_least_seconds(x, 1) for x in calls] for _ in range(21)], axis=0)
        print(f"| {weights} | {' | '.join(f'{1e3 * x:.1f}' for x in seconds)} |")


def _saved_bytes(executable):
    with tempfile.TemporaryDirectory() as folder:
        executable.save(path := Path(folder) / "model.anyshape")
        return path.stat().st_size


def sizes():
    import anyshape

    print("\n| Model | File, MB | Saved executable, MB |\n|---|---|---|")
    for name, workload in NARROW.items():
        if workload.precision == "f32":
            saved = _saved_bytes(anyshape.compile(anyshape.load(path := workload.onnx())))
            print(f"| {name} | {path.stat().st_size / 1e6:.1f} | {saved / 1e6:.1f} |")


def settings(threads):
    import anyshape

    print("\n| Model | Setting | Speed | Error | Saved, MB |\n|---|---|---|---|---|")
    choices = [{"precision": "bf16"}, *({"weights": x} for x in ("bf16", "int8", "int4"))]
    for name, row in (("minilm", "1 x 128"), ("distilgpt2", "1 x 16")):
        program, xs = anyshape.load(WORKLOADS[name].onnx()), WORKLOADS[name].arrays(row)
        plain = anyshape.compile(program, threads=threads)
        exact = plain(*xs)[0]
        for options in choices:
            exe = anyshape.compile(program, threads=threads, **options)
            error = np.linalg.norm(exe(*xs)[0] - exact) / np.linalg.norm(exact)
            speed = statistics.median(
                _least_seconds(lambda: plain(*xs), 3) / _least_seconds(lambda: exe(*xs), 3)  # noqa: B023
                for _ in range(7)
            )
            ((key, value),) = options.items()
            saved = _saved_bytes(exe) / 1e6
            print(
                f'| {name}, {row} | `{key}="{value}"` | {speed:.2f}x | {error:.1e} | {saved:.0f} |'
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(NARROW)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    models(args.workloads or NARROW, args.threads, args.rounds)
    if not args.workloads:
        limits(args.threads)
        few_tokens(args.threads)
        sizes()
        settings(args.threads)


if __name__ == "__main__":
    main()
