"""Convolutions and pools that are channels-first on both sides, against NumPy, on guarded memory.

The inputs are small whole numbers, so a sum is the same in any order.
"""

import anyshape
import numpy as np
import pytest
from harness import CPUS, fenced, in_child
from numpy.lib.stride_tricks import sliding_window_view

SIZES = [(1, 5, 5), (2, 6, 7), (3, 9, 17), (1, 33, 8), (2, 41, 70), (0, 6, 6)]

pytestmark = pytest.mark.parametrize("cpu", CPUS)


def numbers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


def windows(x, side, stride, fill=0):
    padded = np.pad(x, [(0, 0)] * 2 + [(side // 2, side // 2)] * 2, constant_values=fill)
    return sliding_window_view(padded, (side, side), (2, 3))[:, :, ::stride, ::stride]


def compare(channels, build, compute, cpu, change=lambda x: x):
    b = anyshape.NetBuilder()
    run = anyshape.compile(b.build(build(b, b.input("x", ["n", channels, "h", "w"]))), cpu=cpu)

    def each_size():
        for n, h, w in SIZES:
            x = change(numbers(n, channels, h, w))
            np.testing.assert_array_equal(*run(fenced(x, before=h % 2)), compute(x))

    in_child(each_size)


@pytest.mark.parametrize(
    ("channels", "filters", "side", "stride"),
    [
        *((5, 8, 1, 1), (3, 75, 5, 2), (90, 21, 3, 1), (300, 41, 1, 1), (7, 3, 1, 2)),
        *((1, 259, 3, 3), (1, 2, 3, 1), (3, 3, 5, 2), (50, 4, 5, 1)),
    ],
)
def test_convolutions(channels, filters, side, stride, cpu):
    weight, bias = numbers(filters, channels, side, side), numbers(filters, 1, 1)

    def build(b, x):
        y = b.conv2d(x, b.constant(weight), strides=[stride] * 2, paddings=[side // 2] * 2)
        return b.relu(y + b.constant(bias))

    def compute(x):
        y = np.einsum("nchwxy,fcxy->nfhw", windows(x, side, stride), weight, optimize=True)
        return np.maximum(y + bias, 0)

    compare(channels, build, compute, cpu)


@pytest.mark.parametrize(("channels", "side", "wide"), [(3, 3, 16), (24, 1, 72), (96, 1, 112)])
def test_narrow_convolutions_around_a_depthwise_one(channels, side, wide, cpu):
    """These run channels-last, with their micro-kernels written out. The first fills a padding."""
    first, middle = numbers(wide, channels, side, side), numbers(wide, 1, 3, 3)
    last = numbers(channels, wide, 1, 1)

    def build(b, x):
        y = b.relu(b.conv2d(x, b.constant(first), paddings=[side // 2] * 2))
        y = b.conv2d(y, b.constant(middle), paddings=[1, 1], groups=wide)
        return b.conv2d(y, b.constant(last)) + x

    def compute(x):
        y = np.maximum(np.einsum("nchwxy,fcxy->nfhw", windows(x, side, 1), first, optimize=True), 0)
        y = np.einsum("nchwxy,cxy->nchw", windows(y, 3, 1), middle[:, 0])
        return np.einsum("nchw,fc->nfhw", y, last[:, :, 0, 0], optimize=True) + x

    compare(channels, build, compute, cpu)


def test_filters_that_are_an_input(cpu):
    b, weight = anyshape.NetBuilder(), numbers(40, 130, 3, 3)
    x, w = b.input("x", ["n", 130, "h", "w"]), b.input("filters", list(weight.shape))
    run = anyshape.compile(b.build(b.conv2d(x, w, strides=[2, 2], paddings=[1, 1])), cpu=cpu)
    for n, h, w in SIZES:
        x = numbers(n, 130, h, w)
        expected = np.einsum("nchwxy,fcxy->nfhw", windows(x, 3, 2), weight, optimize=True)
        np.testing.assert_array_equal(*run(x, weight), expected)


@pytest.mark.parametrize("depth", [5, 17])
def test_grouped_convolutions(depth, cpu):
    weight = numbers(3, 11, depth, 3, 3)

    def compute(x):
        parts = windows(x, 3, 1).reshape(len(x), 3, depth, *x.shape[2:], 3, 3)
        y = np.einsum("ngchwxy,gfcxy->ngfhw", parts, weight)
        return y.reshape(len(x), 33, *x.shape[2:])

    def build(b, x):
        return b.conv2d(x, b.constant(weight.reshape(33, depth, 3, 3)), groups=3, paddings=[1, 1])

    compare(3 * depth, build, compute, cpu)


@pytest.mark.parametrize(("side", "stride"), [(3, 1), (5, 2), (7, 6)])
def test_depthwise_convolutions(side, stride, cpu):
    weight, geometry = (
        numbers(9, 1, side, side),
        {"strides": [stride] * 2, "paddings": [side // 2] * 2},
    )
    compare(
        9,
        lambda b, x: b.conv2d(x, b.constant(weight), groups=9, **geometry),
        lambda x: np.einsum("nchwxy,cxy->nchw", windows(x, side, stride), weight[:, 0]),
        cpu,
    )


@pytest.mark.parametrize(("side", "stride"), [(3, 2), (5, 1), (9, 2), (5, 5), (9, 8)])
def test_a_maximum_keeps_nan(side, stride, cpu):
    def with_nan(x):
        x.reshape(-1)[::97] = np.nan
        return x

    compare(
        8,
        lambda b, x: b.pool2d(x, [side] * 2, strides=[stride] * 2, paddings=[side // 2] * 2),
        lambda x: windows(x, side, stride, -np.inf).max((4, 5)),
        cpu,
        with_nan,
    )


@pytest.mark.parametrize(("side", "stride", "padding"), [(2, 2, 0), (4, 2, 1), (3, 3, 0)])
def test_transposed_convolutions(side, stride, padding, cpu):
    weight, geometry = (
        numbers(4, 11, side, side),
        {"strides": [stride] * 2, "paddings": [padding] * 2},
    )

    def compute(x):
        n, _, h, w = x.shape
        y = np.zeros((n, 11, (h - 1) * stride + side, (w - 1) * stride + side), np.float32)
        for i, j in np.ndindex(side, side):
            part = np.einsum("nchw,cf->nfhw", x, weight[..., i, j])
            y[..., i : i + h * stride : stride, j : j + w * stride : stride] += part
        return y[..., padding : y.shape[2] - padding, padding : y.shape[3] - padding]

    compare(4, lambda b, x: b.conv2d_transpose(x, b.constant(weight), **geometry), compute, cpu)


@pytest.mark.parametrize("filters", [1, 9])
def test_transposed_convolutions_whose_windows_do_not_overlap(filters, cpu):
    weight = numbers(21, filters, 2, 2)

    def compute(x):
        y = np.einsum("nchw,cfij->nfhiwj", x, weight)
        return y.reshape(len(x), filters, 2 * x.shape[2], 2 * x.shape[3])

    compare(
        21, lambda b, x: b.conv2d_transpose(x, b.constant(weight), strides=[2, 2]), compute, cpu
    )
