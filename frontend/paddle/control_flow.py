"""`if`, `while` and arrays. What a region changes in place becomes one of its results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...errors import ShapeError
from ...shape_infer import dim_expr as dx
from ..builder import Value
from .files import Body, Node, tensor_type
from .importer import Handler, Importer, Restart
from .writes import written_by


@dataclass(frozen=True)
class _Array:
    """The operands of the array ops, and the `create_array` ops that this may have come from."""

    items: Value
    sizes: Value
    origins: frozenset[int]


def _flat(values: Sequence[Any]) -> list[Value]:
    return [x for v in values for x in ([v.items, v.sizes] if isinstance(v, _Array) else [v])]


def _regrouped(flat: Sequence[Value], *likes: Sequence[Any]) -> list[Any]:
    """Undoes `_flat`, for values that come by any of the paths `likes`."""
    rest = iter(flat)
    return [
        _Array(next(rest), next(rest), frozenset().union(*(x.origins for x in paths)))
        if isinstance(paths[0], _Array)
        else next(rest)
        for paths in zip(*likes, strict=True)
    ]


def _changed(im: Importer, node: Node) -> list[int]:
    """The values from outside that the regions of `node` change in place."""
    inner = [x for region in node.regions for x in region.walk()]
    own = {n for x in inner for n in x.results}
    own |= {n for x in (node, *inner) for region in x.regions for n in region.args}
    return sorted({im.root(n) for n in map(written_by, inner) if n} - own)


def _if(im: Importer, node: Node) -> list[Any]:
    (condition,), changed, paths = im.operands(node), _changed(im, node), []
    before = {n: im.value(n) for n in changed}

    def branch(region: Body) -> list[Value]:
        im.values.update(before)
        paths.append(im.block(region) + list(map(im.value, changed)))
        return _flat(paths[-1])

    flat = im.b.cond(condition, lambda: branch(node.regions[0]), lambda: branch(node.regions[1]))
    results = _regrouped(flat, *paths)
    im.values.update(zip(changed, results[len(node.results) :], strict=True))
    return results


def _while(im: Importer, node: Node) -> list[Any]:
    """Paddle carries every local of the body, some under a wrong type. Unread ones are dropped."""
    (region,), (condition, *first), changed = node.regions, im.operands(node), _changed(im, node)
    live = [
        n
        for n, names in enumerate(zip(region.args, node.results))
        if any(x in im.used for x in names)
    ]
    paths = [[first[n] for n in live] + list(map(im.value, changed))]

    def body(*carried: Value) -> list[Value]:
        names = [region.args[n] for n in live] + changed
        im.values.update(zip(names, _regrouped(carried, *paths), strict=True))
        again, *values = im.block(region)
        paths.append([values[n] for n in live] + list(map(im.value, changed)))
        return [again, *_flat(paths[-1])]

    results = _regrouped(im.b.while_loop(condition, _flat(paths[0]), body), *paths)
    im.values.update(zip(changed, results[len(live) :], strict=True))
    return list(map(dict(zip(live, results)).get, range(len(first))))


def _create_array(im: Importer, node: Node) -> list[Any]:
    declared, dtype = tensor_type(node.types[0], "1.t_dense_tensor_array")
    shape = im.item_shapes.get(node.results[0], [max(n, 0) for n in declared])
    items = im.b.op("create_array", shape=[0 if dim is None else dim for dim in shape], dtype=dtype)
    sizes = im.b.op("create_array", shape=[len(shape)], dtype="int64")
    return [_Array(items, sizes, frozenset(node.results))]


def _array_write(im: Importer, node: Node) -> list[Any]:
    """Learns which sizes all items share, so that those keep their closed form."""
    array, x, index = im.operands(node)
    for origin in array.origins:
        known = im.item_shapes.get(origin, [*x.shape])
        if len(known) != x.rank:
            raise ShapeError(f"the items of an array must have rank {len(known)}, unlike {x}")
        shared = [
            dim if dim == old and dx.symbols(dim) <= im.b.input_symbols else None
            for dim, old in zip(x.shape, known)
        ]
        if shared != im.item_shapes.get(origin):
            im.item_shapes[origin] = shared
            raise Restart
    items = im.b.op("array_write", array.items, x, index)
    sizes = im.b.op("array_write", array.sizes, im.b.op("shape64", x), index)
    return [_Array(items, sizes, array.origins)]


def _ragged(im: Importer, array: _Array) -> list[int]:
    shapes = [im.item_shapes[n] for n in array.origins if n in im.item_shapes]
    return [n for n, dim in enumerate(array.items.shape[1:]) if any(s[n] != dim for s in shapes)]


def _array_read(im: Importer, node: Node) -> list[Any]:
    array, index = im.operands(node)
    operands = [array.items, index, array.sizes]
    return [im.emit(replace(node, kind="array_read"), operands, ragged=_ragged(im, array))]


def _array_to_tensor(im: Importer, node: Node) -> list[Any]:
    (array,) = im.operands(node)
    return [im.emit(node, [array.items, array.sizes], ragged=_ragged(im, array))]


HANDLERS: dict[str, Handler] = {
    "if": _if,
    "while": _while,
    "create_array": _create_array,
    "array_length": lambda im, node: [im.emit(node, [im.value(node.operands[0]).items])],
    "array_write_": _array_write,
    "array_read": _array_read,
    "slice_array_dense": _array_read,
    "array_to_tensor": _array_to_tensor,
    "assign_array": Importer.operands,
}
