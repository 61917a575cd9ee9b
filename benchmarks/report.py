"""Turns the results of the races into Markdown tables and a plot."""

from statistics import geometric_mean

from engines import OWN
from workloads import CLASSES

PEERS = {
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "eager": "PyTorch eager",
    "inductor": "torch.compile",
    "iree": "IREE",
}


def _duration(seconds):
    unit, name = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "us")
    return f"{seconds / unit:.3g} {name}"


def _table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _rows(results, *groups):
    for name, found in results["workloads"].items():
        if not groups or found["group"] in groups:
            yield from ((name, label, row) for label, row in found["rows"].items())


def ratio(row, peers=PEERS):
    """The fastest peer's time over ours."""
    times = [row["seconds"][peer] for peer in peers if peer in row["seconds"]]
    return min(times) / row["seconds"]["anyshape"] if times else None


def _summary(ratios):
    ratios = list(filter(None, ratios))
    return [f"{geometric_mean(ratios):.2f}x", f"{min(ratios):.2f}x"] if ratios else ["", ""]


def summary(results):
    kernels, models = (list(_rows(results, group)) for group in ("kernel", "model"))
    sets = {
        "kernels": kernels,
        "kernels, without the tiny rows": [x for x in kernels if x[1] != "tiny"],
        **{f"kernels, {size}": [x for x in kernels if x[1] == size] for size in CLASSES},
        "linear 768 x 3072": list(_rows(results, "linear")),
        "models": models,
    }
    lines = [[name, *_summary(ratio(x[2]) for x in rows)] for name, rows in sets.items()]
    tiny = [
        x[2] for x in kernels if x[1] == "tiny" and x[2]["bytes"] < 1 << 14 and not x[2]["flops"]
    ]
    lines.append(
        ["a tiny call, against ONNX Runtime", *_summary(ratio(x, ["onnxruntime"]) for x in tiny)]
    )
    for name, rows in (("kernels", kernels), ("models", models)):
        fixed = _summary(ratio(x[2], ["fixed"]) for x in rows)
        lines.append([f"{name}, against our own build for fixed sizes", *fixed])
    return _table(["Work", "Geometric mean", "Worst row"], lines)


def details(results):
    lines, limits = [], results["machine"]
    for name, _, row in _rows(results):
        seconds, own = row["seconds"], row["seconds"]["anyshape"]
        if row["flops"]:
            share = f"{row['flops'] / own / limits['flops']:.0%} of FMA"
        elif results["workloads"][name]["group"] == "kernel":
            share = f"{row['bytes'] / own / limits['bandwidth']:.0%} of copy"
        else:
            share = ""
        cells = [
            f"{seconds[x] / own:.2f}" if x in seconds else "wrong" if x in row["wrong"] else "-"
            for x in (*PEERS, "fixed")
        ]
        best = f"**{ratio(row):.2f}**" if ratio(row) else "-"
        sizes = " x ".join(map(str, row["sizes"]))
        lines.append([name, sizes, _duration(own), share, best, *cells])
    head = ["Work", "Dynamic sizes", "anyshape", "Share", "Fastest peer", *PEERS.values(), "Fixed"]
    return _table(head, lines)


def costs(results):
    lines = []
    for name, found in results["workloads"].items():
        if found["group"] == "model":
            first = [found["first"].get(x) for x in ("anyshape", "inductor")]
            peaks = [
                max((row["memory"].get(x, 0) for row in found["rows"].values()), default=0)
                for x in ("anyshape", "onnxruntime")
            ]
            gain = f"{first[1] / first[0]:.1f}x" if all(first) else "-"
            times = [_duration(x) if x else "-" for x in first]
            lines.append([name, *times, gain, *(f"{x >> 20} MB" if x else "-" for x in peaks)])
    head = ["Model", "Cold start", "torch.compile's", "Ratio", "Peak memory", "ONNX Runtime's"]
    return _table(head, lines)


def text(results):
    limits, growth = results["machine"], results["growth"]
    notes = [
        f"On {limits['threads']} threads, the machine copies {limits['bandwidth'] / 1e9:.0f} GB/s "
        f"(read and written) and peaks at {limits['flops'] / 1e9:.0f} GFLOP/s.",
        f"A graph ten times as long takes {growth['seconds']:.1f}x the time to compile, "
        f"and {growth['memory']:.1f}x the memory.",
    ]
    for engine, title in (PEERS | {x: x for x in OWN}).items():
        if failed := [name for name, x in results["workloads"].items() if engine in x["failed"]]:
            notes.append(f"{title} could not run {', '.join(failed)}.")
    return "\n\n".join([summary(results), details(results), costs(results), "\n".join(notes)])


def plot(results, path):
    import matplotlib.pyplot as plt

    rows = [x for x in _rows(results) if x[1] != "tiny" and ratio(x[2])][::-1]
    figure, axes = plt.subplots(figsize=(7, 0.19 * len(rows) + 1), layout="constrained")
    ratios = [ratio(x[2]) for x in rows]
    colours = ["#2a6fb0" if x >= 1 else "#c8553d" for x in ratios]
    axes.barh([f"{x[0]}, {x[1]}" for x in rows], [x - 1 for x in ratios], left=1, color=colours)
    axes.set_xscale("log", base=2)
    axes.set_xticks([0.8, 1, 1.5, 2, 3, 4], ["0.8", "1", "1.5", "2", "3", "4"])
    axes.set_xlabel("the fastest peer's time / anyshape's")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.tick_params(labelsize=8)
    axes.margins(y=0.01)
    figure.savefig(path, dpi=110)
