"""The CPUs that code can be generated for."""

import os
from dataclasses import dataclass, field
from functools import cache

import llvmlite.binding as llvm

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...runtime.linking import lacking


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
        return self.name == "avx512"

    def lanes(self, dtype: DType = DType.f32) -> int:
        return self.vector_bytes // max(dtype.working.size, 4)

    @property
    def tile_vectors(self) -> int:
        """How many vectors wide a GEMM tile of six rows is."""
        return self.registers // 8

    @property
    def runs_here(self) -> bool:
        return not lacking(self.triple, self.flags)


_AVX2 = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma"
_AVX512 = f"{_AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"
_FAMILIES = {
    "avx512": ("x86_64", _AVX512, 64, 32, ("scale", "f16")),
    "avx2": ("x86_64", _AVX2, 32, 16, ("f16",)),
    "sse2": ("x86_64", "+sse2", 16, 16, ()),
    "neon": ("aarch64", "+neon", 16, 32, ("f16",)),
}
NAMES = ("host", *_FAMILIES)


@cache
def _family(name: str) -> Cpu:
    architecture, flags, vector_bytes, registers, features = _FAMILIES[name]
    triple = llvm.get_process_triple()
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
    raise UnsupportedError(f"{llvm.get_process_triple()} is neither x86-64 nor AArch64")
