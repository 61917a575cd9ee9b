"""Random numbers. Each element is a function of a key and of its position, so they fuse freely.

Each call draws new ones. A `seed` other than 0 gives the same in every call, as in Paddle. With a
`stream`, the series of calls repeats from one process to the next, as in ONNX.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

from ...errors import ShapeError, UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, Shape
from .. import cinn
from ..graph import Graph, Tensor
from .normalization import softmax
from .operands import Ints, number_in, size_of, sizes_of
from .registry import op, random_op
from .sorting import order_of, searchsorted
from .special import erfinv

Seed: TypeAlias = int | Tensor


def _words(g: Graph, number: Seed) -> Tensor:
    if isinstance(number, int):
        return g.constant([number % 2**32, number // 2**32 % 2**32], DType.u32)
    wide = number.reshape([1]).cast(DType.i64)
    return g.concat([wide, wide.apply("shift_right", 32)], 0).cast(DType.u32)


def _bits(
    g: Graph, shape: Sequence[Dim], seed: Seed = 0, stream: int | None = None
) -> list[Tensor]:
    """Two independent u32 for each element."""
    if isinstance(seed, Tensor) or seed:
        key = _words(g, seed)
    else:
        key = (
            g.new_key().pick(0, 0) if stream is None else g.new_key().pick(0, 1) ^ _words(g, stream)
        )
    position = g.iota([dx.product(shape)]).reshape(shape)
    counter = [x.cast(DType.u32) for x in (position, position.apply("shift_right", 32))]
    operands = g.align(key.pick(0, 0), key.pick(0, 1), *counter)
    return [g.emit(cinn.Threefry, *operands, word=word) for word in (0, 1)]


def _joined(words: list[Tensor]) -> Tensor:
    return words[0].cast(DType.u64).apply("shift_left", 32) | words[1].cast(DType.u64)


def _fraction(bits: Tensor, dtype: DType) -> Tensor:
    """From 0 up to 1, in the working type, with as many bits as `dtype` holds exactly."""
    digits = {DType.bf16: 8, DType.f16: 11, DType.f32: 24, DType.f64: 53}[dtype]
    digits = min(digits, bits.dtype.bits)
    top = bits.apply("shift_right", bits.dtype.bits - digits) if digits < bits.dtype.bits else bits
    return top.cast(DType.i32 if digits < 32 else DType.i64).cast(dtype.working) * 2.0**-digits


def _check_float(dtype: DType) -> None:
    if not dtype.is_float:
        raise ShapeError(f"expected a floating-point type, not {dtype}")


def unit(
    g: Graph, shape: Sequence[Dim], dtype: DType, seed: Seed = 0, stream: int | None = None
) -> Tensor:
    """Uniform from 0 up to 1, in the working type of `dtype`."""
    _check_float(dtype)
    words = _bits(g, shape, seed, stream)
    return _fraction(_joined(words) if dtype is DType.f64 else words[0], dtype)


@random_op
def uniform(
    g: Graph, shape: Ints, min: Tensor | None = None, max: Tensor | None = None, *,
    dtype: DType = DType.f32, seed: int = 0, stream: int | None = None,
) -> Tensor:  # fmt: skip
    """From `min` up to, but without, `max`. They are 0 and 1 by default."""
    u = unit(g, sizes_of(shape), dtype, seed, stream)
    if min is None or max is None:
        return u.cast(dtype)
    low, high = (x.reshape([]).cast(u.dtype) for x in (min, max))
    y = (low + u * (high - low)).cast(dtype)
    return g.where(y.eq(high.cast(dtype)), low.cast(dtype), y)


@random_op
def gaussian(
    g: Graph, shape: Ints, *, mean: float = 0.0, std: float = 1.0, dtype: DType = DType.f32,
    seed: int = 0, stream: int | None = None,
) -> Tensor:  # fmt: skip
    """By the Box-Muller transform."""
    _check_float(dtype)
    radius, turn = (_fraction(x, dtype.working) for x in _bits(g, sizes_of(shape), seed, stream))
    y = (-2 * (1 - radius).apply("log")).apply("sqrt") * ((turn - 0.5) * (2 * math.pi)).apply("cos")
    return (y if (mean, std) == (0, 1) else y * std + mean).cast(dtype)


@random_op
def truncated_gaussian_random(
    g: Graph, *, shape: Shape, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0,
    dtype: DType = DType.f32, seed: int = 0,
) -> Tensor:  # fmt: skip
    """A normal distribution that is cut to the values from `a` to `b`."""
    low, high = (math.erf((x - mean) / std / math.sqrt(2)) for x in (a, b))
    share = low + unit(g, g.sizes(shape), DType.f64, seed) * (high - low)
    return (erfinv(g, share) * (std * math.sqrt(2)) + mean).clip(a, b).cast(dtype)


@random_op
def randint(g: Graph, shape: Ints, *, low: Dim = 0, high: Dim, dtype: DType = DType.i64) -> Tensor:
    """From `low` up to, but without, `high`."""
    g.require(high, ">=", low + 1, "the range must not be empty")
    return ((_joined(_bits(g, sizes_of(shape))) % (high - low)).cast(DType.i64) + low).cast(dtype)


@random_op
def randperm(g: Graph, *, n: Dim, dtype: DType = DType.i64) -> Tensor:
    return order_of(g, _joined(_bits(g, g.sizes([n])))).cast(dtype)


@random_op
def bernoulli(g: Graph, x: Tensor, *, stream: int | None = None) -> Tensor:
    """1 with the probability `x`, and else 0."""
    g.check((x >= 0) & (x <= 1), "a probability must be from 0 to 1")
    return (unit(g, x.shape, x.dtype.working, stream=stream) < x.widened()).cast(x.dtype)


def _waiting_time(g: Graph, like: Tensor) -> Tensor:
    """Exponential with a mean of 1, and never 0."""
    return -(-unit(g, like.shape, like.dtype.working).maximum(2.0**-60)).apply("log1p")


@random_op
def exponential(g: Graph, x: Tensor, *, lam: float = 1.0) -> Tensor:
    """With the rate `lam`, in the shape and the type of `x`."""
    return (_waiting_time(g, x) / lam).cast(x.dtype)


@random_op
def multinomial(
    g: Graph, x: Tensor, size: Tensor, *, replacement: bool = False, stream: int | None = None
) -> Tensor:
    """`size` indices into each row of weights, which need not add up to 1."""
    count, weights = size_of(size), x.cast(DType.f64)
    g.check((weights >= 0) & (weights < math.inf), "a weight must be finite and not negative")
    positive = (weights > 0).cast(DType.i64).reduce("sum", -1)
    g.check(positive >= (1 if replacement else count), "too few weights are positive")
    if not replacement:
        return order_of(g, x.widened() / _waiting_time(g, x), count, descending=True)
    ends = weights.scan("sum", -1)
    places = unit(g, [*x.shape[:-1], count], DType.f64, stream=stream) * ends.slice(-1, -1, None)
    return searchsorted(g, ends, places, right=True).minimum(x.shape[-1] - 1)


@random_op
def gumbel_softmax(
    g: Graph, x: Tensor, *, temperature: float = 1.0, hard: bool = False, axis: int = -1
) -> Tensor:
    """With `hard`, the largest share becomes 1 and the others 0."""
    noisy = (x.widened() - _waiting_time(g, x).apply("log")) / temperature
    if not hard:
        return softmax(g, noisy, axis=axis).cast(x.dtype)
    best = order_of(g, noisy.move_axis(axis, -1), 1, descending=True).move_axis(-1, axis)
    return g.iota(x.shape, x.axis(axis)).eq(best).cast(x.dtype)


@random_op
def rrelu(
    g: Graph, x: Tensor, *, lower: float = 0.125, upper: float = 1 / 3, is_test: bool = False
) -> Tensor:
    """`leaky_relu` with a random slope, or in a test with the mean slope."""
    share = 0.5 if is_test else unit(g, x.shape, x.dtype.working)
    return g.where(x < 0, (x.widened() * (lower + share * (upper - lower))).cast(x.dtype), x)


@random_op
def dropout_mask(
    g: Graph, x: Tensor, p: Tensor, *, seed: int = 0, stream: int | None = None
) -> Tensor:
    """In the shape of `x`: false with the probability `p`."""
    share = p.reshape([]).cast(DType.f32)
    g.check((share >= 0) & (share <= 1), "a probability must be from 0 to 1")
    return unit(g, x.shape, DType.f32, seed, stream) >= share


@op
def upscale_kept(g: Graph, x: Tensor, kept: Tensor, p: Tensor) -> Tensor:
    """`x * kept / (1 - p)`, or 0 if `p` is 1."""
    rest = 1 - p.reshape([]).cast(x.dtype.working)
    return (x.widened() * (kept.cast(rest.dtype) * g.where(rest > 0, 1 / rest, 0))).cast(x.dtype)


@random_op
def dropout(
    g: Graph,
    x: Tensor,
    seed: Tensor | None = None,
    p: Tensor | None = None,
    *,
    is_test: bool = True,
    mode: str = "upscale_in_train",
) -> Tensor:
    """Zeroes a share `p` in training, and scales the rest up.

    The mode `downgrade_in_infer` scales down in a test instead. A `seed` fixes what is dropped.
    """
    if mode not in ("upscale_in_train", "downgrade_in_infer"):
        raise UnsupportedError(f"the mode {mode!r} is not supported")
    if p is None or number_in(p) == 0 or (is_test and mode == "upscale_in_train"):
        return x
    if is_test:
        return (x.widened() * (1 - p.reshape([])).cast(x.dtype.working)).cast(x.dtype)
    kept = (
        dropout_mask(g, x, p)
        if seed is None
        else unit(g, x.shape, DType.f32, seed) >= p.reshape([]).cast(DType.f32)
    )
    return upscale_kept(g, x, kept, p) if mode == "upscale_in_train" else x * kept.cast(x.dtype)
