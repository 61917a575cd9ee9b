"""The CPUs that code can be generated for."""

import math
import os
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from ...dialects.scalar import DOTS, Opcode
from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...runtime.linking import lacking, process_triple


@dataclass(frozen=True)
class Cpu:
    name: str
    triple: str
    model: str
    flags: str
    """LLVM's names of the instruction sets in use."""
    vector_bytes: int
    registers: int
    features: frozenset[str] = field(repr=False)
    """The operations that are one instruction, and so need no `maths.expand`."""

    @property
    def has_narrowing_stores(self) -> bool:
        """Whether LLVM may merge a truncation into a masked store."""
        return "+avx512f" in self.flags

    @property
    def has_gathers(self) -> bool:
        """Whether LLVM uses an instruction for them. That of AVX2 is slow on many processors."""
        return "+avx512f" in self.flags

    @property
    def min_masked_bits(self) -> float:
        """The narrowest elements that a masked load is one instruction for."""
        return 8 if "+avx512bw" in self.flags else 32 if "+avx2" in self.flags else math.inf

    def lanes(self, dtype: DType = DType.f32) -> int:
        return self.vector_bytes // max(dtype.working.size, 4)

    def dot_for(self, a: DType, b: DType, seven_bits: bool = False) -> Opcode | None:
        """The instruction that multiplies and sums several pairs of these types in each lane.

        `seven_bits` says that the second operand lies from -64 to 64.
        """
        usable = self.features if seven_bits else self.features - {Opcode.DOT_U8_I7}
        return next((x for x, dot in DOTS.items() if dot[:2] == (a, b) and x in usable), None)

    def has_dot(self, kind: str, size: int) -> bool:
        """Whether a `native.dot` on `size` bytes is a power of two of instructions."""
        count, rest = divmod(size, self.vector_bytes)
        return f"dot_{kind}" in self.features and not rest and count.bit_count() == 1

    def activation_type(self, seven_bits: bool = False) -> DType:
        """The type of the left operand in the fastest product with i8 weights."""
        found = (x for x in (DType.u8, DType.i8) if self.dot_for(x, DType.i8, seven_bits))
        return next(found, DType.i16)

    @property
    def runs_here(self) -> bool:
        return not lacking(self.triple, self.flags)


class _Family(NamedTuple):
    architecture: str
    flags: str
    vector_bytes: int
    registers: int
    features: tuple[str, ...]

    def extended(self, flag: str, *features: str) -> "_Family":
        return self._replace(flags=f"{self.flags},{flag}", features=(*self.features, *features))


_SSE2 = _Family("x86_64", "+sse2", 16, 16, (Opcode.DOT_I16_I16, Opcode.DOT_I16_I8))
_AVX2 = _Family("x86_64", "+avx", 32, 16, _SSE2.features).extended(
    "+avx2,+bmi,+bmi2,+f16c,+fma", "f16", Opcode.DOT_PAIRS, Opcode.DOT_U8_I7
)
_AVX512 = _AVX2.extended("+avx512f,+avx512bw,+avx512dq,+avx512vl", "scale")._replace(
    vector_bytes=64, registers=32
)
_AVX512_VNNI = _AVX512.extended("+avx512vnni", Opcode.DOT_U8_I8)
_NEON = _Family("aarch64", "+neon", 16, 32, ("f16", "saturate"))
_NEON_DOT = _NEON.extended("+dotprod", Opcode.DOT_I8_I8)
_FAMILIES = {
    "avx512_bf16": _AVX512_VNNI.extended("+avx512bf16", Opcode.DOT_BF16),
    "avx512_vnni": _AVX512_VNNI,
    "avx512": _AVX512,
    "avx2_vnni": _AVX2.extended("+avxvnni", Opcode.DOT_U8_I8),
    "avx2": _AVX2,
    "sse2": _SSE2,
    "neon_bf16": _NEON_DOT.extended("+bf16", Opcode.DOT_BF16),
    "neon_dot": _NEON_DOT,
    "neon": _NEON,
}
"""The best first."""
NAMES = ("host", *_FAMILIES)


@cache
def _family(name: str) -> Cpu:
    architecture, flags, vector_bytes, registers, features = _FAMILIES[name]
    triple = process_triple()
    if not triple.replace("arm64", "aarch64").startswith(architecture):
        triple = f"{architecture}-unknown-linux-gnu"
    return Cpu(name, triple, "", flags, vector_bytes, registers, frozenset(features))


def cpu_named(name: str = "host") -> Cpu:
    """`host` is the best family that runs here, unless `ANYSHAPE_CPU` names another."""
    if name == "host":
        name = os.environ.get("ANYSHAPE_CPU") or name
    if name not in NAMES:
        raise UnsupportedError(f"there is no CPU {name!r}: choose from {', '.join(NAMES)}")
    return _family(name) if name != "host" else _host()


@cache
def _host() -> Cpu:
    for cpu in map(_family, _FAMILIES):
        if cpu.runs_here:
            return cpu
    raise UnsupportedError(f"{process_triple()} is neither x86-64 nor AArch64")
