"""Convolution.

It is written channels-last, between transposes. Those of neighbouring layers cancel, so a whole
network keeps the layout in which channels fill the vector lanes.
"""

from functools import partial
from typing import Any

from ..graph import Graph, Tensor
from ..graph.gradient import pull_back
from .registry import op, register
from .transposed_convolution import transposed
from .windows import convolve, is_channels_first, one_window_at_least, window_padding


@op
def conv2d(
    g: Graph,
    x: Tensor,
    weight: Tensor,
    *,
    strides: tuple[int, ...] | None = None,
    paddings: tuple[int, ...] | None = None,
    padding_algorithm: str = "EXPLICIT",
    dilations: tuple[int, ...] | None = None,
    groups: int = 1,
    data_format: str = "NCHW",
    paddle_rules: bool = False,
) -> Tensor:
    """Cross-correlation over one to three spatial axes.

    By `paddle_rules`, an input that is smaller than a strided window is padded to fill one.
    """
    first, ones = is_channels_first(data_format), (1,) * (x.rank - 2)
    x = x.move_axis(1, -1) if first else x
    strides, dilations = strides or ones, dilations or ones
    spans = [gap * (n - 1) + 1 for gap, n in zip(dilations, weight.shape[2:], strict=True)]
    paddings = paddings or (0,) * len(ones)
    low, high = window_padding(x.shape[1:-1], spans, strides, paddings, padding_algorithm)
    if paddle_rules and padding_algorithm != "SAME":
        high = one_window_at_least(x.shape[1:-1], spans, strides, low, high)
    geometry: Any = {"low": low, "high": high, "strides": strides, "groups": groups}

    def forward(x: Tensor, weight: Tensor) -> Tensor:
        return convolve(g, x, weight, dilations=dilations, **geometry)

    def gradient(grad: Tensor, _: Tensor, x: Tensor, weight: Tensor) -> list[Tensor]:
        """That of the primitives would first make a copy of `x` for each tap."""
        reach: Any = {"wanted": x.shape[1:-1], "slack": [step - 1 for step in strides]}
        return [
            transposed(g, grad, weight, gaps=dilations, **reach, **geometry),
            *pull_back(partial(forward, x), [weight], grad),
        ]

    y = g.with_gradient(forward(x, weight), [x, weight], gradient)
    return y.move_axis(-1, 1) if first else y


register("conv3d", conv2d)
register("depthwise_conv2d", conv2d)
