"""Matrix products, attention, norms, convolution, pooling and recurrent layers."""

import math
from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ..builder import Value
from .call import Call, rule
from .elementwise import times
from .reductions import moments, reduce


def _with_rows(c: Call, x: Value, kept: int) -> Value:
    """`x` as it was before PyTorch merged all but its last `kept` axes.

    A product of the original has the shape of the ops around it, and so fuses with them.
    """
    fits = (y for y in c.forms(x) if y.rank > x.rank and y.shape[-kept:] == x.shape[-kept:])
    return next(fits, x)


def _added(c: Call, product: Value, bias: Value, beta: Any, alpha: Any) -> Value:
    product = times(c, product, alpha)
    return product if beta == 0 else c.apply("add", product, times(c, bias, beta))


@rule("matmul.default")
def matmul(c: Call, x: Value, y: Value) -> Value:
    return c.op("matmul", x, y)


@rule("linear.default")
def linear(c: Call, x: Value, weight: Value, bias: Value | None) -> Value:
    product = c.op("matmul", x, weight, transpose_y=True)
    return product if bias is None else c.apply("add", product, bias)


@rule("mm.default")
def mm(c: Call, x: Value, y: Value) -> Value:
    return c.reshape(c.op("matmul", _with_rows(c, x, 1), y), [x.shape[0], y.shape[1]])


@rule("addmm.default")
def addmm(c: Call, bias: Value, x: Value, y: Value, beta: Any, alpha: Any) -> Value:
    product = c.op("matmul", _with_rows(c, x, 1) if bias.rank < 2 else x, y)
    return c.reshape(c.tensor(_added(c, product, bias, beta, alpha)), [x.shape[0], y.shape[1]])


@rule("bmm.default")
def bmm(c: Call, x: Value, y: Value) -> Value:
    left, right = _with_rows(c, x, 2), _with_rows(c, y, 2)
    batch = max(left.shape[:-2], right.shape[:-2], key=len)
    product = c.op("matmul", *(c.reshape(z, [*batch, *z.shape[1:]]) for z in (x, y)))
    return c.reshape(product, [*x.shape[:2], y.shape[2]])


@rule("baddbmm.default")
def baddbmm(c: Call, bias: Value, x: Value, y: Value, beta: Any, alpha: Any) -> Value:
    product = c.forms(bmm(c, x, y))[-1]
    if beta != 0 and bias.rank == 3:
        batch = product.shape[:-2] if bias.shape[0] != 1 else ()
        bias = c.reshape(bias, [*batch, *bias.shape[1:]])
    found = c.tensor(_added(c, product, bias, beta, alpha))
    return c.reshape(found, [*x.shape[:2], y.shape[2]])


@rule("_softmax")
def softmax(c: Call, x: Value, axis: int, half_to_float: bool) -> Value:
    return c.op("softmax", c.tensor(x), axis=axis)


@rule("_safe_softmax")
def safe_softmax(c: Call, x: Value, axis: int, dtype: Any) -> Value:
    return c.op("safe_softmax", c.tensor(x), axis=axis)


@rule("binary_cross_entropy")
def binary_cross_entropy(c: Call, x: Value, target: Value, weight: Any, reduction: int) -> Value:
    """`reduction` is none, the mean or the sum."""
    is_within = c.op("equal", target, c.op("hardtanh", target, t_min=0, t_max=1))
    c.check(is_within, "all elements must be between 0 and 1")
    y = c.op("bce_loss", c.wide(x), c.reshape(c.wide(target), x.shape))
    y = y if weight is None else c.apply("multiply", y, weight)
    return reduce(c, ("mean", "sum")[reduction - 1], y) if reduction else y


def _antialiased(method: str) -> None:
    @rule(f"_upsample_bi{method}2d_aa.default")
    def translate(c: Call, x: Value, size: list[Any], align_corners: bool, *scales: Any) -> Value:
        if align_corners:
            raise UnsupportedError("antialiasing is not supported with align_corners")
        factors = None if None in scales else c.importer.b.constant(c.fixed(scales), "f64")
        return c.op(
            "resize", x, c.integers(size), factors, axes=(2, 3), method=method, cubic_a=-0.5,
            antialias=True, exclude_outside=True,
        )  # fmt: skip


_antialiased("linear")
_antialiased("cubic")


@rule("_int_mm")
def integer_mm(c: Call, x: Value, y: Value) -> Value:
    return c.op("matmul", c.tensor(x), c.tensor(y))


@rule("_log_softmax")
def log_softmax(c: Call, x: Value, axis: int, half_to_float: bool) -> Value:
    return c.op("log_softmax", c.tensor(x), axis=axis)


@rule("scaled_dot_product_attention")
def attention(
    c: Call, q: Value, k: Value, v: Value, mask: Value | None, dropout: float, causal: bool,
    scale: Any, enable_gqa: bool = True,
) -> Value:  # fmt: skip
    attrs = {"causal": causal, "scale": c.fixed(scale), "dropout_p": c.fixed(dropout)}
    return c.op("scaled_dot_product_attention", q, k, v, mask, **attrs)


