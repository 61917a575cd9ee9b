"""One primitive as upstream MLIR: a `linalg.generic` whose body is its `compute`.

Those that `tensor` has an op for become that, and those with loops of their own become `scf`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ...dialects import cinn, scalar
from ...dialects.interfaces import PrimitiveInterface, Role
from ...dialects.loop_types import element_type
from ...dialects.scalar import Scalar
from ...dialects.sym import type_of
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from .elements import Elements, Places, flat
from .writer import Value, Writer, typed


def _affine(place: Dim | Scalar, size: Dim, loops: scalar.Axes) -> str | None:
    """A result of an indexing map. MLIR takes a lone loop for the whole of an operand's axis."""
    extents, names = dict(loops), {axis: f"d{n}" for n, (axis, _) in enumerate(loops)}
    if isinstance(place, Scalar) or (
        isinstance(place, DimExpr) and extents.get(place, size) != size
    ):
        return None
    terms = []
    for atoms, factor in dx.terms(place).items():
        if factor < 0 or len(atoms) > 1 or not names.keys() >= set(atoms):
            return None
        parts = [names[x] for x in atoms]
        terms.append(" * ".join(parts if parts and factor == 1 else [*parts, str(factor)]))
    return " + ".join(terms) or "0"


def _always_read(root: Scalar, places: dict[Scalar, Places]) -> list[scalar.Load]:
    """The loads of `root` that no condition guards, and no inner loop repeats."""
    found: dict[Scalar, None] = {}
    stack = [root]
    while stack:
        if (node := stack.pop()) not in found:
            found[node] = None
            if not isinstance(node, scalar.Choose | scalar.Reduce):
                args = places[node] if isinstance(node, scalar.Load) else node.args
                stack += [x for x in reversed(args) if isinstance(x, Scalar)]
    return [node for node in found if isinstance(node, scalar.Load)]


def _generic(elements: Elements, axes: scalar.Axes, root: Scalar) -> Value:
    """`root` at each index of `axes`. A reduction at its top becomes loops of the op."""
    w, shape, element = elements.writer, tuple(dict(axes).values()), element_type(root.dtype)
    total = root if isinstance(root, scalar.Reduce) else None
    loops, body = ((*axes, *total.loops), total.body) if total is not None else (axes, root)
    ins: list[tuple[Scalar | None, Value, list[str | None]]] = []
    for load in _always_read(body, elements.places):
        x = elements.tensors[load.buffer]
        results = [_affine(at, size, loops) for at, size in zip(elements.places[load], x.shape)]
        if None not in results:
            ins.append((load, x, results))
    for n, (_, extent) in enumerate(loops[len(axes) :], len(axes)):
        if not any(f"d{n}" in results for *_, results in ins):  # It only gives the loop its size.
            ins.append((None, w.empty((extent,), root.dtype), [f"d{n}"]))
    out = w.empty(shape, root.dtype)
    if total is not None:
        start = elements.value(scalar.identity(total.kind, root.dtype))
        fill = f"linalg.fill ins({start} : {element}) outs({typed([out])}) -> {out.type}"
        out = out._replace(name=w.op(fill))
    dims = [f"d{n}" for n in range(len(loops))]
    maps = ", ".join(
        f"affine_map<({', '.join(dims)}) -> ({', '.join(map(str, results))})>"
        for results in (*(results for *_, results in ins), dims[: len(axes)])
    )
    kinds = ", ".join('"parallel"' if n < len(axes) else '"reduction"' for n in range(len(loops)))
    operands = [x for _, x, _ in ins]
    head = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
    head += f" ins({typed(operands)})" if ins else ""
    (name,) = w.results(1, f"{head} outs({typed([out])}) {{")
    args = {w.fresh(): element_type(x.dtype) for x in (*operands, out)}
    w.line(f"^body({', '.join(f'{arg}: {kind}' for arg, kind in args.items())}):")
    with w.region(f"}} -> {out.type}"):
        elements.given = {load: arg for (load, *_), arg in zip(ins, args) if load is not None}
        used = scalar.axes_in(
            dim for node in scalar.walk(body) if node not in elements.given for dim in node.dims
        )
        for n, (axis, _) in enumerate(loops):
            if axis.symbols <= used or elements.places.keys() - elements.given.keys():
                w.known[axis] = w.results(1, f"linalg.index {n} : index")[0]
        value = elements.value(body)
        if total is not None:
            value = elements.operate(scalar.COMBINERS[total.kind], root.dtype, [*args][-1], value)
        w.line(f"linalg.yield {value} : {element}")
    return out._replace(name=name)


