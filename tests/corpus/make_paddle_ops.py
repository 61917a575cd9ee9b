"""Export every supported Paddle op, with its common attributes (needs paddlepaddle 3.3).

    python make_paddle_ops.py [CASE ...]

Writes paddle/ops_<family>/ beside this file. Expected outputs come from reloading the export.
"""

import json
import shutil
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
import paddle_cases as corpus
from paddle import nn
from paddle.static import InputSpec
from paddle_cases import CORPUS, MODEL, TIGHT, Input, case, floats, ints

INF = float("inf")


def signed(name, *dims, high, dtype="int64"):
    return Input(name, list(dims), dtype, lambda rng, s: rng.integers(-high, high, s))


def listed(name, *runs, dtype="int64"):
    """An input of fixed shape that takes these values, one for each run."""
    values = iter(runs[:1] + runs)
    return Input(name, list(np.shape(runs[0])), dtype, lambda rng, s: next(values))


def weight(layer, *shape):
    return layer.create_parameter(list(shape))


@case(CORPUS, "ops_arithmetic", [floats("x", "m", "n", std=2.0), floats("y", "n")], "mn", [(2, 17), (1, 1), (3, 5)], TIGHT)
class Arithmetic(nn.Layer):
    def forward(self, x, y):
        p = x.abs() + 0.5
        return [
            x + y, paddle.add_n([x, p, x]), x - y, x * y, x / y, paddle.floor_divide(x, y), x % y,
            paddle.scale(x, 3.0, 2.0, bias_after_scale=False), 1 - x, paddle.scale(x, y[0]),
            x**2, x**3, p**-1, p**0.5, p**-0.5, p**1.7, x**0, x**5, p**y, 2.0**x,
            paddle.maximum(x, y), paddle.minimum(x, y), x.clip(-1, 0.5), x.clip(min=0.25), x.clip(max=y[0]),
            x.sign(), x.square(), p.sqrt(), p.rsqrt(), p.reciprocal(), x.exp(), x.expm1(), p.log(), p.log1p(),
            p.log2(), x.sin(), x.cos(), x.tan(), x.atan(), x.tanh(), x.erf(), x.floor(), x.ceil(), x.round(),
            ((x * 2).round() / 2).round(), paddle.round(x, 1), paddle.round(x * 20, -1),
            paddle.increment(y.sum(keepdim=True), 2.0), paddle.assign(x),
        ]


@case(CORPUS, "ops_integer", [signed("a", "m", "n", high=20), signed("b", "n", high=9, dtype="int32")], "mn", [(2, 17), (1, 1), (3, 5)], TIGHT)
class Integer(nn.Layer):
    def forward(self, a, b):
        c, small = b.astype("int64") * 2 + 1, a.astype("int32")
        yes, no, byte = a > 0, b < 2, a.abs().astype("uint8")
        return [
            a + c, a - c, a * c, a // c, a % c, a / c, paddle.divide(a, c), -a, a * 3 + 1, a // 4, a**2,
            paddle.pow(a % 5, c.abs() % 7), a.abs(), a.sign(), a.square(), a.clip(-3, 7), b.clip(min=0),
            paddle.maximum(small, b), a & c, a | c, a ^ c, ~a, ~byte, byte & byte[:1], a.astype("int8"),
            a.astype("int16").astype("float64"), a.astype("bool"), yes & no, yes | no, yes ^ no, ~yes,
            paddle.logical_and(a, c), paddle.logical_or(yes, no), paddle.logical_xor(yes, no), paddle.logical_not(a),
            a == c, a != c, a < c, a <= c, a > c, a >= c, yes == no, yes + no, yes * no,
            small.sum(), yes.sum(1), a.sum(0, dtype="float32"), (a % 3).prod(1), small.max(1), a.min(), yes.all(1),
            yes.any(0, keepdim=True), yes.any(), small.cumsum(1), a.argmax(1), (a.astype("float32") * 0.7).astype("int32"),
            paddle.isnan(a), paddle.isfinite(a), paddle.exp(b), paddle.where(yes, a, c), a.numel(), paddle._C_ops.shape(a),
        ]


