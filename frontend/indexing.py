"""NumPy's `x[...]`, as `pd_op`s."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import ModelError, ShapeError
from ..shape_infer.dim_expr import DimExpr
from ..shape_infer.rules import OPEN_END
from .builder import Builder, Value

_END = OPEN_END << 32


def _is_mask(x: Any) -> bool:
    return isinstance(x, Value) and x.dtype == np.bool_


def _items(b: Builder, x: Value, index: Any) -> list[Any]:
    """One item for each axis of `x`, with `None` where one is added and `...` where it stood."""
    items: list[Any] = []
    for item in index if isinstance(index, tuple) else (index,):
        if isinstance(item, list | np.ndarray | bool | np.bool_):
            array = np.array(item)
            item = b.constant(array if array.size or array.dtype == bool else array.astype(int))
        if not isinstance(item, Value | slice | int | np.integer | DimExpr | type(...) | None):
            raise ModelError(f"{item!r} cannot be an index")
        if isinstance(item, Value) and _is_mask(item) and not item.rank:
            raise ModelError("a mask must have at least one axis")
        items.append(item)
    used = sum(x.rank if _is_mask(x) else x is not None and x is not ... for x in items)
    dots = [n for n, item in enumerate(items) if item is ...]
    if used > x.rank or len(dots) > 1:
        raise ShapeError(f"too many indices for {x}")
    place = dots[0] + 1 if dots else len(items)
    items[place:place] = [slice(None)] * (x.rank - used)
    return items


def _sliced(x: Value, axis: int, part: slice, op: Callable[..., Any]) -> Value:
    step = 1 if part.step is None else part.step
    if not isinstance(step, int | np.integer):
        raise ModelError(f"the step of a slice must be a number, not {step!r}")
    first, last = (0, _END) if step > 0 else (-1, -_END)
    start = first if part.start is None else part.start
    stop = last if part.stop is None else part.stop
    if part.start is None and part.stop is None and step == 1:
        return x
    return op("strided_slice", x, [start], [stop], [step], axes=[axis])


def get_item(b: Builder, x: Value, index: Any) -> Value:
    def op(kind: str, x: Value, *lists: list[Any], **attrs: Any) -> Any:
        def scalar(n: Any) -> Value:
            if not isinstance(n, Value | int | np.integer | DimExpr):
                raise ModelError(f"{n!r} cannot be an index")
            return n if isinstance(n, Value) else b.constant(n, "int64")

        return b.op(kind, x, *([scalar(n) for n in xs] for xs in lists), **attrs)

    items = _items(b, x, index)
    is_advanced = any(isinstance(item, Value) for item in items)
    picks: dict[int, Value] = {}
    axis, places = 0, []
    for place, item in enumerate(items):
        if item is None:
            x, axis = op("unsqueeze", x, [axis]), axis + 1
        elif isinstance(item, slice):
            x, axis = _sliced(x, axis, item, op), axis + 1
        elif item is ...:
            continue
        elif not is_advanced:
            x = op("slice", x, [item], [item], axes=[axis], decrease_axis=[axis])
        else:
            if _is_mask(item):
                item = b.op("ensure_shape", item, shape=x.shape[axis : axis + item.rank])
                found = b.op("unstack", b.op("nonzero", item), axis=1)
            else:
                found = [item if isinstance(item, Value) else b.constant(item, "int64")]
            picks |= dict(enumerate(found, axis))
            axis += len(found)
            places.append(place)
    if not picks:
        return x
    axes = list(picks)
    result = b.op("index_get", x, list(picks.values()), axes=axes)
    if axes[-1] - axes[0] < len(axes) and places[-1] - places[0] >= len(places):
        # An empty `...` parts the indices too, and so brings their axes to the front.
        picked = range(axes[0], axes[0] + result.rank - x.rank + len(axes))
        others = [n for n in range(result.rank) if n not in picked]
        result = b.op("transpose", result, perm=[*picked, *others])
    return result