def _computed(w: Writer, op: PrimitiveInterface, xs: Sequence[Value]) -> Value:
    elements, (shape, dtype) = Elements(w), op.type.data
    axes = tuple((scalar.axis(f"i{n}"), size) for n, size in enumerate(shape))
    index = tuple(dict(axes))
    root = op.compute(index, *map(elements.operand, xs), **op.attrs)
    if isinstance(root, scalar.Reduce) and root.dtype is not dtype:
        wide = _generic(elements, axes, root)
        root = (elements := Elements(w)).operand(wide)[index]
    return _generic(elements, axes, root.to(dtype))


def _looped(w: Writer, op: PrimitiveInterface, xs: Sequence[Value]) -> Value:
    elements, (shape, dtype) = Elements(w), op.type.data
    out = scalar.Stored(scalar.Buffer("out", dtype), shape)
    elements.tensors[out.buffer] = w.empty((op.type.size,), dtype)
    operands = [replace(elements.operand(flat(w, x)), shape=x.shape) for x in xs]
    elements.run(op.compute(out, *operands, **op.attrs))
    return w.reshape(elements.tensors[out.buffer], shape)


def _padded(w: Writer, op: cinn.Pad, x: Value) -> Value:
    result, attrs = Value("", *op.type.data), op.attrs
    value = Elements(w).value(scalar.number(attrs["value"], x.dtype).to(x.dtype))
    sides = f"low{w.mixed(attrs['low'])} high{w.mixed(attrs['high'])}"
    (name,) = w.results(1, f"tensor.pad {x.name} {sides} {{")
    w.line(f"^body({', '.join(f'{w.fresh()}: index' for _ in x.shape)}):")
    with w.region(f"}} : {x.type} to {result.type}"):
        w.line(f"tensor.yield {value} : {element_type(x.dtype)}")
    return result._replace(name=name)


def _is_uniform(x: SSAValue) -> bool:
    op = x.owner
    is_repeated = isinstance(op, cinn.Broadcast | cinn.Reshape) and _is_uniform(op.operands[0])
    return is_repeated or isinstance(op, cinn.Fill) or type_of(x).size == 1


def _writes_slice(op: cinn.Scatter) -> bool:
    """Whether its updates are one box, as those of a recurrent layer's step are."""
    followed, shape = (
        [n for n in op.props.follow if n is not None],
        type_of(op.operands[1]).shape,
    )
    is_box = followed == sorted(set(followed)) and all(
        size == 1 for n, size in enumerate(shape) if n not in followed
    )
    return is_box and op.props.combine == "set" and all(map(_is_uniform, op.operands[2:]))


def _inserted(w: Writer, op: cinn.Scatter, x: Value, updates: Value, *indices: Value) -> str:
    follow, values, starts = op.props.follow, iter(indices), []
    part = w.reshape(updates, tuple(1 if n is None else updates.shape[n] for n in follow))

    def insert() -> list[str]:
        for axis, size in zip(follow, x.shape):
            starts.append("0" if axis is not None else _position(w, next(values), size))
        lists = f"[{', '.join(starts)}] {w.mixed(part.shape)} {[1] * len(follow)}"
        return [
            w.op(
                f"tensor.insert_slice {part.name} into {x.name}{lists} : {part.type} into {x.type}"
            )
        ]

    if dx.bounds(size := dx.minimum(1, *part.shape))[0]:
        return insert()[0]
    return w.branch(w.compare("sgt", size, 0), [x.type], insert, lambda: [x.name])[0]


def _position(w: Writer, index: Value, size: Dim) -> str:
    """The first element of `index`, clamped to an axis of `size`."""
    zeros = ", ".join([w.size(0)] * len(index.shape))
    first = w.op(f"tensor.extract {index.name}[{zeros}] : {index.type}")
    at = w.op(f"arith.index_cast {first} : i64 to index")
    return w.on_sizes("maxsi", w.on_sizes("minsi", at, w.size(size - 1)), w.size(0))


def write_primitive(w: Writer, op: PrimitiveInterface, xs: Sequence[Value]) -> Value:
    result, attrs = Value("", *op.type.data), op.attrs
    if op.type.size == 0:
        return w.empty(result.shape, result.dtype)
    match op:
        case cinn.Reshape():
            return w.reshape(xs[0], result.shape)
        case cinn.Pad():
            return _padded(w, op, xs[0])
        case cinn.Slice() if all(isinstance(n, int) and n > 0 for n in attrs["step"]):
            lists = " ".join(w.mixed(attrs[name]) for name in ("start", "shape", "step"))
            text = f"tensor.extract_slice {xs[0].name}{lists} : {xs[0].type} to {result.type}"
        case cinn.Scatter() if _writes_slice(op):
            return result._replace(name=_inserted(w, op, *xs))
        case cinn.Concat():
            names, types = ", ".join(x.name for x in xs), ", ".join(x.type for x in xs)
            text = f"tensor.concat dim({attrs['axis']}) {names} : ({types}) -> {result.type}"
        case _:
            return (_looped if op.role is Role.OPAQUE else _computed)(w, op, xs)
    return result._replace(name=w.op(text))
