"""Products in int8, bf16 and 4 bits against NumPy, on every instruction set and guarded memory."""

import io
import platform

import anyshape
import ml_dtypes
import numpy as np
import pytest
from anyshape.lowering.cpu.families import NAMES
from emulated_cpu import emulating
from harness import CPUS, assert_close, fenced, normal
from numpy.lib.stride_tricks import sliding_window_view

EVERY_CPU = NAMES[1:] if platform.machine() == "x86_64" else CPUS
DISTINCT = [x for x in EVERY_CPU if x not in ("avx512_bf16", "neon_bf16")]
ROWS = [0, 1, 2, 5, 6, 7, 67, 200]
BF16 = ml_dtypes.bfloat16


def compiled(program, cpu, **options):
    with emulating(cpu):
        return anyshape.compile(program, cpu=cpu, threads=2, **options)


def codes(dtype, *shape, seed=0):
    """The extremes are common, since those are what saturates."""
    rng, limits = np.random.default_rng([seed, *shape]), np.iinfo(dtype)
    found = rng.integers(limits.min - 150, limits.max + 150, shape)
    return found.clip(limits.min, limits.max).astype(dtype)


def centred(b, x, zero):
    return b.op("cast", x, dtype="i32") - b.op("cast", zero, dtype="i32")


