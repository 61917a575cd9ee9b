"""`anyshape.grad` of Paddle's exports against eager Paddle, at kinks, seams and ties."""

import anyshape
import numpy as np
import pytest
from gradient_sweep import differences, sweep_cases, weights_like
from harness import normal

paddle = pytest.importorskip("paddle")
F, C = paddle.nn.functional, paddle._C_ops


def constant(values, dtype="int64"):
    return paddle.to_tensor(values, dtype)


def frozen(x):
    y = x * 2
    y.stop_gradient = True
    return y * x


def unrecorded(x):
    with paddle.no_grad():
        y = x * 2
    return y * x


FUNCTIONS = """abs acos asin asinh atan atanh ceil cos cosh cumsum erf erfinv exp expm1 floor log
log10 log1p log2 logit logsumexp max mean min amax amin nansum prod reciprocal round
rsqrt sign sin sinh sort sqrt square stanh std tan tanh trace tril trunc var"""
ACTIVATIONS = """celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid
log_softmax mish normalize relu relu6 selu sigmoid silu softmax softplus softshrink softsign
tanhshrink thresholded_relu"""
PAIRS = """atan2 copysign dist divide fmax fmin heaviside hypot kron logaddexp maximum minimum pow
remainder"""
LOSSES = "binary_cross_entropy cosine_similarity kl_div l1_loss mse_loss smooth_l1_loss"

OF_MATRICES = {
    **{name: getattr(paddle, name) for name in FUNCTIONS.split()},
    **{name: getattr(F, name) for name in ACTIVATIONS.split()},
    "detach": lambda x: x * x.detach(),
    "stop_gradient": frozen,
    "no_grad": unrecorded,
    "clip": lambda x: x.clip(-1, 0.5) + x.clip(min=0) + x.clip(max=1),
    "powers": lambda x: x**2 + x**3 + x**0 + x**1 + 2.0**x,
    "root": lambda x: x**0.5,
    "gelu by tanh": lambda x: F.gelu(x, True),
    "sharp softplus": lambda x: F.softplus(x, 2, 4),
    "logit within": lambda x: paddle.logit(x, 0.1),
    "prelu": lambda x: F.prelu(x, x[0]),
    "extremes of rows": lambda x: x.max(1) + x.min(1) + x.amax(1),
    "products": lambda x: x.prod(1, keepdim=True) + x.cumprod(1),
    "cummax": lambda x: paddle.cummax(x, 1)[0] + paddle.cummin(x, 0)[0],
    "acosh": lambda x: paddle.acosh(x.abs() + 1),
    "deviations": lambda x: x.std(1),
    **{f"norm {p}": lambda x, p=p: paddle.norm(x, p, 1) for p in (1, 2, 3, 0.5, np.inf, -np.inf)},
    "frobenius": lambda x: paddle.linalg.norm(x, "fro", [0, 1]),
    "renorm": lambda x: paddle.renorm(x, 2, 0, 2.5),
    "embedding": lambda x: F.embedding(constant([0, 1, 0, 3]), x, padding_idx=0),
    "layer_norm": lambda x: F.layer_norm(x, 6),
    "cross_entropy": lambda x: F.cross_entropy(x, constant([0, 1, 5, 2]), ignore_index=1),
    "gather": lambda x: paddle.gather(x, constant([0, 0, 2])),
    "scatter": lambda x: paddle.scatter(x, constant([1, 2]), x[:2]),
    "scatter adding": lambda x: paddle.scatter(x, constant([1, 1]), x[:2], overwrite=False),
    **{
        f"put {kind}": lambda x, kind=kind: paddle.put_along_axis(
            x, constant([[0] * 6, [0] * 6]), x[2:], 0, kind, broadcast=False
        )
        for kind in ("assign", "add", "amax", "amin", "mean")
    },
}
OF_PAIRS = {
    **{name: getattr(paddle, name) for name in PAIRS.split()},
    **{name: getattr(F, name) for name in LOSSES.split()},
    "log_loss": lambda x, y: F.log_loss(x[:, :1], y[:, :1]),
    "lerp": lambda x, y: paddle.lerp(x, y, x),
    "distance 1": lambda x, y: paddle.dist(x, y, 1),
    "distance inf": lambda x, y: paddle.dist(x, y, np.inf),
    "soft labels": lambda x, y: F.cross_entropy(x, F.softmax(y.detach()), soft_label=True),
}
OF_IMAGES = {
    "max_pool": lambda x: F.max_pool2d(x, 3, 2, 1),
    "max_pool, large": lambda x: F.max_pool2d(x, 9, 1, 4),
    "max_pool with mask": lambda x: F.max_pool2d(x, 2, return_mask=True)[0],
    "adaptive_max_pool": lambda x: F.adaptive_max_pool2d(x, [3, 2]),
    "global max_pool": lambda x: F.adaptive_max_pool2d(x, 1),
    "avg_pool": lambda x: F.avg_pool2d(x, 3, 2, 1),
    "lp_pool": lambda x: F.lp_pool2d(x, 2, 2),
    "maxout": lambda x: F.maxout(x, 2),
    "group_norm": lambda x: F.group_norm(x, 2, weight=paddle.ones([2]), bias=x[0, :, 1, 1]),
    "instance_norm": F.instance_norm,
    "reflect": lambda x: F.pad(x, [2, 1, 1, 2], "reflect"),
    **{
        f"{mode} resize": lambda x, mode=mode: F.interpolate(x, [7, 3], mode=mode)
        for mode in ("nearest", "bilinear", "bicubic")
    },
    **{
        f"grid_sample {mode}": lambda x, mode=mode: F.grid_sample(
            x, x.transpose([0, 2, 3, 1]), padding_mode=mode
        )
        for mode in ("zeros", "border", "reflection")
    },
}
CASES = sweep_cases(OF_MATRICES, OF_PAIRS, OF_IMAGES)


def exported(folder, function, shapes):
    static = paddle.static
    paddle.enable_static()
    try:
        with static.program_guard(static.Program()):
            inputs = [static.data(f"in{n}", shape) for n, shape in enumerate(shapes)]
            for x in inputs:
                x.stop_gradient = False
            static.save_inference_model(
                str(folder / "m"), inputs, [function(*inputs)], static.Executor()
            )
    finally:
        paddle.disable_static()
    return anyshape.load(folder / "m")


@pytest.mark.parametrize("function, shapes", CASES)
def test_matches_paddle(tmp_path, function, shapes):
    def loss(*xs):
        y = function(*xs)
        return (y * constant(weights_like(y.shape), "float32")).sum()

    def eager(*arrays):
        xs = [paddle.to_tensor(x, stop_gradient=False) for x in arrays]
        try:
            value = loss(*xs)
        except (RuntimeError, ValueError):
            return None
        gradients = paddle.grad(value + 0 * sum(x.sum() for x in xs), xs)
        return [x.numpy() for x in (value, *gradients)]

    examples = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert not differences(exported(tmp_path, loss, shapes), eager, examples, 1e-3)