@case(CORPUS, "ops_activation", [floats("x", "m", 4, "n", std=4.0)], "mn", [(2, 9), (1, 1), (1, 17)], TIGHT)
class Activation(nn.Layer):
    def __init__(self):
        super().__init__()
        self.one, self.each, self.last = nn.PReLU(), nn.PReLU(4), nn.PReLU(4, data_format="NLC")

    def forward(self, x):
        odd = paddle.log(x.round())
        return [
            F.relu(x), F.relu6(x), F.leaky_relu(x, 0.2), self.one(x), self.each(x), self.last(x.transpose([0, 2, 1])),
            F.elu(x, 0.5), F.selu(x), F.gelu(x), F.gelu(x, True), F.silu(x), F.swish(x), F.mish(x), F.sigmoid(x),
            F.hardsigmoid(x), F.hardsigmoid(x, 0.2, 0.4), F.hardswish(x), F.hardtanh(x, -2, 3), F.softplus(x),
            F.softplus(x, 2, 3), F.softmax(x, 1), F.log_softmax(x), F.log_softmax(x, 0),
            paddle.incubate.nn.functional.swiglu(x, x + 1), paddle.incubate.nn.functional.swiglu(x.transpose([0, 2, 1])),
            F.dropout(x, 0.3, training=False), F.dropout(x, 0.3, training=False, mode="downscale_in_infer"),
            paddle.isnan(odd), paddle.isinf(odd), paddle.isfinite(odd), paddle.masked_fill(x, x[:, :1] > 0, -INF),
        ]


@case(CORPUS, "ops_reduction", [floats("x", "b", "m", "n"), listed("k", 3, 1, 12)], "bmn", [(2, 3, 17), (1, 1, 1), (1, 5, 37)], TIGHT)
class Reduction(nn.Layer):
    def forward(self, x, k):
        ties, wide = (x * 2).round(), paddle.concat([x, x + 3, x - 3], -1)
        return [
            x.sum(), x.sum([0, 2], keepdim=True), x.sum(-1, dtype="float64"), x.mean(), x.mean([1, 2]), x.max(1),
            x.min([0, -1], keepdim=True), x.prod(1), x[:, :2, :2].prod(), ties.argmax(-1), ties.argmin(1, keepdim=True),
            ties.argmax(), ties.argmin(keepdim=True, dtype="int32"), (x * 50).logsumexp(-1), x.logsumexp(), x.logsumexp([0, 1], True),
            paddle.norm(x, 2, -1), paddle.norm(x, 1, 1, True), paddle.norm(x, INF, 2), paddle.norm(x, -INF, 0),
            paddle.norm(ties, 0, 2), paddle.norm(x, 3), F.normalize(x), x.cumsum(1), x.cumsum(), x.cumsum(-1, dtype="float64"),
            *paddle.topk(wide, 3), *paddle.topk(x, 1, 1, largest=False), *paddle.topk(x, k),
            paddle.argsort(ties, stable=True), paddle.argsort(ties, 1, descending=True, stable=True), paddle.sort(x.astype("float64")),
        ]


@case(CORPUS, "ops_creation", [floats("x", "m", "n"), listed("k", 4, 1, 7), listed("t", 2.5, 0.25, 6.0, dtype="float32")], "mn", [(4, 6), (1, 1), (7, 3)], TIGHT)
class Creation(nn.Layer):
    def forward(self, x, k, t):
        m, n = paddle.shape(x)[0], paddle.shape(x)[1]
        return [
            paddle.full([2, 3], 1.5), paddle.full([m, 2], 7, "int32"), paddle.full([k, n], t), paddle.ones([n], "bool"),
            paddle.full_like(x, -INF), paddle.zeros_like(x, "int64"), paddle.to_tensor([[1, 2], [3, 4]]) + m,
            paddle.to_tensor([True, False]), paddle.arange(m), paddle.arange(n, dtype="float32"), paddle.arange(n, -m, -2),
            paddle.arange(k, 20, k), paddle.arange(0.0, t, 0.5, "float32"), paddle.arange(0, 1, 0.1, "float32"),
            paddle.linspace(0, 1, 7), paddle.linspace(-t, t, n.astype("int32")), paddle.linspace(0, 10, 4, "int32"),
            paddle.eye(3), paddle.eye(m, n), F.one_hot(x.argmax(1) % 5, 5), F.one_hot(x.argmax(1), n),
            paddle.tril(x), paddle.triu(x, 1), paddle.tril(x.unsqueeze(0), -2), *paddle.meshgrid(x[0], x[:, 0]),
            paddle.arange(1, 1.3, 0.1, "float32"),
        ]


