"""Random ops. The numbers differ from eager's, and have the same distributions."""

from collections.abc import Sequence
from typing import Any

from ...runtime.dtypes import DType
from ..builder import Value
from .call import Call, rule


@rule("rand.default")
def rand(c: Call, shape: list[Any]) -> Value:
    return c.op("uniform", c.integers(shape), dtype=c.dtype)


@rule("randn.default")
def randn(c: Call, shape: list[Any]) -> Value:
    return c.op("gaussian", c.integers(shape), dtype=c.dtype)


rule("rand_like.default")(lambda c, x: rand(c, x.shape))
rule("randn_like.default")(lambda c, x: randn(c, x.shape))


@rule("uniform")
def uniform(c: Call, x: Value, low: Any, high: Any) -> Value:
    limits = (c.tensor(n, DType.f64) for n in (low, high))
    return c.op("uniform", c.integers(x.shape), *limits, dtype=c.dtype)


def _normal(c: Call, shape: Sequence[Any], mean: Any, deviation: Any) -> Value:
    deviation = c.wide(deviation)
    c.check(c.apply("greater_equal", deviation, 0), "the deviation must not be negative")
    noise = c.op("gaussian", c.integers(shape), dtype=c.dtype.working)
    return c.apply("add", c.apply("multiply", noise, deviation), mean)


@rule("normal_functional")
def normal_like(c: Call, x: Value, mean: Any, deviation: Any) -> Value:
    return _normal(c, x.shape, mean, deviation)


@rule("normal")
def normal(c: Call, mean: Any, deviation: Any, shape: Any = None) -> Value:
    both = c.op("broadcast_tensors", [c.wide(mean), c.wide(deviation)])
    return _normal(c, both[0].shape if shape is None else shape, mean, deviation)


@rule("exponential")
def exponential(c: Call, x: Value, rate: Any) -> Value:
    return c.op("exponential", x, lam=c.fixed(rate))


@rule("randint.low")
def randint(c: Call, low: Any, high: Any, shape: Sequence[Any]) -> Value:
    return c.op("randint", c.integers(shape), low=c.size(low), high=c.size(high))


rule("randint.default")(lambda c, high, shape: randint(c, 0, high, shape))
rule("randint_like.default")(lambda c, x, high: randint(c, 0, high, x.shape))
rule("randint_like.low_dtype")(lambda c, x, low, high: randint(c, low, high, x.shape))


@rule("randperm.default")
def randperm(c: Call, count: Any) -> Value:
    return c.op("randperm", n=c.size(count))


@rule("bernoulli")
def bernoulli(c: Call, x: Value, share: Any = None) -> Value:
    """Without a `share`, `x` has the probabilities."""
    return c.op("bernoulli", x if share is None else c.expand(c.tensor(share, DType.f32), x.shape))


@rule("multinomial")
def multinomial(c: Call, x: Value, count: Any, replacement: bool) -> Value:
    return c.op("multinomial", x, c.integer(count), replacement=replacement)


@rule("native_dropout")
def dropout(c: Call, x: Value, share: Any, is_training: bool | None) -> list[Any]:
    if is_training is False:
        return [x, lambda: c.full(x.shape, True, DType.bool)]
    share = c.tensor(share, DType.f64)
    kept = c.op("dropout_mask", x, share)
    return [c.op("upscale_kept", x, kept, share), kept]