@rule("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    c: Call, q: Value, k: Value, v: Value, dropout: float, causal: bool, attn_mask: Any, scale: Any
) -> list[Any]:
    return [attention(c, q, k, v, attn_mask, dropout, causal, scale), c.for_gradients]


@rule("anyshape::attention_gradient")
def attention_gradient(
    c: Call, grad: Value, q: Value, k: Value, v: Value, mask: Any, causal: bool, scale: Any
) -> list[Value]:
    return c.op("attention_gradient", grad, q, k, v, mask, causal=causal, scale=c.fixed(scale))


def _statistics(c: Call, x: Value, axes: list[int], epsilon: float, shape: Any = None) -> list[Any]:
    """The mean and the inverse deviation, which a norm gives for its gradient."""

    def find(which: int) -> Value:
        variance, mean = moments(c, x, axes)
        found = c.op("rsqrt", c.apply("add", variance, epsilon)) if which else mean
        return c.op("stop_gradient", found) if shape is None else c.reshape(found, shape)

    return [lambda: find(0), lambda: find(1)]


@rule("native_layer_norm")
def layer_norm(
    c: Call, x: Value, shape: list[Any], scale: Any, bias: Any, epsilon: Any
) -> list[Any]:
    y = c.op("layer_norm", x, scale, bias, epsilon=c.fixed(epsilon), begin_norm_axis=-len(shape))
    return [y, *_statistics(c, x, list(range(-len(shape), 0)), epsilon)]


@rule("rms_norm")
def rms_norm(c: Call, x: Value, shape: list[Any], scale: Any, epsilon: Any) -> Value:
    epsilon = np.finfo(c.dtype.working.numpy).eps.item() if epsilon is None else c.fixed(epsilon)
    return c.op("rms_norm", x, scale, epsilon=epsilon, begin_norm_axis=-len(shape))


@rule("native_group_norm")
def group_norm(
    c: Call,
    x: Value,
    scale: Any,
    bias: Any,
    batch: Any,
    channels: Any,
    area: Any,
    groups: int,
    epsilon: Any,
) -> list[Any]:
    y = c.op("group_norm", x, scale, bias, groups=groups, epsilon=c.fixed(epsilon))
    split = c.reshape(x, [x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])
    return [y, *_statistics(c, split, list(range(2, split.rank)), epsilon, split.shape[:2])]


@rule("_native_batch_norm_legit_no_training")
def batch_norm(
    c: Call,
    x: Value,
    scale: Any,
    bias: Any,
    mean: Value,
    variance: Value,
    momentum: Any,
    epsilon: Any,
) -> list[Any]:
    y = c.op("batch_norm", x, mean, variance, scale, bias, epsilon=c.fixed(epsilon))
    return [y, *[lambda: c.full([0], 0)] * 2]


def _each(c: Call, values: Any, count: int) -> tuple[int, ...]:
    """One number stands for all spatial axes."""
    values = c.fixed([values] if isinstance(values, int) else values)
    return values * count if len(values) == 1 else values


def _convolution(
    c: Call, rank: int, strides: Any, paddings: Any, dilations: Any, transposed: bool,
    output_padding: Any, groups: Any,
) -> tuple[str, dict[str, Any]]:  # fmt: skip
    attrs = {"strides": strides, "paddings": paddings, "dilations": dilations}
    attrs |= {"output_padding": output_padding} if transposed else {}
    attrs = {name: _each(c, values, rank - 2) for name, values in attrs.items()}
    return "conv2d_transpose" if transposed else "conv2d", attrs | {"groups": c.fixed(groups)}


@rule("convolution")
def convolution(c: Call, x: Value, weight: Value, bias: Value | None, *geometry: Any) -> Value:
    kind, attrs = _convolution(c, x.rank, *geometry)
    y = c.op(kind, x, weight, **attrs)
    if bias is None:
        return y
    return c.apply("add", y, c.reshape(bias, [*bias.shape, *[1] * (x.rank - 2)]))


@rule("convolution_backward")
def convolution_backward(
    c: Call, grad: Value, x: Value, weight: Value, bias_shape: Any, *rest: Any
) -> list[Any]:
    """The last argument says which results are wanted, as their uses do."""
    kind, attrs = _convolution(c, x.rank, *rest[:-1])
    shares = c.op("gradient", grad, [x, weight], of=kind, **attrs)
    return [*shares, lambda: c.op("sum", grad, c.integers([0, *range(2, x.rank)]))]


