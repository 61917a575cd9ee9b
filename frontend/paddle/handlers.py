"""The ops of a Paddle program that are not simply the `pd_op` of the same name."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ..stated_shapes import stated_dims
from .files import Node, tensor_type
from .importer import Handler, Importer


def _parameter(im: Importer, node: Node) -> list[Any]:
    if (name := node.attrs["name"]) in im.buffers:
        return [im.b.buffer(name, im.weights[name])]
    return [im.b.constant(im.weights[name], name=name)] if node.attrs["stored"] else []


def _data(im: Importer, node: Node) -> list[Any]:
    """A size that the user states overrides a declared one. The others are applied afterwards."""
    name, (declared, dtype) = node.attrs["name"], tensor_type(node.types[0])
    stated = stated_dims(im.shapes, name, len(declared), [])
    shape = [old if new is None or old < 0 else new for old, new in zip(declared, stated)]
    return [im.b.input(name, shape, dtype)]


def _fetch(im: Importer, node: Node) -> list[Any]:
    im.outputs.append((int(node.attrs["col"]), im.value(node.operands[0])))
    return im.operands(node)


def _full(im: Importer, node: Node) -> list[Any]:
    """A variable that a loop or branch assigns first starts as a scalar with the later type."""
    declared, dtype = tensor_type(node.types[0])
    return [im.emit(node, [], shape=[max(n, 0) for n in declared], dtype=dtype)]


def _literal(im: Importer, node: Node) -> list[Any]:
    dtype = tensor_type(node.types[0])[1]
    values = np.array([dtype.convert(x) for x in node.attrs["values"]], dtype.numpy)
    return [im.b.constant(values.reshape(node.attrs["shape"]))]


def _arange(im: Importer, node: Node) -> list[Any]:
    """Paddle casts the bounds to the result's type, which would hide that they are sizes."""
    bounds = im.operands(node)
    for n, maker in enumerate(map(im.makers.get, node.operands)):
        if maker and maker.kind == "cast" and im.value(maker.operands[0]).dtype.kind == "i":
            bounds[n] = im.value(maker.operands[0])
        elif bounds[n].dtype == np.float64 and node.attrs["dtype"] == "float32":
            bounds[n] = im.b.op("cast", bounds[n], dtype="float32")
    return [im.emit(node, bounds)]


def _convolution(im: Importer, node: Node) -> list[Any]:
    """Paddle's `SAME` padding undoes dilation."""
    same = node.attrs["padding_algorithm"] == "SAME"
    dilations = None if same else node.attrs["dilations"]
    if "transpose" not in node.kind:
        return im.generic(node, dilations=dilations, paddle_rules=True)
    if size := node.attrs.get("output_size"):  # An attribute in three dimensions.
        operands = [*im.operands(node), im.b.constant(size, "int64")]
        return [im.emit(node, operands, dilations=dilations, output_size=None)]
    return im.generic(node, dilations=dilations, output_size=None)


def _check_window(node: Node) -> None:
    if node.attrs["adaptive"] and node.attrs["global_pooling"]:
        raise UnsupportedError("a pooling that is both adaptive and global is not supported")


def _lp_pool(im: Importer, node: Node) -> list[Any]:
    if node.attrs["pooling_type"] != "lp" or node.attrs["adaptive"] or node.attrs["global_pooling"]:
        raise UnsupportedError("only the type lp with a fixed window is supported")
    return im.generic(node, pooling_type=None, exclusive=None, global_pooling=None, adaptive=None)


def _pool(im: Importer, node: Node) -> list[Any]:
    """The window is an attribute in three dimensions, and an operand in two."""
    _check_window(node)
    rules = {"paddle_rules": True, "ties": "first" if node.attrs["pooling_type"] == "max" else None}
    if "kernel_size" not in node.attrs:
        return im.generic(node, **rules)
    operands = [*im.operands(node), im.b.constant(node.attrs["kernel_size"], "int64")]
    return [im.emit(node, operands, kernel_size=None, **rules)]


def _rnn(im: Importer, node: Node) -> list[Any]:
    outputs, *state = im.emit(node, list(map(im.value, node.operands[:4])))
    return [outputs, None, state]


def _max_pool(im: Importer, node: Node) -> list[Any]:
    _check_window(node)
    (x,), (pooled,), attrs = im.operands(node), im.generic(node), node.attrs
    if node.results[1] not in im.used:
        return [pooled]
    if attrs["adaptive"] or attrs["global_pooling"]:
        places = im.b.op("adaptive_max_positions", x, pooled)
    else:
        places = im.b.op(
            "max_pool_positions", x, pooled, window=attrs["kernel_size"], strides=attrs["strides"],
            paddings=attrs["paddings"], dilations=(1,) * len(attrs["strides"]),
        )  # fmt: skip
    return [pooled, im.b.op("cast", places, dtype="int32")]


