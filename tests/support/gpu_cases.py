"""Programs and sizes that reach every GPU schedule and bucket, with NumPy's results in f64.

Each check takes the function that compiles, so the same ones run in simulation and on a device.
"""

import json
import random
import re
import subprocess
from typing import NamedTuple

import anyshape
import ml_dtypes
import numpy as np
import random_layers  # noqa: F401
import random_ops  # noqa: F401
from anyshape import emit
from harness import assert_close, normal
from paddle_corpus import CORPUS, runs
from random_graphs import Graph

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
TYPES |= {"i32": np.int32, "i64": np.int64, "bool": np.bool_}
_SLACK = {"f16": 2e-3, "bf16": 1.6e-2, "f32": 1e-5, "f64": 1e-13}

# Short, whole and odd rows; the longest that are held; streamed; split; many; empty.
ROWS = [(1, 1), (5, 3), (37, 24), (3, 1000), (4, 777), (2, 8192), (2, 8200), (2, 4099)]
ROWS += [(3, 40_000), (1, 33_333), (300, 8), (0, 8), (3, 0)]
COLUMNS = [(1, 1), (9, 3), (70, 256), (33, 131), (1500, 64), (9001, 5), (0, 4), (4, 0)]
PRODUCTS = [(1, 1, 1), (5, 16, 8), (33, 7, 65), (4, 0, 3), (0, 4, 3)]


class Case(NamedTuple):
    """`shapes` spells the inputs. An `i` before one makes it indices below the last size."""

    shapes: str
    build: object
    expected: object
    sizes: list
    types: str = "f32"


def _softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def _standardized(x):
    centred = x - x.sum(-1, keepdims=True) / max(x.shape[-1], 1)
    return centred / np.sqrt((centred**2).sum(-1, keepdims=True) / max(x.shape[-1], 1) + 1e-5)


def _rotated(x):
    half = x.shape[-1] // 2
    return np.concatenate([-x[..., half:], x[..., :half]], -1)


def _rotate(b, x):
    half = x.shape[-1] // 2
    low, high = b.slice(x, [0], [half], axes=[1]), b.slice(x, [half], [x.shape[-1]], axes=[1])
    return b.concat([-high, low], 1)


def _scattered(x, index, updates, add=False):
    x = x.copy()
    for place, row in zip(index, updates):
        x[place] = row + x[place] * add
    return x


def _attended(q, k, v, mask=0):
    return _softmax(q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5 + mask) @ v


def _causal(q, k, v):
    later = np.arange(k.shape[-2]) > np.arange(q.shape[-2])[:, None]
    return _attended(q, k.repeat(2, 0), v.repeat(2, 0), np.where(later, -np.inf, 0))


def _convolved(x, weight):
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3)
    )
    return np.einsum("nchwij,ocij->nohw", windows, weight)


