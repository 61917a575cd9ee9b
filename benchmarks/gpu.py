"""Races anyshape against PyTorch, eager and compiled, on one GPU.

    python benchmarks/gpu.py [--only softmax,encoder] [--types f32,bf16] [--json FILE]

Each engine compiles once for all sizes. `call` is the wall time of one call among many that are
issued back to back. `device` is the same calls replayed from a CUDA graph, without the host.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

# Kernels are compiled side by side, but Inductor must tune them on an idle GPU.
os.environ["TORCHINDUCTOR_AUTOTUNE_LOCAL_CACHE"] = "0"
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"

import anyshape
import torch
from anyshape.frontend.torch.exported import import_exported
from workloads import WORKLOADS

TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
MATRICES = [(16384, 4096), (65537, 1000), (64, 131072), (8, 768)]
LARGE, TINY = 120 << 20, 1 << 20
ROTATED_BYTES = 256 << 20
"""Inputs take turns, and together are several times the L2 cache."""


class Race(NamedTuple):
    """`shapes` spells the inputs, where each letter is a dynamic dim. A row lists their values."""

    group: str
    shapes: list
    rows: list


RC = "r", "c"
RACES = {
    "softmax": Race("kernel", [RC], MATRICES),
    "column_sum": Race("kernel", [RC], MATRICES),
    "exp_subtract": Race("kernel", [RC, ("c",)], MATRICES),
    "swiglu": Race("kernel", [RC, RC], MATRICES),
    "add_layer_norm": Race("kernel", [RC, RC, ("c",), ("c",)], MATRICES),
    "rms_norm": Race("kernel", [RC, ("c",)], MATRICES),
    "bias_gelu": Race("kernel", [RC, ("c",)], MATRICES),
    "rotary": Race(
        "kernel",
        [("b", "h", "s", 64), ("s", 64), ("s", 64)],
        [(8, 32, 4096), (2, 8, 65537), (2, 1024, 64), (2, 6, 8)],
    ),
    "linear_gelu": Race("product", [("r", 384)], [(16384,), (8,)]),
    "attention": Race("product", [("b", "h", "s", 64)] * 3, [(8, 12, 512), (2, 12, 127)]),
    "encoder": Race("model", [("b", "s", 768)], [(8, 128), (2, 37), (32, 512)]),
}


class Layer(torch.nn.Module):
    """One layer of BERT-base."""

    def __init__(self, width=768, heads=12):
        super().__init__()
        sizes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
        self.linears = torch.nn.ModuleList(torch.nn.Linear(*pair) for pair in sizes)
        self.norms = torch.nn.ModuleList(torch.nn.LayerNorm(width) for _ in range(2))
        self.heads = heads

    def forward(self, x):
        (project, join, up, down), functional = self.linears, torch.nn.functional
        q, k, v = project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = self.norms[0](x + join(attended))
        return self.norms[1](x + down(functional.gelu(up(x))))


def module_of(name, dtype):
    torch.manual_seed(0)
    is_model = name == "encoder"
    made = (
        torch.nn.Sequential(*(Layer() for _ in range(6))) if is_model else WORKLOADS[name].module()
    )
    return made.eval().requires_grad_(False).to(dtype)


def inputs_of(name, sizes, dtype, device="cuda"):
    shapes = RACES[name].shapes
    letters = dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, str))
    known = dict(zip(letters, sizes))
    return [torch.randn([known.get(n, n) for n in x], dtype=dtype, device=device) for x in shapes]


def program_of(name, dtype):
    shapes, examples = RACES[name].shapes, inputs_of(name, range(3, 9), dtype, "cpu")
    dynamic = torch.export.Dim.DYNAMIC
    axes = tuple({a: dynamic for a, n in enumerate(x) if isinstance(n, str)} for x in shapes)
    axes = axes if name == "encoder" else (axes,)
    module = module_of(name, dtype)
    return import_exported(torch.export.export(module, tuple(examples), dynamic_shapes=axes))


def torch_compiled(module):
    torch.compiler.reset()
    return torch.compile(module, dynamic=True)


@torch.no_grad()
def prepare(name, kind, folder):
    """Saves our executable, and leaves Inductor's kernels in its cache."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    anyshape.compile(program_of(name, TYPES[kind]), "cuda").save(folder / f"{name}.{kind}")
    run = torch_compiled(module_of(name, TYPES[kind]).cuda())
    for sizes in RACES[name].rows:
        run(*inputs_of(name, sizes, TYPES[kind]))


def _median(work, calls, rounds):
    seconds = []
    for _ in range(rounds):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds) / calls * 1e6


def _device_time(work):
    """Microseconds for work that was queued behind a delay, so that the host adds no gaps."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(30_000_000)
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e3


def measure(run, sets):
    """Microseconds for each call, from Python and on the device alone."""

    def many(count):
        for n in range(count):
            run(*sets[n % len(sets)])

    many(3)
    count = min(max(int(6000 / _median(lambda: many(4), 4, 1)), 4), 300)
    call = _median(lambda: many(count), count, 5)
    times = [_device_time(lambda: many(min(count, 16))) for _ in range(5)]
    return {"call": call, "device": statistics.median(times) / min(count, 16)}


def copy_bandwidth():
    """Bytes read and written in a microsecond, by the driver's copy of 1 GB."""
    source, target = torch.randn(2, 1 << 28, device="cuda")
    return 2 * source.nbytes / measure(target.copy_, [[source]])["call"]


