"""`anyshape.grad` of exported programs against eager PyTorch, at kinks, seams and ties."""

import numpy as np
import pytest
from gradient_sweep import sweep_cases
from harness import normal

torch = pytest.importorskip("torch")
differences = pytest.importorskip("torch_gradients").differences
F = torch.nn.functional


def unrecorded(x):
    with torch.no_grad():
        y = (x * 2).sin()
    return y * x


def recorded_again(x):
    with torch.no_grad():
        y = x * 2
        with torch.enable_grad():
            z = x * y
    return z * y


def detached_twice(x):
    y = (x * 2).detach()
    return y * x + y.detach() + x.sort()[0].detach() * x


def applying(module, names):
    return lambda *xs: [getattr(module, name)(*xs) for name in names.split()]


INDEX = torch.tensor([0, 1, 0, 3])
OF_MATRICES = {
    "smooth": applying(torch, "sinh cosh atan asinh erf erfc expm1 tanh sigmoid abs sign square"),
    "asin": applying(torch, "asin acos atanh"),
    "kinks": applying(F, "relu relu6 hardtanh hardsigmoid hardswish leaky_relu elu selu celu"),
    "activations": applying(F, "gelu silu mish softplus softsign logsigmoid hardshrink softshrink"),
    "norms": lambda x: [x.norm(p, 1) for p in (1, 2, 3, np.inf)] + [x.std(1), F.normalize(x)],
    "distances": lambda x: [torch.cdist(x, x, p) for p in (1, 2, np.inf)],
    "extremes": lambda x: [x.max(), x.amax(1), x.max(1)[0], x.min(0)[0], x.cummax(1)[0]],
    "clamps": lambda x: [
        x.clamp(-1, 0.5),
        x.clamp_min(0),
        x.clamp_max(1),
        x.clamp(x[0], x[1] + 30),
    ],
    "detach": detached_twice,
    "no_grad": unrecorded,
    "enable_grad": recorded_again,
    "padding_idx": lambda x: F.embedding(INDEX, x, padding_idx=0),
    "scale_grad_by_freq": lambda x: F.embedding(INDEX, x, scale_grad_by_freq=True),
    "hidden rows": lambda x: torch.ops.aten._safe_softmax(x.masked_fill(x <= 0, -np.inf), 1),
}
OF_PAIRS = {
    "extremes of two": applying(torch, "maximum minimum fmax fmin logaddexp"),
    "atan2": torch.atan2,
    "xlogy": lambda x, y: torch.xlogy(x, y.abs()),
    "hypot": torch.hypot,
    "losses": applying(F, "l1_loss smooth_l1_loss huber_loss cosine_similarity"),
    "binary_cross_entropy": lambda x, y: F.binary_cross_entropy(x.clamp(0, 1), y.sigmoid()),
}
OF_IMAGES = {
    "max_pool": lambda x: [F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 9, 1, 4)],
    "adaptive": lambda x: [F.adaptive_max_pool2d(x, size) for size in (1, (1, 3), (3, 2))],
    "antialias": lambda x: [
        F.interpolate(x, mode=mode, antialias=True, **size)
        for mode in ("bilinear", "bicubic")
        for size in ({"size": (3, 7)}, {"scale_factor": 0.7})
    ],
}


@pytest.mark.parametrize(
    "function, shapes",
    sweep_cases(OF_MATRICES, OF_PAIRS, OF_IMAGES),
)
def test_matches_eager(function, shapes):
    examples = [torch.tensor(normal(*shape, seed=n)).double() for n, shape in enumerate(shapes)]
    assert not differences(function, *examples)