CASES = {
    "elementwise": Case(
        "r,c c",
        lambda b, x, y: b.exp(x) - y,
        lambda x, y: np.exp(x) - y,
        [(1, 1), (3, 8), (70, 1000), (9, 777), (0, 8)],
        "f32 bf16 f16 f64",
    ),
    "undecided broadcast": Case(
        "a,b c,d",
        lambda b, x, y: x * y,
        np.multiply,
        [(3, 8, 3, 8), (3, 8, 1, 8), (3, 1, 1, 8), (1, 8, 5, 1), (2, 7, 2, 7)],
    ),
    "concat": Case("r,c", _rotate, _rotated, [(3, 16), (3, 12), (2, 7), (50, 64)], "f32 bf16"),
    "transpose": Case(
        "a,b,c",
        lambda b, x: b.transpose(x, [0, 2, 1]) + 1,
        lambda x: x.transpose(0, 2, 1) + 1,
        [(2, 32, 64), (1, 33, 5), (3, 1, 70), (0, 2, 2)],
        "f32 i64",
    ),
    "softmax": Case("r,c", lambda b, x: b.softmax(x), _softmax, ROWS, "f32 bf16 f64"),
    "softmax with hidden parts": Case(
        "r,c",
        lambda b, x: b.softmax(b.concat([x - np.inf, x], 1)),
        lambda x: _softmax(np.concatenate([x - np.inf, x], 1)),
        [(3, 4), (2, 20_000), (1, 9001)],
    ),
    "static softmax": Case("r,200", lambda b, x: b.softmax(x), _softmax, [(1,), (67,)], "f16"),
    "layer norm": Case(
        "r,c r,c c",
        lambda b, x, y, scale: b.layer_norm(x + y, scale),
        lambda x, y, scale: _standardized(x + y) * scale,
        [size for size in ROWS if size[1] > 3],
        "f32 bf16",
    ),
    "row sum": Case("r,c", lambda b, x: b.sum(x, [1]), lambda x: x.sum(1), ROWS, "f32 i64"),
    "row any": Case("r,c", lambda b, x: b.any(x, [1]), lambda x: x.any(1), ROWS, "bool"),
    "total": Case("r,c", lambda b, x: b.sum(x), np.sum, ROWS, "f32 f64"),
    "outer sum": Case(
        "a,b,c",
        lambda b, x: b.sum(x, [0, 2]),
        lambda x: x.sum((0, 2)),
        [(3, 4, 8), (7, 2, 33), (40, 2, 600)],
    ),
    "column sum": Case(
        "r,c", lambda b, x: b.sum(x, [0]), lambda x: x.sum(0), COLUMNS, "f32 bf16 i32"
    ),
    "column softmax": Case(
        "r,c", lambda b, x: b.softmax(x, axis=0), lambda x: _softmax(x, 0), COLUMNS
    ),
    "row scan": Case(
        "r,c",
        lambda b, x: b.cumsum(x, 1),
        lambda x: x.cumsum(1),
        [(1, 1), (5, 63), (3, 1000), (1, 40_001), (2, 0)],
        "f32 i64",
    ),
    "column scan": Case("r,c", lambda b, x: b.cumsum(x, 0), lambda x: x.cumsum(0), COLUMNS),
    "gather": Case(
        "i:k n,16",
        lambda b, index, table: b.embedding(index, table),
        lambda index, table: table[index],
        [(1, 1), (300, 7), (0, 3)],
        "f32 bf16",
    ),
    "scatter": Case(
        "i:k k,3 n,3",
        lambda b, index, updates, x: b.scatter(x, index, updates),
        lambda index, updates, x: _scattered(x, index, updates),
        [(5, 3), (700, 40), (0, 2)],
    ),
    "scatter add": Case(
        "i:k k,3 n,3",
        lambda b, index, updates, x: b.scatter_nd_add(x, b.unsqueeze(index, [1]), updates),
        lambda index, updates, x: _scattered(x, index, updates, add=True),
        [(5, 3), (700, 40)],
        "f32 f64 i32",
    ),
    "sort": Case(
        "r,c", lambda b, x: b.argsort(x)[0], lambda x: np.sort(x), [(1, 1), (3, 100), (2, 0)]
    ),
    "product": Case("m,k k,n", lambda b, x, y: x @ y, np.matmul, PRODUCTS, "f32 bf16 f16 f64 i32"),
    "transposed product": Case(
        "2,k,m 2,n,k",
        lambda b, x, y: b.relu(b.matmul(x, y, transpose_x=True, transpose_y=True)),
        lambda x, y: np.maximum(x.transpose(0, 2, 1) @ y.transpose(0, 2, 1), 0),
        PRODUCTS,
    ),
    "vector product": Case("1,k k,n", lambda b, x, y: x @ y, np.matmul, COLUMNS),
    "attention": Case(
        "h,m,64 h,n,64 h,n,64",
        lambda b, *xs: b.scaled_dot_product_attention(*xs),
        _attended,
        [(1, 1, 1), (2, 70, 129), (1, 3, 0), (1, 130, 64)],
        "bf16 f16 f32",
    ),
    "masked attention": Case(
        "m,128 n,128 n,48 m,n",
        lambda b, *xs: b.scaled_dot_product_attention(*xs),
        _attended,
        [(5, 3), (66, 70)],
        "bf16",
    ),
    "causal attention of groups": Case(
        "4,m,16 2,n,16 2,n,32",
        lambda b, *xs: b.scaled_dot_product_attention(*xs, causal=True),
        _causal,
        [(1, 1), (70, 70)],
        "bf16",
    ),
    "convolution": Case(
        "n,3,h,w 5,3,3,3",
        lambda b, x, weight: b.conv2d(x, weight, paddings=(1, 1)),
        _convolved,
        [(1, 1, 1), (2, 9, 14)],
        "f32 bf16",
    ),
}
VARIANTS = [(name, dtype) for name, case in CASES.items() for dtype in case.types.split()]


