"""Logarithms and powers."""

import math
from collections.abc import Callable
from fractions import Fraction

from ...dialects.scalar import Const, Opcode, Scalar, apply, const, select
from .exponential import LN2, exp_limit, exp_of_sum
from .floats import FORMATS, bits, decompose, fma, parts, polynomial


def _log_of_finite(x: Scalar) -> Scalar:
    m, e = decompose(x, math.sqrt(0.5))
    f = m - 1
    return fma(e, math.log(2), fma(f * f, polynomial("log", f), f))


def _with_edges(x: Scalar, logarithm: Scalar) -> Scalar:
    """`logarithm` where `x` is positive and finite, else what `log(x)` is there."""
    edge = select(x.eq(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), logarithm, edge)


def log(x: Scalar) -> Scalar:
    return _with_edges(x, _log_of_finite(x))


def log1p(x: Scalar) -> Scalar:
    u = x - -1
    lost = x - (u - 1)
    return select(u.eq(1), x, _with_edges(u, _log_of_finite(u) + lost / u))


def _long_log(x: Scalar) -> tuple[Scalar, Scalar]:
    """`log(x)` as a sum of two floats, since `pow` magnifies its error by up to the top exponent.

    With `w = 2 * (m - 1) / (m + 1)`, `log(m) = w + w**3/12 + w**5/80 + ...`. Each `_low` is what
    rounding took from its namesake.
    """
    m, e = decompose(x, math.sqrt(0.5))
    above, below = fma(m, 2, -2), m + 1
    inverse = 1 / below
    w = above * inverse
    w_low = fma(-w, m - (below - 1), fma(-w, below, above)) * inverse
    square = w * w
    cube = w * square
    cube_low = fma(w, fma(w, w, -square), fma(w, square, -cube))
    twelfth, twelfth_low = parts(Fraction(1, 12), x.dtype, 2)
    head = fma(cube, twelfth, w)
    low = fma(cube_low, twelfth, fma(cube, twelfth, w - head))
    low = fma(w_low, fma(fma(square, 1 / 16, 1 / 4), square, 1), low)
    unit = 2 ** (FORMATS[x.dtype].fraction - FORMATS[x.dtype].bias.bit_length())
    ln2 = Fraction(round(LN2 * unit), unit)  # Short, so that its product with `e` is exact.
    total = fma(e, float(ln2), head)
    low = fma(e, float(LN2 - ln2), low + (fma(e, float(ln2), -total) + head))
    low = fma(cube, fma(square, polynomial("long_log", square), twelfth_low), low)
    high = total + low
    return high, (total - high) + low


def _root(x: Scalar) -> Scalar:
    return select(x.eq(-math.inf), math.inf, abs(apply(Opcode.SQRT, x)))


_CHEAP_POWERS: dict[float, Callable[[Scalar], Scalar]] = {
    -2: lambda x: (1 / x) * (1 / x),
    -1: lambda x: 1 / x,
    -0.5: lambda x: 1 / _root(x),
    0: lambda x: const(1, x.dtype),
    0.5: _root,
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
}


def power(x: Scalar, y: Scalar) -> Scalar:
    """`x ** y`, with the corners of C's `pow`."""
    if isinstance(y, Const) and y.value in _CHEAP_POWERS:
        return _CHEAP_POWERS[y.value](x)
    size = abs(x)
    high, low = _long_log(size)
    product = y * _with_edges(size, high)
    tail = fma(y, low, fma(y, high, -product))
    result = exp_of_sum(product, select(abs(product) < exp_limit(x.dtype), tail, 0))
    result = select(y.eq(0) | size.eq(1), 1, result)
    whole = apply(Opcode.TRUNC, y).eq(y)
    odd = whole & apply(Opcode.TRUNC, y * 0.5).ne(y * 0.5)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return select(undefined, math.nan, select(odd & (bits(x) < 0), -result, result))
