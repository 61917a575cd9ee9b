"""Makes a plain function over memrefs into one that a call runs. Every access is checked."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from xdsl.dialects import builtin, memref, scf
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.traits import IsTerminator, SymbolTable

from ...dialects import native
from ...dialects.base import label_of
from ...dialects.limits import check_depth
from ...dialects.literals import dtype_of
from ...dialects.loop_types import BOOL, INDEX, bits_of, element_of, lanes_of, memory_type
from ...dialects.templates import escape
from ...errors import UnsupportedError
from ...lowering.loops.host import HostCode
from ...runtime.dtypes import DType
from ..weights import Array
from .lanes import Lanes
from .reader import attribute, function_named, option

_DIVISIONS = [f"arith.{x}" for x in ("divsi", "divui", "remsi", "remui", "floordivsi")]


class View(NamedTuple):
    """A memref as a pointer to its first element, with a size and a stride for each axis."""

    pointer: SSAValue
    sizes: Sequence[SSAValue]
    strides: Sequence[SSAValue]
    dtype: DType


def _flat(xs: Sequence[Any]) -> list[SSAValue]:
    return [
        y for x in xs for y in ([x.pointer, *x.sizes, *x.strides] if isinstance(x, View) else [x])
    ]


def _grouped(flat: Sequence[SSAValue], kinds: Sequence[Attribute]) -> list[Any]:
    found, values = [], iter(flat)
    for kind in kinds:
        found.append(x := next(values))
        if isinstance(kind, MemRefType):
            sizes, strides = ([next(values) for _ in kind.get_shape()] for _ in range(2))
            found[-1] = View(x, sizes, strides, dtype_of(kind.element_type))
    return found


class Memrefs(Lanes):
    """Calls are inlined. `weights` gets the constant globals."""

    def __init__(self, host: HostCode, weights: dict[str, Array]) -> None:
        super().__init__(host.code)
        self.host, self.weights, self._depth, self._label = host, weights, 0, ""

    def run(self, block: Block, args: Sequence[Any] = ()) -> list[Any]:
        """Gives the operands of the terminator."""
        self.values.update(zip(block.args, args, strict=True))
        *ops, last = block.ops
        for op in ops:
            self.translate(op)
        return [self.values[x] for x in last.operands]

    def _check(self, holds: SSAValue, message: str, a: SSAValue, b: SSAValue) -> None:
        self.host.fail_unless(holds, a, b, "execution", f"{self._label}: {message}")

    def dense(self, pointer: SSAValue, sizes: Sequence[SSAValue], dtype: DType) -> View:
        strides = [self.code.constant(1)]
        for size in reversed(sizes[1:]):
            strides.insert(0, self.code.op("muli", size, strides[0]))
        typed = self.code.native(native.Convert, [pointer], memory_type(dtype), kind="index")
        return View(typed, sizes, strides[: len(sizes)], dtype)

    def allocated(self, sizes: Sequence[SSAValue], dtype: DType) -> View:
        size = self._product([*sizes, self.code.constant(dtype.size)])
        return self.dense(self.host.allocate(size), sizes, dtype)

    def _product(self, sizes: Sequence[SSAValue]) -> SSAValue:
        total = self.code.constant(1)
        for size in sizes:
            is_size = self.code.compare("sge", size, self.code.constant(0))
            self._check(is_size, "the size {0} is negative", size, size)
            total = self.host.checked("muli", total, size)
        return total

    def _offset(self, x: View, index: Sequence[SSAValue]) -> SSAValue:
        terms = (self.code.op("muli", *pair) for pair in zip(index, x.strides, strict=True))
        return functools.reduce(
            functools.partial(self.code.op, "addi"), terms, self.code.constant(0)
        )

    def _require_inside(self, index: Sequence[SSAValue], sizes: Sequence[SSAValue]) -> None:
        for at, size in zip(index, sizes, strict=True):
            self._check(
                self.code.compare("ult", at, size),
                "index {0} is out of range for size {1}",
                at,
                size,
            )

    def load(self, x: View, index: Sequence[SSAValue]) -> SSAValue:
        value = self.code.load(x.pointer, self._offset(x, index))
        return self.code.convert("trunc", value, BOOL) if x.dtype is DType.bool else value

    def store(self, value: SSAValue, x: View, index: Sequence[SSAValue]) -> None:
        if element_of(value) in (BOOL, INDEX):
            kind = "zext" if x.dtype is DType.bool else "index"
            value = self.code.convert(kind, value, element_of(x.pointer))
        self.code.store(value, x.pointer, self._offset(x, index))

    def _region(self, types: Sequence[Attribute], body: Callable[..., Sequence[SSAValue]]) -> Block:
        outer, self.code.block = self.code.block, (block := Block(arg_types=types))
        self.code.close(block, body(*block.args))
        self.code.block = outer
        return block

    def _nest(
        self, ranges: Sequence[Sequence[SSAValue]], body: Callable[..., Any], *index: SSAValue
    ) -> list[SSAValue]:
        if not ranges:
            body(index)
        else:
            inner = self._region([INDEX], lambda i: self._nest(ranges[1:], body, *index, i))
            self.code.structure(scf.ForOp, ranges[0], [], inner)
        return []

    def copy_to(self, source: View, target: View) -> View:
        ranges = [(self.code.constant(0), size, self.code.constant(1)) for size in source.sizes]
        self._nest(ranges, lambda index: self.store(self.load(source, index), target, index))
        return target

    def op(self, op: Operation, *xs: Any) -> Any:
        self._label = escape(label_of(op))
        if op.name in _DIVISIONS:  # The machine's own would end the process at a divisor of 0.
            return self.through_primitives(op, *xs)
        if op.name == "func.call":
            check_depth(depth := self._depth + 1)
            self._depth = depth
            results = self.run(function_named(op, option(op, "callee")).body.block, xs)
            self._depth -= 1
            return results
        if op.name == "cf.assert":
            return self._check(xs[0], escape(option(op, "msg")), *[self.code.constant(0)] * 2)
        if op.dialect_name() == "scf":
            return self._control(op, *xs)
        if op.dialect_name() == "memref":
            return self._memory(op, *xs)
        if op.dialect_name() not in ("arith", "math", "vector", "ub"):
            raise UnsupportedError(f"{op.name} is not supported in a function over memrefs")
        if any(isinstance(x, View) for x in xs):
            return self._vector_access(op, *xs)
        return super().op(op, *xs)

    def _require_step(self, step: SSAValue) -> None:
        is_positive = self.code.compare("sgt", step, self.code.like(0, step))
        self._check(is_positive, "the step must be positive", *[self.code.constant(0)] * 2)

    def _control(self, op: Operation, *xs: Any) -> list[Any]:
        code, blocks = self.code, [block for region in op.regions for block in region.blocks]
        if op.name == "scf.parallel" and not op.results:
            count = len(xs) // 3
            for stride in xs[2 * count :]:
                self._require_step(stride)
            return self._nest(
                [xs[n::count] for n in range(count)], lambda index: self.run(blocks[0], index)
            )
        if op.name == "scf.if":
            arms = [self._region([], lambda x=x: _flat(self.run(x))) for x in blocks]
            arms += [self._region([], list)] * (2 - len(arms))
            types = arms[0].last_op.operand_types if arms[0].last_op else ()
            return _grouped(code.structure(scf.IfOp, xs, types, *arms), op.result_types)
        if op.name == "scf.for":
            self._require_step(xs[2])
            counts, first = xs[0].type, _flat(xs[3:])
            bounds = [x if counts == INDEX else code.convert("index", x, INDEX) for x in xs[:3]]

            def step(at: SSAValue, *carried: SSAValue) -> list[SSAValue]:
                at = at if counts == INDEX else code.convert("index", at, counts)
                return _flat(self.run(blocks[0], [at, *_grouped(carried, op.result_types)]))

            body = self._region([INDEX, *(types := [x.type for x in first])], step)
            return _grouped(code.structure(scf.ForOp, bounds + first, types, body), op.result_types)
        if op.name != "scf.while":
            raise UnsupportedError(f"this form of {op.name} is not supported")
        outer, code.block = code.block, (test := Block(arg_types=[x.type for x in _flat(xs)]))
        self.host.poll()
        self.host.stop_if_failed()
        code.add(
            scf.ConditionOp,
            passed := _flat(self.run(blocks[0], _grouped(test.args, op.operand_types))),
        )
        code.block, types = outer, [x.type for x in passed[1:]]
        body = self._region(
            types, lambda *ys: _flat(self.run(blocks[1], _grouped(ys, op.result_types)))
        )
        return _grouped(code.structure(scf.WhileOp, _flat(xs), types, test, body), op.result_types)

    def _mixed(self, static: Sequence[int], dynamic: Iterator[SSAValue]) -> list[SSAValue]:
        return [next(dynamic) if n == DYNAMIC_INDEX else self.code.constant(n) for n in static]

    def _require_sizes(self, found: Sequence[SSAValue], wanted: Sequence[SSAValue]) -> None:
        for a, b in zip(found, wanted, strict=True):
            self._check(self.code.compare("eq", a, b), "a size is {0}, and must be {1}", a, b)

    def _memory(self, op: Operation, *xs: Any) -> Any:
        code, kind = self.code, cast(Any, next(iter(op.result_types), None))
        match op.name.partition(".")[2]:
            case "load":
                self._require_inside(xs[1:], xs[0].sizes)
                value = self.load(xs[0], xs[1:])
                return code.convert("index", value, INDEX) if kind == INDEX else value
            case "store":
                self._require_inside(xs[2:], xs[1].sizes)
                return self.store(xs[0], xs[1], xs[2:])
            case "dim":
                rank, size = code.constant(len(xs[0].sizes)), code.constant(0)
                self._require_inside(xs[1:], [rank])
                for axis, other in enumerate(xs[0].sizes):
                    size = code.select(code.compare("eq", xs[1], code.constant(axis)), other, size)
                return size
            case "alloc" | "alloca":
                sizes = self._mixed(kind.get_shape(), iter(xs))
                return self.allocated(sizes, dtype_of(kind.element_type))
            case "dealloc":  # What it does not free here is freed when the call ends.
                if _is_last_use(op):
                    self.host.free(xs[0].pointer)
                return None
            case "copy":
                self._require_sizes(xs[0].sizes, xs[1].sizes)
                return self.copy_to(*xs)
            case "cast":
                self._require_sizes(
                    xs[0].sizes,
                    [
                        size if n == DYNAMIC_INDEX else code.constant(n)
                        for n, size in zip(kind.get_shape(), xs[0].sizes)
                    ],
                )
                return xs[0]
            case "reshape":
                sizes = [self.load(xs[1], [code.constant(n)]) for n in range(kind.get_num_dims())]
                return self._reshaped(xs[0], [code.convert("index", n, INDEX) for n in sizes])
            case "collapse_shape":
                runs = ([xs[0].sizes[n] for n in run] for run in option(op, "reassociation"))
                return self._reshaped(xs[0], list(map(self._product, runs)))
            case "expand_shape":
                shape = self._mixed(option(op, "static_output_shape"), iter(xs[1:]))
                return self._reshaped(xs[0], shape)
            case "subview":
                return self._subview(op, *xs)
            case "get_global":
                return self._global(op)
            case _:
                raise UnsupportedError(f"{op.name} is not supported")

    def _reshaped(self, x: View, sizes: Sequence[SSAValue]) -> View:
        self._require_sizes([self._product(sizes)], [self._product(x.sizes)])
        one, wanted = self.code.constant(1), self.dense(x.pointer, x.sizes, x.dtype).strides
        for size, stride, dense in zip(x.sizes, x.strides, wanted):
            holds = self.code.op(
                "ori", self.code.compare("sle", size, one), self.code.compare("eq", stride, dense)
            )
            self._check(
                holds,
                "only contiguous memory is reshaped, but a stride is {0} and not {1}",
                stride,
                dense,
            )
        return self.dense(x.pointer, sizes, x.dtype)

    def _subview(self, op: Operation, x: View, *dynamic: SSAValue) -> View:
        code, values = self.code, iter(dynamic)
        starts, sizes, steps = (
            self._mixed(option(op, f"static_{name}"), values)
            for name in ("offsets", "sizes", "strides")
        )
        one, zero = code.constant(1), code.constant(0)
        for start, size, step, whole in zip(starts, sizes, steps, x.sizes, strict=True):
            last = self.host.checked(
                "addi", start, self.host.checked("muli", code.op("subi", size, one), step)
            )
            fits = code.op("andi", *(code.compare("ult", at, whole) for at in (start, last)))
            holds = code.select(
                code.compare("sgt", size, zero), fits, code.compare("eq", size, zero)
            )
            self._check(holds, "a view up to index {0} is out of range for size {1}", last, whole)
        wanted, kept = list(cast(Any, op.result_types[0]).get_shape()), []
        for axis, size in enumerate(option(op, "static_sizes")):
            if wanted[:1] == [size]:
                kept.append(axis)
                wanted.pop(0)
        strides = [code.op("muli", x.strides[n], steps[n]) for n in kept]
        pointer = code.offset(x.pointer, self._offset(x, starts))
        return View(pointer, [sizes[n] for n in kept], strides, x.dtype)

    def _global(self, op: Operation) -> View:
        found = SymbolTable.lookup_symbol(op, name := option(op, "name"))
        value = found and attribute(found, "initial_value")
        if not (
            found
            and attribute(found, "constant")
            and isinstance(value, builtin.DenseIntOrFPElementsAttr)
        ):
            raise UnsupportedError("a global must be a dense constant")
        dtype, shape = dtype_of(value.get_element_type()), tuple(value.get_shape())
        self.weights[name] = np.array(value.get_values(), dtype.numpy).reshape(shape)
        return self.dense(
            self.host.weight(name, dtype, shape), list(map(self.code.constant, shape)), dtype
        )

    def _vector_access(self, op: Operation, *xs: Any) -> SSAValue | None:
        """Along the last axis. Lanes that a transfer finds out of range are masked."""
        code, name = self.code, op.name.removeprefix("vector.")
        if name not in (
            "load",
            "store",
            "maskedload",
            "maskedstore",
            "gather",
            "scatter",
            "transfer_read",
            "transfer_write",
        ):
            raise UnsupportedError(f"{op.name} is not supported")
        value, xs = (xs[0], xs[1:]) if name in ("store", "transfer_write") else (None, xs)
        x, rank = xs[0], len(xs[0].sizes)
        index, others = xs[1 : 1 + rank], list(xs[1 + rank :])
        value = others.pop() if name in ("maskedstore", "scatter") else value
        lanes, is_indexed = lanes_of(value or op.results[0]), name in ("gather", "scatter")
        mapping = attribute(op, "permutation_map")
        is_minor = mapping is None or [str(y) for y in mapping.data.results] == [f"d{rank - 1}"]
        if not (rank and lanes and is_minor) or element_of(value or op.results[0]) in (BOOL, INDEX):
            raise UnsupportedError("a vector must run along the last axis, and hold numbers")
        steps = others.pop(0) if is_indexed else code.step(lanes)
        if element_of(steps) != INDEX:
            steps = code.convert("index" if bits_of(steps) == 64 else "sext", steps, INDEX)
        fill = (
            others.pop(0 if name == "transfer_read" else -1) if value is None and others else None
        )
        mask = others[0] if others else code.constant(1, BOOL, lanes)
        places = code.op("addi", code.splat(index[-1], lanes), steps)
        inside = code.compare("ult", places, code.splat(x.sizes[-1], lanes))
        self._require_inside(index[:-1], x.sizes[:-1])
        if name.startswith("transfer"):
            mask = code.op("andi", mask, inside)
        else:
            strays = code.any(code.select(inside, code.like(0, mask), mask))
            message = "a vector from index {0} is out of range for size {1}"
            self._check(
                code.op("xori", strays, code.like(1, strays)), message, index[-1], x.sizes[-1]
            )
        at = self._offset(x, index)
        if is_indexed or x.strides[-1] is not code.constant(1):
            at = code.op(
                "addi",
                code.splat(at, lanes),
                code.op("muli", steps, code.splat(x.strides[-1], lanes)),
            )
        needed = None if name in ("load", "store") else mask
        if value is not None:
            return code.store(value, x.pointer, at, needed)
        loaded = code.load(x.pointer, at, lanes, needed)
        return code.select(mask, loaded, code.splat(fill, lanes)) if fill else loaded


def _is_last_use(dealloc: Operation) -> bool:
    """Whether the memory comes from the same block, is used only directly, and not afterwards."""
    (x,), block = dealloc.operands, dealloc.parent
    if block is None or not isinstance(x.owner, memref.AllocOp) or x.owner.parent is not block:
        return False
    for user in (use.operation for use in x.uses if use.operation is not dealloc):
        passes_on = user.has_trait(IsTerminator) or any(
            isinstance(t, MemRefType) for t in user.result_types
        )
        outer = block.find_ancestor_op_in_block(user)
        if (
            passes_on
            or user.name == dealloc.name
            or not (outer and outer.is_before_in_block(dealloc))
        ):
            return False
    return True
