"""Times a step of `GroupQueryAttention` in a session against the same model spelt out."""

import statistics
import time

import anyshape
import numpy as np
import onnx.parser

HEADS, GROUPS, WIDTH, LAYERS, PAST = 9, 3, 64, 6, 4096
STATE = {f"{x}{n}": f"{x}{n}_next" for n in range(LAYERS) for x in "kv"}
CACHE = f"float[1, {GROUPS}, {{}}, {WIDTH}]"


def fused(smooth):
    nodes = "".join(
        f"""x{n + 1}, k{n}_next, v{n}_next = com.microsoft.GroupQueryAttention<num_heads={HEADS},
        kv_num_heads={GROUPS}, smooth_softmax={smooth}>(x{n}, new, new, k{n}, v{n}, last, total)"""
        + "\n"
        for n in range(LAYERS)
    )
    pasts, presents = (
        ", ".join(f"{CACHE.format(length)} {name}" for name in names)
        for length, names in (("p", STATE), ("t", STATE.values()))
    )
    text = f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
    g (float[1, s, {HEADS * WIDTH}] x0, float[1, s, {GROUPS * WIDTH}] new, int32[1] last,
       int32 total, {pasts}) => (float[1, s, ?] x{LAYERS}, {presents}) {{ {nodes} }}"""
    return anyshape.load(onnx.parser.parse_model(text))


def spelt_out():
    b = anyshape.NetBuilder()

    def heads(x):
        return b.transpose(b.reshape(x, [1, x.shape[1], x.shape[2] // WIDTH, WIDTH]), [0, 2, 1, 3])

    x, new = b.input("x0", [1, "s", HEADS * WIDTH]), b.input("new", [1, "s", GROUPS * WIDTH])
    b.input("last", [1], "int32"), b.input("total", [], "int32")
    caches = [b.concat([b.input(name, [1, GROUPS, "p", WIDTH]), heads(new)], 2) for name in STATE]
    for k, v in zip(caches[::2], caches[1::2]):
        places = b.arange(b.constant(k.shape[2] - x.shape[1]), b.constant(k.shape[2]))
        visible = b.op("causal_mask", places, keys=k.shape[2])
        y = b.op("scaled_dot_product_attention", heads(x), k, v, visible)
        x = b.reshape(b.transpose(y, [0, 2, 1, 3]), list(x.shape))
    return b.build(x, *caches, names=["y", *STATE.values()])


def main():
    rng = np.random.default_rng(0)
    first = {name: rng.standard_normal((1, GROUPS, PAST, WIDTH), "f") for name in STATE}
    x, new = (rng.standard_normal((1, 1, n * WIDTH), "f") for n in (HEADS, GROUPS))
    programs = {"spelt out": spelt_out(), "fused": fused(0), "smooth_softmax": fused(1)}
    sessions = {k: anyshape.compile(p, state=STATE).session(first) for k, p in programs.items()}
    seconds, results = {name: [] for name in sessions}, {}
    for past in range(PAST, PAST + 200):
        for name, step in sessions.items():
            start = time.perf_counter()
            (results[name],) = step(x, new, np.int32([past]), np.array(past + 1, np.int32))
            seconds[name].append(time.perf_counter() - start)
        np.testing.assert_allclose(results["fused"], results["spelt out"], 1e-3, 1e-4)
    for name, times in seconds.items():
        ratio = statistics.median(a / b for a, b in zip(times, seconds["spelt out"]))
        print(f"{name}: {1e3 * statistics.median(times):.2f} ms, {ratio:.2f} of the time")


if __name__ == "__main__":
    main()