def _unpool3d(im: Importer, node: Node) -> list[Any]:
    size, attrs = (
        im.b.constant(node.attrs["output_size"], "int64"),
        {"padding": node.attrs["paddings"]},
    )
    operands = [*im.operands(node), size]
    return [
        im.emit(replace(node, kind="unpool"), operands, output_size=None, paddings=None, **attrs)
    ]


def _dropout(im: Importer, node: Node) -> list[Any]:
    x, seed, share = im.operands(node)
    if seed is None and node.attrs.get("fix_seed") and not node.attrs["is_test"]:
        seed = im.b.constant(node.attrs["seed"], "int64")
    return [im.emit(node, [x, seed, share])]


def _norm(im: Importer, node: Node) -> list[Any]:
    return im.generic(node, ties="each" if math.isinf(node.attrs["porder"]) else None)


def _whole_division(im: Importer, node: Node) -> list[Any]:
    """Paddle raises an error for an integer 0."""
    if (divisor := im.value(node.operands[1])).dtype.kind in "iu" and (
        divisor.data is None or 0 in divisor.data
    ):
        im.b.op("check_divisor", divisor)
    return im.generic(node)


def _levels(im: Importer, node: Node) -> list[Any]:
    *listed, restore = im.emit(node, im.operands(node))
    return [listed[: len(listed) // 2], listed[len(listed) // 2 :], restore]


def _view_shape(im: Importer, node: Node) -> list[Any]:
    return [im.b.op("reshape", *im.operands(node), im.b.constant(node.attrs["dims"], "int64"))]


def _random_like(im: Importer, node: Node) -> list[Any]:
    """`uniform_` and `normal_` take only the shape and the type of their operand."""
    (x,), kind = im.operands(node), node.kind.partition("_")[0]
    if node.attrs.get("diag_num"):
        raise UnsupportedError("a fixed diagonal is not supported")
    limits = [im.b.constant(np.float64(node.attrs[k])) for k in ("min", "max") if k in node.attrs]
    unused = dict.fromkeys(("min", "max", "diag_num", "diag_step", "diag_val"))
    operands = [im.b.op("shape64", x), *limits]
    return [im.emit(replace(node, kind=kind), operands, dtype=x.dtype, **unused)]


HANDLERS: dict[str, Handler] = {
    "feed": _data,
    **dict.fromkeys(("max_pool2d_with_index", "max_pool3d_with_index"), _max_pool),
    "unpool3d": _unpool3d,
    "lp_pool2d": _lp_pool,
    "dropout": _dropout,
    "p_norm": _norm,
    **dict.fromkeys(("floor_divide", "trunc_divide", "remainder"), _whole_division),
    "distribute_fpn_proposals": _levels,
    "range_v2": lambda im, node: im.generic(replace(node, kind="arange")),
    "view_shape": _view_shape,
    **{
        f"{kind}_inplace{end}": _random_like
        for kind in ("uniform", "gaussian")
        for end in ("", "_")
    },
    **dict.fromkeys(
        ("memcpy", "copy_to", "shadow_feed", "share_data"), lambda im, node: im.operands(node)
    ),
    "parameter": _parameter,
    "data": _data,
    "fetch": _fetch,
    "builtin.combine": lambda im, node: [im.operands(node)],
    "builtin.split": lambda im, node: list(im.value(node.operands[0])),
    "builtin.slice": lambda im, node: [im.value(node.operands[0])[node.attrs["index"]]],
    **dict.fromkeys(("assign_out_", "share_data_"), lambda im, node: im.operands(node)[:1]),
    "full": _full,
    **dict.fromkeys(("assign_value", "assign_value_"), _literal),
    "arange": _arange,
    **dict.fromkeys(("conv2d", "conv3d", "depthwise_conv2d"), _convolution),
    **{f"{kind}_transpose": _convolution for kind in ("conv2d", "conv3d", "depthwise_conv2d")},
    **dict.fromkeys(("pool2d", "pool3d"), _pool),
    **{
        f"{kind}_interp": lambda im, node: im.generic(node, paddle_rules=True)
        for kind in ("nearest", "linear", "bilinear", "trilinear")
    },
    "rnn": _rnn,
    "sequence_mask": lambda im, node: im.generic(node, out_dtype=tensor_type(node.types[0])[1]),
}