def _pooled(
    c: Call, x: Value, count: int, window: Any, grad: Value | None = None, **attrs: Any
) -> Value:
    """The batch axis may be left out. Given the result's `grad`, it gives that of `x`."""

    def batched(y: Value) -> Value:
        return y if y.rank == count + 2 else c.reshape(y, [1, *y.shape])

    if grad is None:
        y = c.op("pool2d", batched(x), c.integers(window), **attrs)
    else:
        (y,) = c.op(
            "gradient", batched(grad), [batched(x), c.integers(window)], of="pool2d", **attrs
        )
    return c.reshape(y, y.shape[-x.rank :])


def _pooling(count: int) -> None:
    def geometry(
        c: Call, window: Any, strides: Any, paddings: Any, ceil_mode: bool
    ) -> dict[str, Any]:
        sides = {"window": window, "strides": strides or window, "paddings": paddings}
        found = {name: _each(c, values, count) for name, values in sides.items()}
        return found | {"ceil_mode": ceil_mode, "trim_last": ceil_mode}

    @rule(f"max_pool{count}d_with_indices")
    def maximum(
        c: Call, x: Value, window: Any, strides: Any, paddings: Any, gaps: Any, ceil_mode: bool
    ) -> list[Any]:
        attrs = geometry(c, window, strides, paddings, ceil_mode)
        attrs["dilations"] = _each(c, gaps, count)
        y = _pooled(c, x, count, ties="first", **attrs)
        attrs = {name: attrs[name] for name in ("window", "strides", "paddings", "dilations")}
        return [y, lambda: c.op("max_pool_positions", x, y, **attrs)]

    @rule(f"avg_pool{count}d")
    def average(
        c: Call, x: Value, window: Any, strides: Any, paddings: Any, ceil_mode: bool,
        count_padding: bool, divisor: int | None, grad: Value | None = None,
    ) -> Value:  # fmt: skip
        attrs = geometry(c, window, strides, paddings, ceil_mode)
        if divisor is not None and ceil_mode:
            raise UnsupportedError("a divisor is not supported in ceil mode")
        exclusive = not count_padding and divisor is None
        y = _pooled(c, x, count, grad=grad, pooling_type="avg", exclusive=exclusive, **attrs)
        return y if divisor is None else times(c, y, math.prod(attrs["window"]) / divisor)

    @rule(f"_adaptive_avg_pool{count}d")
    def adaptive_average(c: Call, x: Value, sizes: list[Any]) -> Value:
        return _pooled(c, x, count, sizes, pooling_type="avg", adaptive=True)

    @rule(f"avg_pool{count}d_backward")
    def average_backward(c: Call, grad: Value, x: Value, *geometry: Any) -> Value:
        return average(c, x, *geometry, grad=grad)

    @rule(f"_adaptive_avg_pool{count}d_backward")
    def adaptive_average_backward(c: Call, grad: Value, x: Value) -> Value:
        return _pooled(c, x, count, grad.shape[-count:], grad, pooling_type="avg", adaptive=True)

    @rule(f"max_pool{count}d_with_indices_backward", f"adaptive_max_pool{count}d_backward")
    def maximum_backward(c: Call, grad: Value, x: Value, *rest: Any) -> Value:
        """It is the gradient of a read at the positions, which are the last argument."""
        planes, places, grad = (
            c.reshape(y, [*y.shape[:-count], math.prod(y.shape[-count:])])
            for y in (x, rest[-1], grad)
        )
        (y,) = c.op("gradient", grad, [planes, places], of="take_along_axis", axis=-1)
        return c.reshape(y, x.shape)

    @rule(f"adaptive_max_pool{count}d")
    def adaptive_maximum(c: Call, x: Value, sizes: list[Any]) -> list[Any]:
        batched = x if x.rank == count + 2 else c.reshape(x, [1, *x.shape])
        y = _pooled(c, batched, count, sizes, adaptive=True, ties="first")
        shape = y.shape[-x.rank :]
        return [
            c.reshape(y, shape),
            lambda: c.reshape(c.op("adaptive_max_positions", batched, y), shape),
        ]


_pooling(2)
_pooling(3)


def _recurrent(name: str) -> None:
    @rule(f"{name}.input")
    def translate(
        c: Call, x: Value, state: Any, weights: list[Value], biased: bool, layers: int,
        dropout: float, train: bool, bidirectional: bool, batch_first: bool,
    ) -> list[Value]:  # fmt: skip
        each, order = 4 if biased else 2, [1, 0, 2] if batch_first else [0, 1, 2]
        if len(weights) != each * layers * (1 + bidirectional):
            raise UnsupportedError("projections are not supported")
        weights = [w for n, w in sorted(enumerate(weights), key=lambda pair: pair[0] % each // 2)]
        y, *last = c.op(
            "rnn", c.transpose(x, order), state if isinstance(state, list) else [state], weights,
            mode=name.upper(), num_layers=layers, is_bidirec=bidirectional, is_test=not train,
            dropout_prob=dropout,
        )  # fmt: skip
        return [c.transpose(y, order), *last]


for _name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    _recurrent(_name)
