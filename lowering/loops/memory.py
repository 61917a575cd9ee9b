"""Loads and stores: consecutive, strided, gathered or broadcast, by the stride along the lanes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.ir import SSAValue

from ...dialects import native, scalar
from ...dialects.loop_types import INDEX, element_type, lanes_of, shaped
from ...dialects.scalar import Buffer, LoadWord, Pointer, Scalar
from ...runtime.dtypes import DType
from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from .scopes import Values
from .sizes import Sizes

LINE_BYTES = 64


def line_elements(dtype: DType) -> int:
    return LINE_BYTES // dtype.size


Action = Callable[[SSAValue, SSAValue], Values]
"""Writes an access, given a base and one offset for consecutive elements, or a vector of them."""


class Address(NamedTuple):
    buffer: Buffer
    offset: Dim
    dynamic: Scalar | None = None


class Memory:
    """`value` lowers the part of an address that comes from data."""

    def __init__(
        self, sizes: Sizes, value: Callable[[Scalar], SSAValue], max_shuffled_stride: int
    ) -> None:
        self.sizes, self.scopes, self.code, self._value = sizes, sizes.scopes, sizes.code, value
        self.buffers: dict[Buffer, SSAValue] = {}
        self.max_shuffled_stride = max_shuffled_stride

    def _mask(self, width: int) -> SSAValue | None:
        lanes = self.scopes.current.lanes
        return lanes.mask if lanes and width else None

    def load(self, address: Address, width: int) -> SSAValue:
        code, mask, lanes = self.code, self._mask(width), self.scopes.current.lanes
        is_whole = lanes is not None and width >= 4 and not mask and address.dynamic is None
        stride = dx.stride_along(address.offset, lanes.axis) if lanes and is_whole else None
        if isinstance(stride, int) and 2 <= stride <= self.max_shuffled_stride:
            x = self._deinterleaved(address, stride, width)
        else:
            (x,) = self.access(
                address,
                width,
                lambda base, at: [code.load(base, at, width, mask)],
                broadcast=lambda base, at: [code.splat(code.load(base, at), width)],
            )
        return code.compare("ne", x, code.like(0, x)) if address.buffer.dtype is DType.bool else x

    def _deinterleaved(self, address: Address, stride: int, width: int) -> SSAValue:
        """Dense loads and shuffles, which beat a gather. The last load ends at the last element."""
        code, base, x = self.code, self.buffers[address.buffer], None
        for n in range(stride):
            start = min(n * width, stride * (width - 1) + 1 - width)
            part = code.load(base, self.sizes.value(address.offset + start), width)
            picks = [lane * stride - start for lane in range(width)]
            picks = [width + at if 0 <= at < width else lane for lane, at in enumerate(picks)]
            x = code.shuffle(x or part, part, picks)
        assert x is not None
        return x

    def load_word(self, node: LoadWord, width: int) -> SSAValue:
        """Words need not be aligned, so they are loaded as the narrow elements that they hold."""
        code, lanes, base = self.code, self.scopes.current.lanes, self.buffers[node.buffer]
        group, word = node.dtype.size // node.buffer.dtype.size, element_type(node.dtype)
        stride = dx.stride_along(node.offset, lanes.axis) if lanes and width else group
        if stride == group and not self._mask(width):
            elements = code.load(base, self.sizes.value(node.offset), group * max(width, 1))
            return code.native(native.Convert, (elements,), shaped(word, width), kind="bitcast")
        bits = DType[f"u{node.buffer.dtype.bits}"]
        parts = [
            scalar.load(node.buffer, node.offset + n).bits_as(bits).to(node.dtype) << n * bits.bits
            for n in range(group)
        ]
        return self._value(functools.reduce(operator.or_, parts))

    def store(self, address: Address, x: SSAValue, streaming: bool = False) -> None:
        code, mask = self.code, self._mask(lanes_of(x))
        if address.buffer.dtype is DType.bool:
            x = code.convert("zext", x, builtin.i8)

        def write(base: SSAValue, at: SSAValue) -> Values:
            if streaming and lanes_of(x) and not mask and not lanes_of(at):
                code.add(native.StreamStore, (x, base, at))
            else:
                code.store(x, base, at, mask)
            return []

        self.access(address, lanes_of(x), write)
        self.scopes.forget(address.buffer)

    def store_interleaved(self, buffer: Buffer, offset: Dim, xs: Values) -> None:
        """Stores the first lane of each of `xs`, then the second of each, and so on."""
        code, width, count = self.code, lanes_of(xs[0]), len(xs)
        if buffer.dtype is DType.bool:
            xs = [code.convert("zext", x, builtin.i8) for x in xs]
        for start in range(0, width * count, width):
            sources, result = [divmod(start + lane, count) for lane in range(width)], xs[0]
            for n, x in enumerate(xs):
                picks = [
                    width + at if which == n else lane for lane, (at, which) in enumerate(sources)
                ]
                result = code.shuffle(result, x, picks)
            code.store(result, self.buffers[buffer], self.sizes.value(offset + start))
        self.scopes.forget(buffer)

    def prefetch(self, buffer: Buffer, offset: Dim, width: int) -> None:
        """Asks for each cache line that `width` lanes cover."""
        lanes = self.scopes.current.lanes
        stride = dx.stride_along(offset, lanes.axis) if lanes and width else 1
        group = stride if isinstance(stride, int) and stride in (2, 4) else 1

        def ask() -> SSAValue:
            base = self.buffers[buffer]
            for n in range(0, max(width, 1) * group, line_elements(buffer.dtype)):
                self.code.add(native.Prefetch, (base, self.sizes.value(offset + n)))
            return base

        self.scopes.once(("prefetch", buffer, offset, width), dx.symbols(offset), ask)

    def pointer(self, pointer: Pointer) -> SSAValue:
        return self.code.offset(self.buffers[pointer.buffer], self.sizes.value(pointer.offset))

    def access(
        self, address: Address, width: int, act: Action, broadcast: Action | None = None
    ) -> Values:
        """`broadcast` serves a stride that is 0 or 1 by the sizes of the call, where it is 0."""
        code, sizes, lanes = self.code, self.sizes, self.scopes.current.lanes
        base, offset, extra = self.buffers[address.buffer], address.offset, None
        if address.dynamic is not None:
            extra = code.convert("index", self._value(address.dynamic), INDEX)
            if not lanes_of(extra):
                base, extra = code.offset(base, extra), None
        stride = dx.stride_along(offset, lanes.axis) if lanes and width else 1
        if extra and stride == 0:
            return act(code.offset(base, sizes.value(offset)), extra)
        if extra or stride is None:
            offsets = code.splat(sizes.value(offset, lanes), width)
            return act(base, code.op("addi", offsets, extra) if extra else offsets)
        at = sizes.value(offset)
        if stride == 1:
            return act(base, at)
        low, high = dx.bounds(stride)

        def strided() -> Values:
            is_zero = isinstance(stride, DimExpr) and low >= 0 and high <= 1
            if broadcast and is_zero and lanes and not lanes.guarded:
                return broadcast(base, at)
            if isinstance(stride, int) and abs(stride) * width < 1 << 31:
                steps = code.step(width, builtin.i32)
                return act(code.offset(base, at), code.op("muli", steps, code.like(stride, steps)))
            steps = code.op("muli", code.step(width), code.splat(sizes.value(stride), width))
            return act(code.offset(base, at), steps)

        if not low <= 1 <= high or dx.hint(stride) > 1:
            return strided()
        is_dense = code.compare("eq", sizes.value(stride), sizes.value(1))
        return self.scopes.branch(is_dense, lambda: act(base, at), strided)
