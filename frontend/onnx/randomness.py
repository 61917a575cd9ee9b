"""Random ops. One with a `seed` repeats its series of calls in each process."""

import struct
from typing import Any

from ...runtime.dtypes import DType
from ..builder import Value
from .call import Call, Ints, known, rule, type_of
from .files import dtype_of


def _stream(seed: float | None) -> int | None:
    return None if seed is None else struct.unpack("<q", struct.pack("<d", seed))[0]


def _attrs(like: Value | None, dtype: int, seed: float | None) -> dict[str, Any]:
    found = dtype_of(dtype) if dtype else DType.f32 if like is None else type_of(like)
    return {"dtype": found, "stream": _stream(seed)}


@rule("RandomUniform", "RandomUniformLike")
def uniform(
    c: Call, like: Value | None = None, *, shape: Ints = (), dtype: int = 0, low: float = 0.0,
    high: float = 1.0, seed: float | None = None,
) -> Value:  # fmt: skip
    limits = (c.cast(x, DType.f64) for x in (low, high))
    return c.op(
        "uniform", c.integers(like.shape if like else shape), *limits, **_attrs(like, dtype, seed)
    )


@rule("RandomNormal", "RandomNormalLike")
def normal(
    c: Call, like: Value | None = None, *, shape: Ints = (), dtype: int = 0, mean: float = 0.0,
    scale: float = 1.0, seed: float | None = None,
) -> Value:  # fmt: skip
    sizes = c.integers(like.shape if like else shape)
    return c.op("gaussian", sizes, mean=mean, std=scale, **_attrs(like, dtype, seed))


@rule("Bernoulli")
def bernoulli(c: Call, x: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    return c.cast(
        c.op("bernoulli", x, stream=_stream(seed)), dtype_of(dtype) if dtype else type_of(x)
    )


@rule("Multinomial")
def multinomial(
    c: Call, x: Value, *, dtype: int = 0, sample_size: int = 1, seed: float | None = None
) -> Value:
    """`x` has logarithms."""
    weights = c.op("softmax", c.wide(x))
    y = c.op("multinomial", weights, c.integer(sample_size), replacement=True, stream=_stream(seed))
    return c.cast(y, dtype_of(dtype) if dtype else DType.i32)


@rule("Dropout")
def dropout(
    c: Call, x: Value, share: Any = None, training: Any = None, *, seed: int | None = None,
    ratio: float = 0.5,
) -> tuple[Value, ...]:  # fmt: skip
    """Before opset 10, the mask has the type of `x`."""
    if training is None or known(training) == [False] or (share and known(share) == [0]):
        return (
            (x, c.full(x.shape, 1, DType.bool if c.opset >= 10 else type_of(x)))
            if c.wants(1)
            else (x,)
        )
    share = c.op("where", training, c.cast(share or ratio, DType.f32), c.cast(0, DType.f32))
    kept = c.op("dropout_mask", x, share, stream=_stream(seed))
    return c.op("upscale_kept", x, kept, share), kept