@case(CORPUS, "ops_movement", [floats("x", "b", 4, "n"), listed("sizes", [-1, 2], [0, -1], [4, -1]), listed("k", 2, 1, 3)], "bn", [(2, 6), (1, 1), (3, 5)], TIGHT)
class Movement(nn.Layer):
    def forward(self, x, sizes, k):
        n, image = paddle.shape(x)[2], paddle.stack([x, -x, x * 2], -1).tile([1, 2, 1, 1])
        last = image.transpose([0, 2, 3, 1])
        return [
            x.reshape([0, -1]), x.reshape([-1, 2, n]), x.reshape(sizes), x.tile([k, 1, 1]).reshape([k, -1, 4]), x.flatten(),
            x.flatten(0, 1), x[:, :1].squeeze(1), x.squeeze(1), x.unsqueeze([0, -1]), x.unsqueeze([1, 1]), x.transpose([2, 0, 1]),
            x[:, :1].expand([2, -1, 3, -1]), x[:, :, :1].expand([-1, 4, k]), x[:1].expand_as(x), x.tile([2]), x.tile([2, 1, 1, n]),
            paddle.concat([x, x[:, :1]], -2), paddle.stack([x, -x], 1), *paddle.split(x, [1, -1, 2], 1), *paddle.split(x, [k, -1], 1),
            *paddle.chunk(x, 2, 1), *paddle.unbind(x, 1), *paddle.unstack(x, -2), x.flip([0, 2]), x.roll(2, 2), x.roll([-1, 5], [0, 1]),
            x.roll(3), paddle.roll(x, k.reshape([1]), 2), F.pixel_shuffle(image, 2), F.pixel_shuffle(last, 2, "NHWC"),
            F.channel_shuffle(image, 2), F.channel_shuffle(last, 4, "NHWC"), x.repeat_interleave(3, 2), x.repeat_interleave(2),
        ]


@case(CORPUS, "ops_slicing", [floats("x", "m", "n", 4), listed("k", 2, -1, -9), listed("i", 1, 0, -2)], "mn", [(4, 6), (1, 1), (3, 5)], TIGHT)
class Slicing(nn.Layer):
    def forward(self, x, k, i):
        a, b, c, d, e, f = (x.clone() for _ in range(6))
        a[0] = 1.5
        b[:, 1::2, -1] = -1
        c[1:, :, 1:3] = x[:1, :, :2]
        d[:, i] = x[:, 0] * 2
        e[::-1, :, ::3] = x[:, :, :2]
        f[:, None, -1, k:] = 7.0
        return [
            x[-9:2], x[3:1], x[:, -1], x[-1, 0, 2], x[:, 1:-1, ::2], x[::-1], x[:, -2::-2], x[..., None, 1], x[k:], x[:, :k, 1:],
            x[i], x[:, i, 1:], x[:, k::-1], x[:, k::2], paddle.slice(x, [0, 2], [0, 1], [100, -1]),
            paddle.strided_slice(x, [1, 2], [0, 3], [9, 0], [3, -1]), a, b, c, d, e, f,
        ]


@case(CORPUS, "ops_padding", [floats("x", "b", 2, "h", "w"), listed("amounts", [1, 0, 2, 1], [0, 0, 0, 0], [2, 2, 0, 1], dtype="int32")], "bhw", [(2, 4, 5), (1, 3, 3), (1, 7, 4)], TIGHT)
class Padding(nn.Layer):
    def forward(self, x, amounts):
        return [
            F.pad(x, [0, 1, 1, 0, 0, 0, 2, 3], value=-1.5), F.pad(x, [1, 2, 0, 1], value=2.0), F.pad(x, [2, 1, 1, 2], "reflect"),
            F.pad(x, [3, 0, 1, 4], "replicate"), F.pad(x, [1, 2, 3, 1], "circular"), F.pad(x, [1, 0, 0, 1], "reflect", data_format="NHWC"),
            F.pad(x[0], [2, 1], "reflect", data_format="NCL"), F.pad(x.unsqueeze(1), [1, 0, 0, 1, 1, 1], "replicate", data_format="NCDHW"),
            F.pad(x, amounts),
        ]


