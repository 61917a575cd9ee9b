"""What one family of CPUs adds to the emitter of LLVM IR."""

from xdsl.ir import Operation, SSAValue

from ...dialects.base import label_of
from ...errors import UnsupportedError
from ..llvm.emitter import Emitter, handles, split_type
from .families import Cpu


class CpuEmitter(Emitter):
    def __init__(self, cpu: Cpu) -> None:
        super().__init__()
        self.cpu = cpu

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
        while len(results) > 1:
            width = lanes // len(results)
            pairs = [f"<{width} x float> {x}" for x in results]
            results = [self.shuffle(*x, range(2 * width)) for x in zip(pairs[::2], pairs[1::2])]
        return results[0]

    def _sixteen(self, x: str, kind: str, start: int) -> str:
        if (lanes := split_type(kind)[0]) == 0:
            x = self.splat(x, "<16 x float>")
        elif lanes != 16:
            x = self.shuffle(
                f"{kind} {x}", f"{kind} poison", [(start + n) % lanes for n in range(16)]
            )
        return f"<16 x float> {x}"

    def store_mask(self, base: SSAValue, mask: SSAValue) -> str:
        """Hides `mask` from LLVM, which makes a narrowing store of one known lane too wide."""
        if not self.cpu.has_narrowing_stores or self.element(base) not in ("i8", "i16", "i32"):
            return self.typed(mask)
        self.early.append(f'{(one := self.fresh())} = call i32 asm "", "=r,0"(i32 1)')
        ones = self.splat(self.put(f"trunc i32 {one} to i1"), kind := self.kind(mask))
        return f"{kind} {self.put(f'and {self.typed(mask)}, {ones}')}"