def input_sets(name, sizes, dtype):
    first = inputs_of(name, sizes, dtype)
    size = sum(x.nbytes for x in first)
    more = ROTATED_BYTES // size if size > TINY else 0
    return [first, *(inputs_of(name, sizes, dtype) for _ in range(min(more, 15)))]


def race(name, kind, folder, prepared):
    prepared.result()
    module = module_of(name, TYPES[kind]).cuda()
    exact = module_of(name, TYPES[kind]).cuda().float()
    ours = anyshape.load_executable(folder / f"{name}.{kind}")
    engines = {"anyshape": ours, "eager": module, "compiled": torch_compiled(module)}
    for sizes in RACES[name].rows:
        sets = input_sets(name, sizes, TYPES[kind])
        (found,), expected = ours(*sets[0]), exact(*(x.float() for x in sets[0]))
        error = ((found - expected).norm() / expected.norm()).item()
        if not error < (1e-5 if kind == "f32" else 2e-2):
            raise ArithmeticError(f"at {sizes} it is off by {error}")
        row = {"name": name, "type": kind, "sizes": sizes, "group": RACES[name].group}
        row["bytes"] = found.nbytes + sum(x.nbytes for x in sets[0])
        del found, expected
        yield row | {engine: measure(run, sets) for engine, run in engines.items()}


def lead(row, clock):
    """The faster peer's time over ours."""
    return min(row[x][clock] for x in ("eager", "compiled")) / row["anyshape"][clock]


def line(row, bandwidth):
    times = [
        f"{row[x]['call']:.1f} / {row[x]['device']:.1f}" for x in ("anyshape", "eager", "compiled")
    ]
    share = row["bytes"] / row["anyshape"]["device"] / bandwidth
    cells = [row["name"], row["type"], " x ".join(map(str, row["sizes"])), *times]
    cells.append(f"{lead(row, 'call'):.2f} / {lead(row, 'device'):.2f}")
    cells.append(f"{share:.0%}" if row["group"] == "kernel" and row["bytes"] > TINY else "")
    return f"| {' | '.join(cells)} |"


def summary(rows, bandwidth):
    for title, groups in {"memory-bound": ["kernel"], "all": ["kernel", "product"]}.items():
        for clock in ("call", "device"):
            if leads := [lead(x, clock) for x in rows if x["group"] in groups]:
                mean, under = statistics.geometric_mean(leads), sum(x < 0.9 for x in leads)
                yield (
                    f"{title} kernels, by {clock} time: geometric mean {mean:.2f}x, "
                    f"least {min(leads):.2f}x, {under} of {len(leads)} rows under 0.9x"
                )
    kernels = [x for x in rows if x["group"] == "kernel"]
    if large := [
        x["bytes"] / x["anyshape"]["device"] / bandwidth for x in kernels if x["bytes"] > LARGE
    ]:
        yield f"large kernels: {min(large):.0%} to {max(large):.0%} of the copy's bandwidth"
    if tiny := [
        x["anyshape"]["call"] / x["compiled"]["call"] for x in kernels if x["bytes"] < TINY
    ]:
        yield f"tiny calls: {min(tiny):.2f} to {max(tiny):.2f} of torch.compile's time"


@torch.no_grad()
def collect(races, bandwidth, path):
    """Runs each race, and keeps `path` up to date. One that fails does not stop the others."""
    rows, failures = [], []
    for title, found in races.items():
        try:
            for row in found:
                rows.append(row)
                print(line(row, bandwidth), flush=True)
        except Exception as error:
            failures.append(f"{title}: {error}")
        if path:
            path.write_text(json.dumps({"bandwidth": bandwidth, "rows": rows, "failed": failures}))
    return rows, failures


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default=",".join(RACES))
    parser.add_argument("--types", default=",".join(TYPES))
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU, and a PyTorch that was built for CUDA")
    warnings.simplefilter("ignore")
    jobs = [(name, kind) for name in args.only.split(",") for kind in args.types.split(",")]
    with tempfile.TemporaryDirectory() as place, torch.cuda.stream(torch.cuda.Stream()):
        workers = min(len(os.sched_getaffinity(0)), torch.cuda.mem_get_info()[0] >> 32) or 1
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            prepared = {job: pool.submit(prepare, *job, Path(place)) for job in reversed(jobs)}
        bandwidth = copy_bandwidth()
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
        print(f"A copy moves {bandwidth / 1e6:.2f} TB/s. Times are call / device, in us.\n")
        print("| Workload | Type | Sizes | anyshape | Eager | torch.compile | Lead | Of copy |")
        print("|---|---|---|--:|--:|--:|--:|--:|")
        races = {" in ".join(job): race(*job, Path(place), prepared[job]) for job in jobs}
        rows, failures = collect(races, bandwidth, args.json)
    print("", *summary(rows, bandwidth), sep="\n")
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