def convolved(x, w, stride=1, groups=1):
    pad = w.shape[-1] // 2
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = sliding_window_view(x, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    windows = windows.reshape(len(x), groups, -1, *windows.shape[2:])
    w = w.astype(np.float64).reshape(groups, -1, *w.shape[1:])
    y = np.einsum("ngchwxy,gfcxy->ngfhw", windows, w, optimize=True)
    return y.reshape(len(x), -1, *y.shape[3:])


@pytest.mark.parametrize("cpu", DISTINCT)
def test_integer_products_are_exact(cpu):
    weights = [codes(np.int8, 1401, 70), codes(np.uint8, 1401, 33), codes(np.int8, 1401, 64) // 2]
    weights[0][:, 0], weights[2][:, 0] = -128, -64
    zeros = [np.int8(0), codes(np.uint8, 33), np.int8(0)]
    b = anyshape.NetBuilder()
    u, s, zero = (
        b.input("u", ["m", 1401], "u8"),
        b.input("s", ["m", 1401], "i8"),
        b.input("z", [], "u8"),
    )
    lefts = centred(b, u, zero), b.op("cast", s, dtype="i32")
    rights = [centred(b, b.constant(w), b.constant(z)) for w, z in zip(weights, zeros)]
    exe = compiled(b.build([x @ w for x in lefts for w in rights]), cpu)
    for rows in ROWS:
        u, s = codes(np.uint8, rows, 1401), codes(np.int8, rows, 1401)
        u[:1], s[:1] = 255, -128
        lefts = u.astype(np.int32) - 3, s.astype(np.int32)
        expected = [x @ (w.astype(np.int32) - z) for x in lefts for w, z in zip(weights, zeros)]
        for found, wanted in zip(exe(fenced(u), fenced(s), np.uint8(3)), expected, strict=True):
            assert_close(found, wanted)


@pytest.mark.parametrize("cpu", DISTINCT)
def test_integer_products_of_two_inputs(cpu):
    b = anyshape.NetBuilder()
    x, y = b.input("x", ["b", "m", "k"], "u8"), b.input("y", ["b", "k", "n"], "u8")
    exe = compiled(
        b.build(centred(b, x, b.constant(np.uint8(7))) @ centred(b, y, b.constant(np.uint8(200)))),
        cpu,
    )
    for batch, m, k, n in [(1, 1, 1, 1), (2, 7, 0, 3), (2, 9, 5, 17), (3, 40, 131, 70)]:
        x, y = codes(np.uint8, batch, m, k), codes(np.uint8, batch, k, n, seed=1)
        assert_close(
            *exe(fenced(x), fenced(y)), (x.astype(np.int32) - 7) @ (y.astype(np.int32) - 200)
        )


@pytest.mark.parametrize("cpu", DISTINCT)
def test_a_quantised_network_keeps_to_the_codes_of_its_floats(cpu):
    """Each layer's input is an output too, so a code that rounds the other way does not spread."""
    layers = [(codes(np.int8, 24, 3, 3, 3), 2, 1), (codes(np.int8, 24, 1, 3, 3), 1, 24)]
    layers += [(codes(np.int8, 80, 24, 1, 1) // 2, 1, 1), (codes(np.int8, 20, 40, 3, 3), 1, 2)]
    step, zero = np.float32(0.05), np.uint8(100)
    b = anyshape.NetBuilder()
    numbers = b.constant(step), b.constant(zero)
    outputs = [b.input("x", ["n", 3, "h", "w"], "u8")]
    scales = [(np.abs(normal(len(w))) + 1) / 300 / w[0].size ** 0.5 for w, _, _ in layers]
    scales = [x.astype(np.float32) for x in scales]
    for (w, stride, groups), scale in zip(layers, scales):
        x = b.op("dequantize_linear", outputs[-1], *numbers)
        weight = b.op("dequantize_linear", b.constant(w), b.constant(scale), axis=0)
        attrs = {"strides": (stride,) * 2, "paddings": (w.shape[-1] // 2,) * 2, "groups": groups}
        y = b.op("conv2d", x, weight, **attrs) + b.constant(normal(len(w), 1, 1))
        outputs.append(b.op("quantize_linear", y + x if groups == 24 else y, *numbers))
    exe = compiled(b.build(outputs[1:]), cpu)
    for shape in [(1, 3, 1, 1), (2, 3, 9, 14), (1, 3, 37, 30)]:
        found = exe(fenced(image := codes(np.uint8, *shape)))
        for x, y, (w, stride, groups), scale in zip([image, *found], found, layers, scales):
            x = (x.astype(np.float64) - zero) * step
            exact = convolved(x, w, stride, groups) * scale[:, None, None] + normal(len(w), 1, 1)
            exact = ((exact + x if groups == 24 else exact) / step + zero).clip(0, 255)
            assert y.shape == exact.shape and np.abs(y - exact).max() <= 0.501


def in_blocks(bits, depth, columns, block):
    """A builder's dequantised `[depth, columns]` weight, and its values."""
    count = -(-depth // block)
    packed, scales = codes(np.uint8, columns, count * block * bits // 8), normal(columns, count)
    fields = packed if bits == 8 else np.stack([packed & 15, packed >> 4], -1).reshape(columns, -1)
    zeros = codes(np.uint8, columns, count) >> (8 - bits)
    values = (fields - zeros.repeat(block, 1).astype(np.float64)) * scales.repeat(block, 1)

    def build(b):
        x = b.op("unpack_bits", b.constant(packed), bits=bits)[:, :depth]
        x = b.op("dequantize_linear", x, b.constant(scales), b.constant(zeros), block_size=block)
        return b.op("transpose", x, perm=(1, 0))

    return build, values[:, :depth].T


def rounded(x, block):
    """`x` in 8 bits, with one scale for each block of a row."""
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % block)])
    blocks = padded.reshape(len(x), padded.shape[1] // block, block)
    scale = np.abs(blocks).max(-1, keepdims=True) / np.float32(127)
    with np.errstate(invalid="ignore"):
        found = np.nan_to_num(np.rint(blocks / scale)) * scale.astype(np.float64)
    return found.reshape(padded.shape)[:, : x.shape[1]]


@pytest.mark.parametrize("cpu", DISTINCT)
def test_weights_in_blocks(cpu):
    cases = [(4, 200, 70, 32), (8, 200, 64, 32), (4, 200, 17, 128), (8, 200, 130, 16)]
    b = anyshape.NetBuilder()
    x, weights = b.input("x", ["m", 200]), [in_blocks(*case) for case in cases]
    program = b.build([y for w, _ in weights for y in (x @ w(b), b.op("matmul_rounded", x, w(b)))])
    exe = compiled(program, cpu)
    assert sum(w.nbytes for w in exe._weights) < 2 * 200 * (70 + 64 + 17 + 130) * 2
    for rows in ROWS:
        x = normal(rows, 200)
        x[:1, :64], x[1:2, 32:64] = 1, 0
        found = iter(exe(fenced(x)))
        for (_, values), (*_, block) in zip(weights, cases):
            for left in (x, rounded(x, block)):
                slack = 1e-6 * (np.abs(left) @ np.abs(values)).max(initial=0)
                assert_close(next(found), (left @ values).astype(np.float32), 0, slack)


@pytest.mark.parametrize("cpu", [x for x in EVERY_CPU if "bf16" in x or x == CPUS[-1]])
def test_bf16_sums_in_f32(cpu):
    """The operands are bf16 already, so every CPU must give the same sums."""
    w, filters = (normal(*shape).astype(BF16) for shape in [(700, 70), (20, 3, 3, 3)])
    b = anyshape.NetBuilder()
    x, image = b.input("x", ["m", 700]), b.input("image", [1, 3, "h", 9])
    free, given = b.input("free", ["k", "n"]), b.input("given", [96, 700], "bf16")
    outputs = [x @ b.constant(w.astype("f")), x[:, : free.shape[0]] @ free]
    outputs.append(b.op("conv2d", image, b.constant(filters.astype("f")), paddings=(1, 1)))
    outputs.append(b.op("matmul", b.op("cast", x, dtype="bf16"), given, transpose_y=True))
    exe = compiled(b.build(outputs), cpu, precision="bf16")
    for rows, depth in zip(ROWS, [3, 0, 1, 700, 33, 2, 64, 699]):
        shapes = (rows, 700), (1, 3, depth % 9 + 1, 9), (depth, rows + 3), (96, 700)
        x, image, free, given = (normal(*shape).astype(BF16).astype(np.float64) for shape in shapes)
        *found, half = exe(
            *(fenced(y.astype("f")) for y in (x, image, free)), fenced(given.astype(BF16))
        )
        expected = x @ w.astype(np.float64), x[:, :depth] @ free, convolved(image, filters)
        for y, wanted in zip(found, expected, strict=True):
            assert_close(y, wanted.astype("f"), 1e-5, 1e-4)
        assert_close(half, (x @ given.T).astype(BF16), 2**-7, 1e-3)


def language_model():
    """A table that is also the last product's weight, a layer, and a convolution."""
    table, layer, filters = normal(1030, 70), normal(70, 70) / 8, normal(40, 70, 1, 3) / 14
    b = anyshape.NetBuilder()
    tied = b.constant(table)
    x = b.op("index_select", tied, b.input("ids", ["n"], "i64"))
    hidden = x @ b.constant(layer)
    image = b.op("transpose", x, perm=(1, 0))[None, :, None]
    mixed = b.op("conv2d", image, b.constant(filters), paddings=(0, 1))
    return b.build(x, b.op("matmul", hidden, tied, transpose_y=True), mixed)


@pytest.mark.parametrize(
    ("weights", "error", "size"),
    [(None, 1e-6, 1.2), ("bf16", 4e-3, 0.6), ("int8", 0.02, 0.45), ("int4", 0.12, 0.42)],
)
def test_weights_are_narrow_and_a_tied_table_is_stored_once(weights, error, size, tmp_path):
    program, log = language_model(), io.StringIO()
    anyshape.compile(program, weights=weights).save(tmp_path / "m.anyshape")
    exe = anyshape.load_executable(tmp_path / "m.anyshape")
    assert sum(x.nbytes for x in exe._weights) <= size * sum(
        x.nbytes for x in program.weights.values()
    )
    checked = anyshape.compile(program, weights=weights, check=log)
    for count in (1, 5, 70):
        ids = np.random.default_rng(count).integers(0, 1030, count)
        for found, exact in zip(exe(ids), anyshape.interpret(program, ids), strict=True):
            assert found.dtype == np.float32
            assert np.linalg.norm(found - exact) <= error * np.linalg.norm(exact)
        checked(ids)
        assert not checked.findings, log.getvalue()


@pytest.mark.parametrize("other", ["avx512_bf16", "neon_dot", "sse2"])
def test_narrow_weights_that_were_packed_for_another_cpu_load(other):
    from anyshape.driver import compiler
    from anyshape.driver.builds.portable import program_of
    from anyshape.driver.targets import target_named
    from anyshape.runtime.artifact import Artifact

    b, w = anyshape.NetBuilder(), codes(np.int8, 70, 40)
    x, y = b.input("x", ["m", 70], "u8"), b.input("y", ["m", 70])
    exact = centred(b, x, b.constant(np.uint8(9))) @ b.op("cast", b.constant(w), dtype="i32")
    program = b.build(exact, y @ b.constant(normal(70, 40)))
    built = compiler.build(program, target_named("cpu", other, weights="int4"))
    exe = anyshape.compile(program_of(Artifact(built.image, built.weights), "m"))
    inputs = codes(np.uint8, 9, 70), normal(9, 70)
    for found, wanted in zip(exe(*inputs), anyshape.compile(program, weights="int4")(*inputs)):
        assert_close(found, wanted, atol=1e-5)


def test_a_nan_or_an_infinity_is_not_lost_in_rounded_activations():
    b = anyshape.NetBuilder()
    exe = anyshape.compile(
        b.build(b.input("x", ["m", 64]) @ b.constant(normal(64, 20))), weights="int8"
    )
    x = normal(4, 64)
    x[0, 3], x[1, 40], x[2] = np.nan, np.inf, 0
    (y,) = exe(x)
    assert not np.isfinite(y[:2]).any() and not y[2].any() and np.isfinite(y[3]).all()


@pytest.mark.parametrize(
    "options", [{"weights": "int3"}, {"precision": "int8"}, {"weights": {"w": 1}}]
)
def test_a_bad_option_is_an_error(options):
    with pytest.raises(anyshape.InputError, match=f"there is no {next(iter(options))}=.*choose"):
        anyshape.compile(language_model(), **options)


@pytest.mark.parametrize("side", [64, 640])
def test_layers_that_share_recipes_get_the_weights_that_each_would_alone(side):
    rng = np.random.default_rng(0)
    weights, x = rng.standard_normal((3, side, side), "f"), rng.standard_normal((5, side), "f")

    def products(*numbers):
        b = anyshape.NetBuilder()
        given = b.input("x", ["n", side])
        ys = [b.matmul(given, b.constant(weights[n]), transpose_y=n == 2) for n in numbers]
        return anyshape.compile(b.build(ys), weights="int4")(x)

    for number, found in enumerate(products(0, 1, 2)):
        np.testing.assert_array_equal(found, *products(number))
