"""The discrete Fourier transform, in O(n log n) at every length.

A fixed length is factored, and each factor is a product with a small matrix. A dynamic one takes
radix-2 steps in a loop. Bluestein's convolution brings the other lengths to a power of two.

Signals are `[rows, parts, length]`, with a real part and perhaps an imaginary one.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim
from .. import cinn
from ..graph import Graph, Tensor
from .operands import size_of
from .registry import op

MAX_RADIX = 32
MAX_DIRECT = 128
"""Up to this length, a prime costs less as a matrix than as a convolution."""


def _roots(turns: Tensor, period: Dim, sign: int, dtype: DType) -> list[Tensor]:
    """The parts of `exp(sign * 2 pi i * turns / period)`, from whole `turns`."""
    angle = (turns % period).cast(DType.f64) / period * (sign * 2 * math.pi)
    return [angle.apply(name).cast(dtype) for name in ("cos", "sin")]


def _parts(z: Tensor, axis: int = 1) -> list[Tensor]:
    return [z.narrow(axis, n, 1) for n in range(dx.fixed(z.shape[axis]))]


def _times(g: Graph, z: Tensor, factor: list[Tensor], axis: int = 1) -> Tensor:
    (real, *imaginary), (cos, sin) = _parts(z, axis), factor
    if not imaginary:
        return g.concat([real * cos, real * sin], axis)
    return g.concat([real * cos - imaginary[0] * sin, real * sin + imaginary[0] * cos], axis)


def _matrix(g: Graph, parts: Dim, length: int, count: Dim, sign: int, dtype: DType) -> Tensor:
    """`[parts, length, 2 * count]`: from a signal to both parts of its first `count` terms."""
    part, source, result, target = (g.iota([parts, length, 2, count], n) for n in range(4))
    cos, sin = _roots(source * target, length, sign, dtype)
    matrix = g.where(part.eq(result), cos, g.where(part < result, sin, -sin))
    return matrix.reshape([parts, length, 2 * count])


def _fixed(g: Graph, z: Tensor, count: int, sign: int) -> Tensor:
    """The first `count` terms. Cooley and Tukey's split takes few factors, of about one size."""
    rows, parts, length = z.shape[0], z.shape[1], dx.fixed(z.shape[2])
    factors = [n for n in range(2, MAX_DIRECT + 1) if length % n == 0]
    if length <= MAX_RADIX or factors == [length]:
        y = g.contract("rpj,pjk->rk", z, _matrix(g, parts, length, count, sign, z.dtype))
        return y.reshape([rows, 2, count])
    if not factors:
        padded = 1 << (2 * length - 2).bit_length()
        return _bluestein(g, z, padded, sign, lambda y, way: _fixed(g, y, padded, way)).narrow(
            2, 0, count
        )
    steps = next(n for n in itertools.count(2) if MAX_RADIX**n >= length)
    enough = (n for n in factors if n <= MAX_RADIX and n**steps >= length)
    radix = next(enough, max((n for n in factors if n <= MAX_RADIX), default=factors[0]))
    rest = length // radix
    matrix = _matrix(g, parts, radix, radix, sign, z.dtype)
    y = g.contract("rpjm,pjk->rmk", z.reshape([rows, parts, radix, rest]), matrix)
    turns = g.iota([rest, 1, radix], 0) * g.iota([rest, 1, radix], 2)
    y = _times(g, y.reshape([rows, rest, 2, radix]), _roots(turns, length, sign, z.dtype), axis=2)
    needed = -(-count // radix)
    if rest <= MAX_RADIX:
        matrix = _matrix(g, 2, rest, needed, sign, z.dtype).reshape([2, rest, 2, needed])
        y = g.contract("rmpk,pmqn->rqnk", y, matrix)
    else:
        y = _fixed(g, y.transpose([0, 3, 2, 1]).reshape([rows * radix, 2, rest]), needed, sign)
        y = y.reshape([rows, radix, 2, needed]).transpose([0, 2, 3, 1])
    return y.reshape([rows, 2, needed * radix]).narrow(2, 0, count)


def _power_of_two(g: Graph, z: Tensor, sign: int) -> Tensor:
    """Stockham's steps, after each of which the transforms are twice as long and half as many.

    The rows go last, so that vectors stay full to the last step. A larger radix is slower, since
    its streams lie a power of two apart, and so compete for one set of the cache.
    """
    length = z.shape[2]
    table = _roots(g.iota([length // 2]), length, sign, z.dtype)

    def step(carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        count, y = carried
        done = count.as_size()
        rest = length // dx.maximum(2 * done, 1)
        x = g.emit(cinn.Reshape, y, shape=[2, done, 2, rest * y.shape[2]], proved=True)
        even, odd = ([x.pick(2, n).pick(0, part) for part in (0, 1)] for n in (0, 1))
        cos, sin = (g.gather(roots, [g.iota([done, 1], 0) * rest], proved=True) for roots in table)
        turned = odd[0] * cos - odd[1] * sin, odd[0] * sin + odd[1] * cos
        parts = g.stack([g.stack([a + b, a - b], 0) for a, b in zip(even, turned)], 0)
        return 2 * count < length, [
            2 * count,
            g.emit(cinn.Reshape, parts, shape=y.shape, proved=True),
        ]

    one, y = g.fill([], 1, DType.i64), z.pad_axis(1, 0, 2 - z.shape[1]).transpose([1, 2, 0])
    return g.loop(one < length, [one, y], step)[1].transpose([2, 0, 1])


def _bluestein(
    g: Graph, z: Tensor, padded: Dim, sign: int, transform: Callable[[Tensor, int], Tensor]
) -> Tensor:
    """As a circular convolution with a chirp, over `padded` elements."""
    length, at = z.shape[2], g.iota([padded])
    distance = at.minimum(padded - at)
    cos, sin = _roots(distance * distance, 2 * length, sign, z.dtype)
    chirp = [x.narrow(0, 0, length, proved=True) for x in (cos, sin)]
    signal = _times(g, z, chirp).pad([0, 0, 0], [0, 0, padded - length], proved=True)
    signal = g.emit(cinn.Reshape, signal, shape=[z.shape[0], 2, padded], proved=True)
    kernel = g.where(distance < length, g.stack([cos, -sin], 0), 0).unsqueeze(0)
    product = _times(g, transform(signal, -1), _parts(transform(kernel, -1)))
    return _times(g, transform(product, 1).narrow(2, 0, length, proved=True), chirp) / padded


def _transform(g: Graph, z: Tensor, count: Dim, sign: int) -> Tensor:
    if isinstance(length := z.shape[2], int):
        return _fixed(g, z, dx.fixed(count), sign)

    def convolved() -> Tensor:
        powers = g.constant([1 << n for n in range(62)], DType.i64)
        padded = g.where(powers >= 2 * length - 1, powers, DType.i64.highest).reduce("min")
        return _bluestein(g, z, padded.as_size(), sign, partial(_power_of_two, g))

    size = g.fill([], length, DType.i64)
    (y,) = g.cond(
        (size & (size - 1)).eq(0),
        lambda: [_power_of_two(g, z, sign).transpose([1, 2, 0])],
        lambda: [convolved().transpose([1, 2, 0])],
    )
    return y.transpose([2, 0, 1]).narrow(2, 0, count, proved=True)


def _resized(g: Graph, z: Tensor, length: Dim) -> Tensor:
    """Cut, or padded with zeros."""
    kept = g.env.simplify(dx.minimum(z.shape[2], length))
    z = z.narrow(2, 0, kept, proved=True).pad([0, 0, 0], [0, 0, length - kept], proved=True)
    return g.emit(cinn.Reshape, z, shape=[*z.shape[:2], length], proved=True)


@op
def fourier(
    g: Graph,
    x: Tensor,
    length: Tensor | None = None,
    *,
    axis: int,
    inverse: bool = False,
    onesided: bool = False,
) -> Tensor:
    """The last axis holds a real part, and perhaps an imaginary one. `length` crops or pads.

    If `onesided`, the signal is real, and the spectrum stops at half of its length.
    """
    parts, axis = x.shape[-1], x.axis(axis)
    if parts not in (1, 2) or axis == x.rank - 1:
        raise ShapeError(f"the last axis of {x} must have size 1 or 2, and not be transformed")
    to_real, size = inverse and onesided, x.shape[axis]
    period = size_of(length) if length is not None else 2 * (size - 1) if to_real else size
    g.require(period, ">=", 1, "the length of a transform must be positive")
    half, moved = period // 2 + 1, x.widened().move_axis(axis, -1)
    z = moved.reshape([dx.product(lead := moved.shape[:-2]), parts, size])
    if to_real:  # A term stands for its mirror image too, whose real part is the same.
        at = g.iota([half])
        z = _resized(g, z, half) * g.where(at.eq(0) | (2 * at).eq(period), 1, 2, z.dtype)
    count = half if onesided and not inverse else period
    y = _transform(g, _resized(g, z, period), count, 1 if inverse else -1)
    y = y.narrow(1, 0, 1) if to_real else y
    y = (y / period if inverse else y).reshape([*lead, *y.shape[1:]])
    return y.move_axis(-1, axis).cast(x.dtype)