@case(CORPUS, "ops_indexing", [floats("x", "m", "n", 3), ints("raw", "k", 2, high=1000)], "mnk", [(4, 6, 5), (1, 1, 1), (3, 5, 9)], TIGHT)
class Indexing(nn.Layer):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 3, padding_idx=2)

    def forward(self, x, raw):
        pairs = raw % paddle.shape(x)[:2]
        rows, columns = pairs[:, 0], pairs[:, 1]
        places = (x * 100).astype("int64") % paddle.shape(x)[1]
        updates = paddle.gather(x, rows) + raw[:, :1, None].astype("float32") / 1000
        return [
            paddle.gather(x, columns.astype("int32"), 1), paddle.gather(x, rows[0]), paddle.gather(x, pairs[:, :1]),
            paddle.gather_nd(x, pairs), paddle.gather_nd(x, pairs[None, :, :1]), paddle.index_select(x, raw[:, 0] % 3, -1),
            x[rows], x[rows, columns], x[:, columns], paddle.take_along_axis(x, places, 1), paddle.take_along_axis(x, places[:1, :1], 1),
            paddle.put_along_axis(x, places[:, :1], 9.0, 1), paddle.put_along_axis(x, places, x, 1, "add"),
            paddle.put_along_axis(x, places, x, 1, "mul", include_self=False), paddle.put_along_axis(x, places, -x, 1, "amax"),
            paddle.put_along_axis(x, places, x, 1, "amin", include_self=False), paddle.put_along_axis(x, places, x, 1, "mean"),
            paddle.put_along_axis(x, places, x, 1, "mean", include_self=False),
            paddle.scatter(x, rows, updates), paddle.scatter(x, rows, updates, overwrite=False),
            paddle.scatter_nd_add(x, pairs, updates[:, 0]), self.table(raw % 5), paddle.masked_select(x, x[:, :, :1] > 0),
            paddle.nonzero(x.round()), x[x[:, 0, 0] > -0.5], paddle.nonzero(x > 99),
        ]


@case(CORPUS, "ops_products", [floats("x", "b", "m", 5), floats("y", "b", 5, "n")], "bmn", [(2, 4, 6), (1, 1, 1), (3, 7, 2)], TIGHT)
class Products(nn.Layer):
    def forward(self, x, y):
        return [
            x @ y, x[0] @ y, x @ y[0, :, 0], x[0, 0] @ y, paddle.matmul(y, x, True, True), x.unsqueeze(1) @ y, paddle.bmm(x, y),
            paddle.einsum("bmk,bkn->nbm", x, y), paddle.einsum("...k,...k->...", x, x), paddle.einsum("bmk->kb", x),
            paddle.einsum("ij,jk", x[0], y[0]), paddle.einsum("bmk,bkn,bjn->mj", x, y, y), paddle.einsum("i,j->ij", x[0, 0], y[0, 0]),
            paddle.einsum("bmk,bkn->bmn", x[:1], y), paddle.einsum("bii->bi", y @ y.transpose([0, 2, 1])),
        ]


@case(CORPUS, "ops_convolution", [floats("x", "b", 4, "h", "w")], "bhw", [(2, 6, 7), (1, 5, 5), (1, 9, 6)], MODEL)
class Convolution(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = nn.LayerList([
            nn.Conv2D(4, 3, (3, 2), (2, 1), (1, 0)), nn.Conv2D(4, 6, 3, dilation=2, groups=2, padding=[1, 2, 0, 1]),
            nn.Conv2D(4, 8, 3, 2, "SAME", groups=4), nn.Conv2D(4, 2, 2, padding="VALID"), nn.Conv2D(4, 2, 3, padding=1, padding_mode="reflect"),
            nn.Conv2D(4, 2, 3, padding="SAME", dilation=2), nn.Conv2DTranspose(4, 2, 2, 2), nn.Conv2DTranspose(4, 2, 3, 2, 1, output_padding=1),
            nn.Conv2DTranspose(4, 2, (4, 1), (2, 3), (1, 0), groups=2), nn.Conv2DTranspose(4, 1, 3, (1, 2), dilation=2),
            nn.Conv2DTranspose(4, 4, 3, 2, "SAME", groups=4), nn.BatchNorm2D(4), nn.GroupNorm(2, 4), nn.InstanceNorm2D(4),
            nn.GroupNorm(4, 4, weight_attr=False, bias_attr=False), nn.Conv2D(4, 2, 6, 4)])
        self.last = nn.LayerList([
            nn.Conv2D(4, 3, 3, data_format="NHWC"), nn.Conv2DTranspose(4, 2, 3, 2, data_format="NHWC"),
            nn.GroupNorm(2, 4, data_format="NHWC")])
        self.line = nn.LayerList([nn.Conv1D(4, 3, 3, 2, 1), nn.Conv1DTranspose(4, 2, 4, 2, 1), nn.InstanceNorm1D(4)])
        self.norm = nn.LayerNorm([2, 2])

    def forward(self, x):
        last = x.transpose([0, 2, 3, 1])
        return [
            *[f(x) for f in self.first], *[f(last) for f in self.last], *[f(x[:, :, 0]) for f in self.line],
            self.norm(last.reshape([0, -1, 2, 2])), self.first[6](x[:, :, :3, :3].reshape([-1, 4, 3, 3]), output_size=[7, 6]),
        ]


@case(CORPUS, "ops_pooling", [floats("x", "b", 2, "h", "w", mean=-1.0)], "bhw", [(2, 8, 6), (1, 3, 3), (1, 7, 13)], TIGHT)
class Pooling(nn.Layer):
    def forward(self, x):
        last = x.transpose([0, 2, 3, 1])
        return [
            F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, (3, 2), (2, 3), ceil_mode=False), F.max_pool2d(x, 3, 2, ceil_mode=True),
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.max_pool2d(x, 3, 2, "SAME"), F.max_pool2d(last, 2, 1, data_format="NHWC"),
            F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1, exclusive=False), F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, exclusive=False), F.avg_pool2d(x, 3, 1, [1, 0, 0, 2]), F.avg_pool2d(x, 2, 2, "SAME"),
            F.avg_pool2d(x, 3, 1, [1, 0, 0, 2], exclusive=False), F.avg_pool2d(x, 2, divisor_override=3), F.avg_pool1d(x[0], 3, 2, 1),
            F.max_pool1d(x[0], 2), F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (2, 5)), F.adaptive_avg_pool2d(last, (1, 3), "NHWC"),
            F.adaptive_avg_pool2d(x.tile([1, 1, 2, 3]), (2, 3)), F.adaptive_avg_pool1d(x[0], 2),
            F.max_pool2d(x, 4, 2), F.avg_pool2d(x, 4, 3, exclusive=False), F.max_pool2d(x, 2, 2, 1, ceil_mode=True),
            F.max_pool3d(x.unsqueeze(0), (1, 2, 2)),
        ]


