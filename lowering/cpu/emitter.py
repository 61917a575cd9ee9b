"""What one family of CPUs adds to the emitter of LLVM IR."""

from collections.abc import Callable
from functools import partial

from xdsl.ir import Operation, SSAValue

from ...dialects import native
from ...dialects.base import label_of
from ...dialects.loop_types import bits_of, lanes_of
from ...errors import UnsupportedError
from ..llvm.emitter import Emitter, handles, retyped, split_type
from .families import Cpu

_X86_DOTS = {
    ("u8_i8", 32): "avx512.vpdpbusd.256",
    ("u8_i8", 64): "avx512.vpdpbusd.512",
    ("i16_i16", 16): "sse2.pmadd.wd",
    ("i16_i16", 32): "avx2.pmadd.wd",
    ("i16_i16", 64): "avx512.pmaddw.d.512",
    ("pairs", 32): "avx2.pmadd.ub.sw",
    ("pairs", 64): "avx512.pmaddubs.w.512",
    ("bf16", 64): "avx512bf16.dpbf16ps.512",
}
"""The intrinsic for each kind of `native.dot`, by the bytes of a register."""
_NEON_DOTS = {"i8_i8": "sdot.v4i32.v16i8", "bf16": "bfdot.v4f32.v8bf16"}


class CpuEmitter(Emitter):
    def __init__(self, cpu: Cpu) -> None:
        super().__init__()
        self.cpu = cpu
        if cpu.vector_bytes > 16:  # Else LLVM spills registers across the edges of cache lines.
            self.attributes += f" alignstack({cpu.vector_bytes})"
        self._lanes_on: dict[tuple[str, SSAValue], str] = {}
        """For each function and each of its masks of leading lanes: how many those are."""

    @handles("native.scale")
    def scale(self, op: Operation, *xs: SSAValue) -> str:
        if "scale" not in self.cpu.features:
            raise UnsupportedError(f"{label_of(op)}: native.scale needs AVX-512")
        kind, part = self.kind(xs[0]), "<16 x float>"
        lanes, results = split_type(kind)[0], []
        for start in range(0, lanes or 1, 16):
            args = [self._sixteen(self.names[x], kind, start) for x in xs]
            rest = f"{part} poison", "i16 -1", "i32 4"
            results.append(self.call(part, "llvm.x86.avx512.mask.scalef.ps.512", *args, *rest))
        if not lanes:
            return self.put(f"extractelement {part} {results[0]}, i64 0")
        if lanes < 16:
            return self.shuffle(f"{part} {results[0]}", f"{part} poison", range(lanes))
        return self._joined(results, kind)

    def _joined(self, parts: list[str], kind: str) -> str:
        """One vector of type `kind`, from a power of two of equal parts."""
        lanes, element = split_type(kind)
        while len(parts) > 1:
            width = lanes // len(parts)
            typed = [f"<{width} x {element}> {x}" for x in parts]
            parts = [self.shuffle(*x, range(2 * width)) for x in zip(typed[::2], typed[1::2])]
        return parts[0]

    def _registers(self, x: SSAValue, count: int) -> list[str]:
        """`x` in `count` parts, each with its type."""
        lanes, element = split_type(kind := self.kind(x))
        width = lanes // count
        return [
            f"<{width} x {element}> "
            + self.shuffle(self.typed(x), f"{kind} poison", range(start, start + width))
            for start in range(0, lanes, width)
        ]

    @handles("native.dot")
    def dot(self, op: native.Dot, a: SSAValue, b: SSAValue, total: SSAValue) -> str:
        kind, size = op.props.kind, lanes_of(a) * bits_of(a) // 8
        if not self.cpu.has_dot(kind, size):
            raise UnsupportedError(f"{label_of(op)}: {self.cpu.name} has no such dot product")
        count = size // self.cpu.vector_bytes
        parts = zip(*(self._registers(x, count) for x in (total, a, b)))
        return self._joined([self._dot(kind, *part) for part in parts], self.kind(total))

    def _dot(self, kind: str, total: str, a: str, b: str) -> str:
        result, narrow = (x[: x.index(">") + 1] for x in (total, a))
        if kind in ("u8_i8", "bf16"):
            wanted = retyped(narrow, "bfloat") if kind == "bf16" else result
            a, b = (f"{wanted} {self.put(f'bitcast {x} to {wanted}')}" for x in (a, b))
        if "+neon" in self.cpu.flags:
            return self.call(result, f"llvm.aarch64.neon.{_NEON_DOTS[kind]}", total, a, b)
        intrinsic = f"llvm.x86.{_X86_DOTS[kind, self.cpu.vector_bytes]}"
        if kind in ("i16_i16", "pairs"):  # These do not accumulate.
            return self._in_order(result, f"add {total}, {self.call(result, intrinsic, a, b)}")
        return self.call(result, intrinsic, total, a, b)

    def _in_order(self, kind: str, addition: str) -> str:
        """Keeps LLVM from making a tree of a chain of sums, for which there are no registers."""
        floats = f"<{self.cpu.vector_bytes // 4} x float>"
        x = self.put(f"bitcast {kind} {self.put(addition)} to {floats}")
        x = self.call(
            floats, f"llvm.arithmetic.fence.v{self.cpu.vector_bytes // 4}f32", f"{floats} {x}"
        )
        return self.put(f"bitcast {floats} {x} to {kind}")

    def _sixteen(self, x: str, kind: str, start: int) -> str:
        if (lanes := split_type(kind)[0]) == 0:
            x = self.splat(x, "<16 x float>")
        elif lanes != 16:
            x = self.shuffle(
                f"{kind} {x}", f"{kind} poison", [(start + n) % lanes for n in range(16)]
            )
        return f"<16 x float> {x}"

    def _unless_whole(
        self, mask: SSAValue, masked: Callable[[], str], plain: Callable[[], str]
    ) -> list[str]:
        """Branches around a masked access if all lanes are on. Gives each arm's edge for a phi."""
        bits = f"i{lanes_of(mask)}"
        is_whole = self.put(
            f"icmp eq {bits} {self.put(f'bitcast {self.typed(mask)} to {bits}')}, -1"
        )
        arms, done, edges = [self.fresh("whole"), self.fresh("part")], self.fresh("done"), []
        self.lines.append(f"br i1 {is_whole}, label %{arms[0]}, label %{arms[1]}")
        for label, write in zip(arms, (plain, masked)):
            self.begin(label)
            edges.append(f"[{write()}, %{label}]")
            self.lines.append(f"br label %{done}")
        self.begin(done)
        return edges

    def masked_load(
        self, op: Operation, base: SSAValue, at: SSAValue, mask: SSAValue, *fill: SSAValue
    ) -> str:
        """Without an instruction for it, LLVM tests and loads lane by lane."""
        if not fill and not self.cpu.has_gathers and self.names[mask] == "splat (i1 true)":
            return self._load_lanes(op, base, at)
        masked = partial(super().masked_load, op, base, at, mask, *fill)
        if not fill or bits_of(fill[0]) >= self.cpu.min_masked_bits:
            return masked()
        edges = self._unless_whole(mask, masked, partial(self.load, op, base, at))
        return self.put(f"phi {self.kind(fill[0])} {', '.join(edges)}")

    def _load_lanes(self, op: Operation, base: SSAValue, at: SSAValue) -> str:
        """A gather of all lanes. LLVM's own would make a vector of addresses, and take it apart."""
        kind, element, result = self.kind(op.results[0]), self.element(base), "poison"
        index, align = split_type(self.kind(at))[1], self.alignment(op, base)
        for lane in range(lanes_of(at)):
            offset = self.put(f"extractelement {self.typed(at)}, i64 {lane}")
            place = self.put(f"getelementptr {element}, {self.typed(base)}, {index} {offset}")
            x = self.put(f"load {element}, ptr {place}, align {align}")
            result = self.put(f"insertelement {kind} {result}, {element} {x}, i64 {lane}")
        return result

    def mask(self, op: Operation, count: SSAValue) -> str:
        self._lanes_on[self.symbol, op.results[0]] = self.names[count]
        return super().mask(op, count)

    def masked_store(self, op: Operation, *xs: SSAValue) -> None:
        """Before AVX-512, a masked store costs many plain ones."""
        (base, at, mask, x), masked = xs, partial(super().masked_store, op, *xs)
        count = self._lanes_on.get((self.symbol, mask))
        if lanes_of(at) or self.cpu.has_narrowing_stores:
            masked()
        elif count is None or lanes_of(x).bit_count() > 1:
            self._unless_whole(
                mask, lambda: str(masked()), lambda: str(self.store(op, x, base, at))
            )
        elif count.isdigit():
            self._store_leading(op, x, base, at, min(int(count), lanes_of(x)))
        else:
            self._store_by_count(op, x, base, at, count)

    def _store_leading(
        self, op: Operation, x: SSAValue, base: SSAValue, at: SSAValue, count: int
    ) -> None:
        """Stores `count` lanes of `x`, by a plain store for each bit of that number."""
        element, address, start = self.element(base), self.address(base, at), 0
        while start < count:
            width = 1 << (count - start).bit_length() - 1
            run = self.shuffle(self.typed(x), f"{self.kind(x)} poison", range(start, start + width))
            place = self.put(f"getelementptr {element}, ptr {address}, i64 {start}")
            align = self.alignment(op, base)
            self.lines.append(f"store <{width} x {element}> {run}, ptr {place}, align {align}")
            start += width

    def _store_by_count(
        self, op: Operation, x: SSAValue, base: SSAValue, at: SSAValue, count: str
    ) -> None:
        """Stores `count` lanes of `x`, by a branch and a plain store for each bit of `count`."""
        element, align = self.element(base), self.alignment(op, base)
        width, value, address = lanes_of(x), self.names[x], self.address(base, at)
        whole, part, done = map(self.fresh, ("whole", "part", "done"))
        is_whole = self.put(f"icmp sge i64 {count}, {width}")
        self.lines.append(f"br i1 {is_whole}, label %{whole}, label %{part}")
        self.begin(whole)
        self.store(op, x, base, at)
        self.lines.append(f"br label %{done}")
        self.begin(before := part)
        is_empty = self.put(f"icmp slt i64 {count}, 0")
        count = self.put(f"select i1 {is_empty}, i64 0, i64 {count}")
        while width > 1:
            both, width = f"<{width} x {element}>", width // 2
            kind, stored, after = f"<{width} x {element}>", self.fresh("some"), self.fresh("rest")
            low = self.shuffle(f"{both} {value}", f"{both} poison", range(width))
            has_bit = self.put(f"icmp ne i64 {self.put(f'and i64 {count}, {width}')}, 0")
            self.lines.append(f"br i1 {has_bit}, label %{stored}, label %{after}")
            self.begin(stored)
            self.lines.append(f"store {kind} {low}, ptr {address}, align {align}")
            high = self.shuffle(f"{both} {value}", f"{both} poison", range(width, 2 * width))
            past = self.put(f"getelementptr {element}, ptr {address}, i64 {width}")
            self.lines.append(f"br label %{after}")
            self.begin(after)
            value = self.put(f"phi {kind} [{low}, %{before}], [{high}, %{stored}]")
            address = self.put(f"phi ptr [{address}, %{before}], [{past}, %{stored}]")
            before = after
        self.lines.append(f"br label %{done}")
        self.begin(done)

    def store_mask(self, base: SSAValue, mask: SSAValue) -> str:
        """Hides `mask` from LLVM, which makes a narrowing store of one known lane too wide."""
        if not self.cpu.has_narrowing_stores or self.element(base) not in ("i8", "i16", "i32"):
            return self.typed(mask)
        self.early.append(f'{(one := self.fresh())} = call i32 asm "", "=r,0"(i32 1)')
        ones = self.splat(self.put(f"trunc i32 {one} to i1"), kind := self.kind(mask))
        return f"{kind} {self.put(f'and {self.typed(mask)}, {ones}')}"
