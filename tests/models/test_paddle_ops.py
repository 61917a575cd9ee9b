"""Paddle's rarer ops, exported here and now, against eager Paddle at three sizes."""

import subprocess
import sys

import anyshape
import numpy as np
import pytest
from harness import check, normal

paddle = pytest.importorskip("paddle")
F, ops, C = paddle.nn.functional, paddle.vision.ops, paddle._C_ops
SIZES = {"m": (2, 1, 5), "n": (9, 6, 40), "h": (8, 11, 5), "w": (10, 7, 9)}
CASES = {}


def case(*shapes):
    """Inputs are standard normal, in shapes whose letters are dynamic."""

    def register(function):
        CASES[function.__name__] = function, [x.split() for x in shapes]
        return function

    return register


def integers(x, count):
    return (x.abs() * 97).astype("int64") % count


def boxes_of(x, scale=40):
    low = x[..., :2].abs() * scale
    return paddle.concat([low, low + x[..., 2:].abs() * scale + 1], -1)


def two_counts(x):
    total = paddle.shape(x)[:1].astype("int32")
    return paddle.concat([total // 3, total - total // 3])


@case("m n", "m n")
def elementwise(x, y):
    p, holes = F.sigmoid(x), paddle.where(x > 0.5, paddle.full_like(x, np.nan), x)
    return [
        paddle.fmax(holes, y),
        paddle.fmin(y, holes),
        paddle.copysign(x, y),
        paddle.logit(p, 0.1),
        paddle.heaviside(x.round(), y),
        paddle.erfinv(p * 2 - 1),
        paddle.stanh(x),
        C.rint(x * 3),
        paddle.isclose(x, y, 0.5, 0.1),
        paddle.allclose(x, x),
        paddle.equal_all(x, y),
        paddle.equal_all(x, x),
        paddle.nansum(holes, 1),
        C.trunc_divide(x, y),
        paddle.is_empty(x),
        paddle.shape(paddle.empty_like(x)) + paddle.shape(paddle.empty([paddle.shape(x)[0], 2])),
        paddle.logspace(0.0, 2.0, 5),
        C.reverse(x, [1]),
        paddle.crop(x, [-1, 3], [0, 1]),
    ]


@case("m n", "m n")
def statistics(x, y):
    holes = paddle.where(x > 1, paddle.full_like(x, np.nan), x)
    return [
        x.var(),
        x.var(1, unbiased=False),
        x.std(1, keepdim=True),
        paddle.dist(x, y),
        paddle.dist(x, y[0], 1),
        paddle.median(x, 1),
        *paddle.median(x, 1, mode="min"),
        paddle.median(x),
        paddle.median(holes, 1),
        paddle.nanmedian(holes, 1),
        *paddle.kthvalue(x, 3),
        *paddle.cummax(x.round(), 1),
        *paddle.cummin(x, 0),
        C.mean_all(x),
        C.l1_norm(x),
        C.squared_l2_norm(x),
        C.clip_by_norm(x, 2.0),
        paddle.renorm(x, 2, 0, 2.5),
        paddle.reduce_as(x, y[0]),
        paddle.utils.flatten(C.norm(x, 1, 1e-10, True))[0],
        paddle.searchsorted(x.round().sort(), y.round()),
        paddle.bucketize(y, x[0].sort(), right=True),
        paddle.bincount(integers(x, 7).flatten(), minlength=9),
        paddle.bincount(integers(x[0], 5), y[0]),
    ]


@case("n 2")
def distinct(x):
    k, both = integers(x, 3), {"return_inverse": True, "return_counts": True}
    segments = paddle.sort(k[:, 0] * 2)
    return [
        *paddle.unique(k, return_index=True, **both),
        *paddle.unique(k, axis=0, **both),
        paddle.unique(x.round(), **both)[0],
        *paddle.unique_consecutive(k, **both),
        paddle.unique_consecutive(k, axis=0, **both)[0],
        paddle.geometric.segment_mean(x, segments),
        paddle.geometric.segment_max(x, segments),
        paddle.index_put(x, (k[:2, 0],), x[:2], accumulate=True),
        paddle.multiplex([x, -x, x * 2], k[:, :1].astype("int32")),
    ]


@case("m 3", "n 3")
def matrices(x, y):
    return [
        paddle.diag(y),
        paddle.diag(y, -1),
        paddle.diag(y[:, 0], 1, 2.0),
        paddle.diag_embed(y, -1, 0, 2),
        paddle.trace(y, 1),
        paddle.kron(x, y),
        paddle.cross(y, y.flip([0]), axis=1),
        paddle.tril_indices(4, 3, -1),
        paddle.linalg.multi_dot([x, y.T, y]),
        paddle.baddbmm(x[None], x[None], y[:3].reshape([1, 3, 3]), 0.5, 2.0),
        F.bilinear(x, x, y[:6].reshape([2, 3, 3])),
    ]


@case("m 5", "m 5")
def losses(x, y):
    p, q, labels = F.softmax(x), F.softmax(y), integers(y[:, 0], 5)
    return [
        F.cross_entropy(x, labels),
        F.cross_entropy(x, q, soft_label=True, reduction="none"),
        F.nll_loss(x, labels, q[0]),
        F.binary_cross_entropy(p, q),
        F.log_loss(p[:, :1], q[:, :1]),
        F.smooth_l1_loss(x, y),
        F.kl_div(x, q, "sum"),
        F.label_smooth(q),
    ]


@case("m 4 h w")
def images(x):
    pooled, places = F.max_pool2d(x, 3, 2, 1, return_mask=True)
    even, where = F.max_pool2d(x[:, :, :4, :6], 2, return_mask=True)
    theta = x[:, 0, :2, :3].reshape([-1, 2, 3])
    return [
        pooled,
        places,
        *F.adaptive_max_pool2d(x, 3, return_mask=True),
        F.maxout(x, 2),
        F.max_unpool2d(even[:1].reshape([1, 4, 2, 3]), where[:1].reshape([1, 4, 2, 3]), 2),
        F.affine_grid(theta, paddle.shape(x), align_corners=False),
        F.affine_grid(theta, paddle.shape(x)),
        F.lp_pool2d(x, 2, 2),
        F.temporal_shift(x.tile([2, 1, 1, 1]), 2),
        F.fold(x[:1, :, :3, :4].reshape([1, 4, 12]), [4, 5], 2),
    ]


@case("m 3 h w")
def antialiased(x):
    return [
        F.interpolate(x, size, mode=mode, antialias=True)
        for size in ([3, 4], [13, 5])
        for mode in ("bilinear", "bicubic")
    ]


@case("m 4 h w", "m 54 h w", "6 2 3 3")
def deformed(x, moves, weight):
    return ops.deform_conv2d(
        x, moves[:, :36], weight, padding=1, deformable_groups=2, groups=2, mask=moves[:, 36:]
    )


@case("m n", "m 400")
def spectra(x, signal):
    fft, z = paddle.fft, paddle.fft.rfft(x, norm="ortho")
    found = [
        z,
        fft.fft(x),
        fft.ifft(z),
        fft.fft2(z, norm="forward"),
        fft.rfft2(x),
        fft.ihfft(x),
        z * z.conj(),
        fft.rfft(signal),
        fft.fft(signal[:, :131]),
        paddle.signal.stft(signal, 64, 16),
        C.stft(signal, signal[0, :64], 64, 16, True, True),
    ]
    frames = paddle.signal.frame(signal, 30, 7)
    real = [
        fft.irfft(z, 8),
        fft.hfft(z, 7),
        fft.irfft2(found[4]),
        z.abs(),
        (z + 0.1).angle().cos(),
        z.imag(),
    ]
    return [*map(paddle.as_real, found), *real, frames, paddle.signal.overlap_add(frames, 9)]


@case("m 16 h w", "m 2")
def yolo(x, sizes):
    sizes = integers(sizes, 50).astype("int32") + 100
    plain = ops.yolo_box(x[:, 2:], sizes, [10, 13, 33, 23], 2, 0.4, 8, scale_x_y=1.05)
    return [*plain, *ops.yolo_box(x, sizes, [10, 13, 33, 23], 2, 0.4, 8, False, iou_aware=True)]


@case("1 2 h w", "n 4", "m 4")
def priors(x, a, b):
    image, a, b = x.tile([1, 1, 8, 8]), boxes_of(a), boxes_of(b)
    codes = ops.box_coder(a, [0.1, 0.1, 0.2, 0.2], b, box_normalized=False)
    return [
        *ops.prior_box(x, image, [4.0, 8.0], [6.0, 12.0], [2.0, 3.0], flip=True, clip=True),
        *ops.prior_box(
            x, image, [4.0], [9.0], [2.0], steps=[7.0, 9.0], min_max_aspect_ratios_order=True
        ),
        codes,
        ops.box_coder(a, a * 0.001, codes, "decode_center_size"),
        ops.box_coder(b, [1.0] * 4, codes * 0.1, "decode_center_size", axis=1),
        ops.nms(a, 0.2),
    ]


@case("m n 4", "m 3 n")
def suppression(x, scores):
    boxes, scores = boxes_of(x), F.sigmoid(scores)
    settings = [
        (0.4, -1, -1, 0.2, True, 1.0, -1),
        (0.3, 7, 5, 0.7, False, 0.8, 1),
        (2.0, 5, 5, 0.3, True, 1.0, 0),
    ]
    found = [C.multiclass_nms3(boxes, scores, None, *each) for each in settings]
    found += [
        ops.matrix_nms(boxes, scores, 0.3, 0.25, 8, 10, soft, return_index=True)
        for soft in (False, True)
    ]
    return [y for results in found for y in results]


@case("n 3 4", "n 3")
def suppression_of_regions(x, scores):
    return C.multiclass_nms3(
        boxes_of(x), F.sigmoid(scores), two_counts(x), 0.3, -1, 6, 0.3, True, 1.0, 2
    )


@case("m 2 h w", "m 8 h w", "h w 2 4")
def proposals(scores, deltas, anchors):
    sizes, anchors = paddle.ones_like(scores[:, :, 0, 0]) * 70, boxes_of(anchors)
    found = [
        ops.generate_proposals(
            scores,
            deltas * 0.3,
            sizes,
            anchors,
            paddle.ones_like(anchors),
            *each,
            return_rois_num=True,
        )
        for each in [
            (50, 12, 0.5, 4.0, 1.0, False),
            (-1, 30, 0.7, 9.0, 0.9, True),
            (9, 5, 0.5, 99.0, 1.0, False),
        ]
    ]
    return [y for results in found for y in results]


@case("2 3 h w", "n 4")
def regions(x, corners):
    boxes, counts = boxes_of(corners), two_counts(corners)
    levels, restore, numbers = ops.distribute_fpn_proposals(boxes, 2, 4, 3, 20, rois_num=counts)
    aligned = [
        ops.roi_align(x, boxes, counts, (2, 3), 0.1, *each) for each in [(-1, True), (2, False)]
    ]
    return [*levels, restore, *numbers, *aligned]


@case("n m 3", "n m 3")
def beams(ids, parents):
    return F.gather_tree(integers(ids, 50), integers(parents, 3))


def exported(folder, function, shapes):
    static = paddle.static
    paddle.enable_static()
    try:
        with static.program_guard(static.Program()):
            inputs = [static.data(f"in{n}", shape) for n, shape in enumerate(shapes)]
            outputs = paddle.utils.flatten(function(*inputs))
            static.save_inference_model(str(folder / "m"), inputs, outputs, static.Executor())
    finally:
        paddle.disable_static()
    return anyshape.load(folder / "m")


@pytest.mark.parametrize("name", CASES)
def test_matches_paddle(tmp_path, name):
    function, shapes = CASES[name]
    program = exported(
        tmp_path, function, [[-1 if n in SIZES else int(n) for n in x] for x in shapes]
    )
    cases = []
    for run in range(3):
        sizes = [[SIZES[n][run] if n in SIZES else int(n) for n in shape] for shape in shapes]
        inputs = [normal(*shape, seed=seed) for seed, shape in enumerate(sizes)]
        outputs = paddle.utils.flatten(function(*map(paddle.to_tensor, inputs)))
        cases.append((inputs, [y.numpy() for y in outputs]))
    check(program, cases, 1e-4, 1e-4)


def test_random_ops_have_their_distributions(tmp_path):
    def draws(x):
        shape = paddle.shape(x)
        return [
            paddle.uniform(shape, min=1.0, max=3.0),
            paddle.randn(shape),
            paddle.randint(0, 4, shape),
            paddle.bernoulli(x + 0.2),
            (x + 0).exponential_(2.0),
        ]

    x = np.zeros(40_000, "f")
    found = anyshape.compile(exported(tmp_path, draws, [[-1]]), seed=0)(x)
    paddle.seed(0)
    for ours, theirs in zip(found, draws(paddle.to_tensor(x)), strict=True):
        assert ours.dtype == theirs.numpy().dtype
        np.testing.assert_allclose(
            *([y.mean(), y.std()] for y in (ours, theirs.numpy())), atol=0.05
        )


OLD_EXPORT = """
import sys, numpy as np, paddle
paddle.enable_static()
x, y = paddle.static.data("x", [-1, 3, 6, 6]), paddle.static.data("y", [-1, 4])
z = paddle.static.nn.fc(paddle.static.nn.conv2d(x, 2, 3, act="relu"), 4) + y
(executor := paddle.static.Executor()).run(paddle.static.default_startup_program())
paddle.static.save_inference_model(sys.argv[1], [y, x], [z], executor)
feed = {"y": np.float32(np.random.randn(5, 4)), "x": np.float32(np.random.randn(5, 3, 6, 6))}
np.savez(sys.argv[1], z=executor.run(feed=feed, fetch_list=[z])[0], **feed)
"""


def test_the_format_of_paddle_2(tmp_path, monkeypatch):
    monkeypatch.setenv("FLAGS_enable_pir_api", "0")
    subprocess.run(
        [sys.executable, "-c", OLD_EXPORT, tmp_path / "old"], check=True, capture_output=True
    )
    monkeypatch.undo()
    y, x, z = map(np.load(tmp_path / "old.npz").get, "yxz")
    for path in tmp_path, tmp_path / "old", tmp_path / "old.pdmodel":
        check(anyshape.load(path), [([y, x], [z]), ([y[:1], x[:1]], [z[:1]])], atol=1e-5)
    (tmp_path / "bad.pdmodel").write_bytes(b"no program")
    with pytest.raises(anyshape.ModelError, match=r"bad\.pdmodel: Paddle cannot translate"):
        anyshape.load(tmp_path / "bad.pdmodel")