@case(CORPUS, "ops_resizing", [floats("x", "b", 2, "h", "w"), listed("size", [5, 9], [1, 2], [3, 1], dtype="int32")], "bhw", [(1, 4, 6), (2, 2, 2), (1, 7, 5)], TIGHT)
class Resizing(nn.Layer):
    def forward(self, x, size):
        shape, resize = paddle.shape(x), F.interpolate
        return [
            resize(x, scale_factor=2), resize(x, [5, 3]), resize(x, scale_factor=[1.5, 0.7]), resize(x, size),
            resize(x, [shape[2] * 2, shape[3] + 1]), resize(x, scale_factor=2, mode="bilinear"), resize(x, [5, 3], mode="bilinear"),
            resize(x, [7, 9], mode="bilinear", align_corners=True), resize(x, scale_factor=1.7, mode="bilinear", align_mode=1),
            resize(x, scale_factor=0.5, mode="bilinear"), resize(x, size, mode="bilinear"), resize(x, size, mode="bilinear", align_corners=True),
            resize(x, shape[2:] + 1, mode="bilinear"), resize(x, scale_factor=2, mode="bilinear", data_format="NHWC"),
            resize(x, [3, 3], data_format="NHWC"), resize(x, [2, 2], mode="area"), resize(x, scale_factor=1.15, mode="bilinear"),
        ]


@case(CORPUS, "ops_recurrent", [floats("x", "b", "t", 3), ints("raw", "b", high=100)], "bt", [(3, 6), (1, 1), (2, 9)], MODEL)
class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(3, 4, 2, "bidirect"), nn.GRU(3, 5, direction="bidirect")
        self.tanh, self.relu = nn.SimpleRNN(3, 3, time_major=True), nn.SimpleRNN(3, 2, activation="relu")

    def forward(self, x, raw):
        lengths = (raw % paddle.shape(x)[1] + 1).astype("int32")
        return [self.lstm(x), self.gru(x, sequence_length=lengths), self.tanh(x, x[:1] * 0.5), self.relu(x)]


@case(CORPUS, "ops_arrays", [floats("x", "m", "n", 2)], "mn", [(4, 3), (1, 1), (3, 5)], TIGHT)
class Arrays(nn.Layer):
    eager = True  # Paddle's own executor loses the items that an `if` appends.

    def forward(self, x):
        rows, kept, grown = [], [], x[0]
        sums = paddle.tensor.array_write(x[0], paddle.zeros([1], "int64"))
        for t in range(x.shape[0]):
            row = x[t]
            rows.append(row * 2)
            kept.append(row[: t + 1])
            grown = paddle.concat([grown, row[:1]])
            at = paddle.full([1], t, "int64")
            paddle.tensor.array_write(paddle.tensor.array_read(sums, at) + row, at + 1, sums)
            if row.sum() > 0:
                rows.append(-row)
        last = paddle.full([1], -1, "int64") + paddle.tensor.array_length(sums)
        return [
            paddle.stack(rows), paddle.stack(rows, 2), paddle.concat(rows, 1), grown,
            paddle.tensor.array_read(kept, last - 1), paddle.tensor.array_read(sums, last), last,
        ]