def _shapes(case):
    texts = [x.removeprefix("i:").split(",") for x in case.shapes.split()]
    return [[int(n) if n.isdigit() else n for n in shape] for shape in texts]


def program_of(name, dtype):
    case, b = CASES[name], anyshape.NetBuilder()
    kinds = ["i64" if x.startswith("i:") else dtype for x in case.shapes.split()]
    xs = [b.input(f"x{n}", *pair) for n, pair in enumerate(zip(_shapes(case), kinds))]
    result = case.build(b, *xs)
    return b.build(b.cast(result, dtype=dtype))


def _inputs(case, dtype, sizes):
    shapes = _shapes(case)
    letters = dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, str))
    known = dict(zip(letters, sizes, strict=True))
    for seed, (text, shape) in enumerate(zip(case.shapes.split(), shapes)):
        x = normal(*(known.get(n, n) for n in shape), dtype=np.float64, seed=seed)
        if text.startswith("i:"):
            yield (abs(x) * 1e6).astype(np.int64) % sizes[-1]
        else:
            yield (x > 3 if dtype == "bool" else x if dtype in _SLACK else 9 * x).astype(
                TYPES[dtype]
            )


def check_case(compile, name, dtype, more_sizes=()):
    """A float may be off by its type's slack, of itself and of the typical result."""
    case, run = CASES[name], compile(program_of(name, dtype))
    for sizes in [*case.sizes, *more_sizes]:
        inputs = list(_inputs(case, dtype, sizes))
        exact = (x if x.dtype.kind in "ib" else x.astype(np.float64) for x in inputs)
        expected, slack = np.asarray(case.expected(*exact)), _SLACK.get(dtype, 0)
        typical = np.sqrt((expected.astype(np.float64) ** 2).sum() / max(expected.size, 1))
        if name in ("total", "row sum"):  # A few sums may all happen to be small.
            typical = np.sqrt(inputs[0].size / max(expected.size, 1))
        (found,) = run(*inputs)
        assert_close(found, expected.astype(TYPES[dtype]), slack, slack * typical, f"at {sizes}")


def check_model(compile, name):
    """A Paddle export gives Paddle's outputs at each recorded size."""
    case = json.loads((CORPUS / name / "case.json").read_text())
    run, recorded = compile(anyshape.load(CORPUS / name)), list(runs(CORPUS / name))
    assert recorded
    for inputs, outputs in recorded:
        for n, pair in enumerate(zip(run(*inputs), outputs, strict=True)):
            assert_close(*pair, case["rtol"], case["atol"], f"output {n}")


def check_graph(compile, seed):
    rng = random.Random(seed)
    graph = Graph(seed, [rng.randrange(1000) for _ in range(rng.randint(2, 7))])
    graph.check(compile(graph.program))


def check_assembles(program, folder):
    """`ptxas` takes every kernel for both generations, and spills no register."""
    (source := folder / "model.ptx").write_text(text := emit(program, "ptx", "cuda"))
    for arch in ("sm_80", "sm_90"):
        command = ["ptxas", "-v", "-arch", arch, source, "-o", folder / "model.cubin"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        spills = re.findall(r"(\d+) bytes spill stores", result.stderr)
        assert spills == ["0"] * text.count(".entry "), result.stderr