@case(CORPUS, "ops_rarer", [floats("x", "b", 4, "h", "w", std=2.0), ints("ids", "b", 3, high=4)], "bhw", [(2, 5, 6), (1, 2, 2), (1, 7, 3)], MODEL)
class Rarer(nn.Layer):
    def forward(self, x, ids):
        matrix, rows, grid = x[0, 0], x[:, :, 0, 0], x[:, :2].transpose([0, 2, 3, 1]) * 0.5
        return [
            F.celu(x, 0.7), F.log_sigmoid(x), F.softsign(x), F.tanhshrink(x), F.hardshrink(x), F.softshrink(x, 0.3),
            F.thresholded_relu(x, 0.5, -1.0), paddle.lerp(x, x * x, 0.3), paddle.amax(x, 1), paddle.amin(x, [0, 2], True),
            paddle.cumprod(x, 1), paddle.linalg.norm(x, "fro", [2, 3]), paddle.dot(rows, rows * 2), paddle.mv(matrix, matrix[1]),
            paddle.addmm(matrix[:, :1], matrix, matrix.T, 0.5, 2.0), paddle.index_sample(rows, ids),
            paddle.index_add(x, ids[0], 1, x[:, :3]), F.sequence_mask(ids, 5, "float32"), F.sequence_mask(ids),
            paddle.repeat_interleave(x[:, :3], ids[0], 1), F.adaptive_max_pool2d(x, [2, 1]),
            F.max_pool2d(x, 3, 2, 1, return_mask=True)[0], F.adaptive_max_pool3d(x.unsqueeze(1), 1),
            F.unfold(x, [2, 3], [1, 2], [1, 2, 0, 1], [2, 1]), F.pixel_unshuffle(x[:, :, :2, :2].reshape([-1, 4, 2, 2]), 2),
            F.grid_sample(x, grid), F.grid_sample(x, grid, "nearest", "border", False), F.grid_sample(x, grid, padding_mode="reflection"),
            F.interpolate(x, scale_factor=2, mode="bicubic"), F.interpolate(x, [4, 5], mode="bicubic", align_corners=True),
        ]


def export(spec):
    """Writes the export of `spec`, and Paddle's outputs for each of its sizes."""
    paddle.seed(seed := zlib.crc32(spec.name.encode()))
    rng, model = np.random.default_rng(seed), spec.build()
    model.eval()
    first, *feeds = [
        [x.sample(rng, size) for x in spec.inputs] for size in spec.sizes[:1] + spec.sizes
    ]
    if model.parameters():
        corpus.randomise(model, rng, first)
    shutil.rmtree(spec.folder, ignore_errors=True)
    spec.folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        prefix = f"{scratch}/model"
        paddle.jit.save(model, prefix, [InputSpec(x.shape, x.dtype, x.name) for x in spec.inputs])
        loaded = spec.build() if hasattr(model, "eager") else paddle.jit.load(prefix)
        loaded.eval()
        for n, feed in enumerate(feeds):
            sides = {"in": feed, "out": corpus.run(loaded, feed)}
            arrays = {f"{side}_{i}": x for side, xs in sides.items() for i, x in enumerate(xs)}
            np.savez_compressed(spec.folder / f"io_{n}.npz", **arrays)
        for file in Path(scratch).iterdir():
            if file.suffix != ".info":
                shutil.copy(file, spec.folder)
    inputs = [{"name": x.name, "shape": x.shape, "dtype": x.dtype} for x in spec.inputs]
    summary = {"inputs": inputs, "rtol": spec.tolerance[0], "atol": spec.tolerance[1]}
    (spec.folder / "case.json").write_text(json.dumps(summary) + "\n")


def main(module, names):
    paddle.set_device("cpu")
    for spec in corpus.CASES:
        if spec.name in names or (not names and spec.build.__module__ == module):
            with paddle.utils.unique_name.guard():
                export(spec)


if __name__ == "__main__":
    main(__name__, sys.argv[1:])
