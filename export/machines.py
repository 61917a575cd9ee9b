"""The processors and operating systems that a model can be exported for."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from ..errors import UnsupportedError
from ..lowering.cpu.families import NAMES, Cpu, cpu_named
from ..runtime.linking import process_triple
from .abi.tables import Feature
from .abi.x86_64 import EAX, EBX, ECX, EDX

_TRIPLE = re.compile(
    r"(?P<processor>x86_64|aarch64|arm64)(-(unknown|pc|apple|w64|alpine|redhat|conda))?-"
    r"((?P<linux>linux)(-(gnu|musl))?"
    r"|(?P<macos>darwin|macosx?)(?P<version>[\d.]*)"
    r"|(?P<windows>windows|mingw32)(-(?P<runtime>msvc|gnu))?(-elf)?)"
)
_YMM, _ZMM = 0x06, 0xE6
_X86_FEATURES = [
    Feature("sse2", 1, 0, EDX, 26),
    Feature("avx", 1, 0, ECX, 28, _YMM),
    Feature("fma", 1, 0, ECX, 12, _YMM),
    Feature("f16c", 1, 0, ECX, 29, _YMM),
    Feature("bmi", 7, 0, EBX, 3),
    Feature("bmi2", 7, 0, EBX, 8),
    Feature("avx2", 7, 0, EBX, 5, _YMM),
    Feature("avxvnni", 7, 1, EAX, 4, _YMM),
    Feature("avx512f", 7, 0, EBX, 16, _ZMM),
    Feature("avx512dq", 7, 0, EBX, 17, _ZMM),
    Feature("avx512bw", 7, 0, EBX, 30, _ZMM),
    Feature("avx512vl", 7, 0, EBX, 31, _ZMM),
    Feature("avx512vnni", 7, 0, ECX, 11, _ZMM),
    Feature("avx512bf16", 7, 1, EAX, 5, _ZMM),
]
_ARM_FEATURES = {
    "linux": [Feature("dotprod", query=16, bit=20), Feature("bf16", query=26, bit=14)],
    "macos": [
        Feature("dotprod", key="hw.optional.arm.FEAT_DotProd"),
        Feature("bf16", key="hw.optional.arm.FEAT_BF16"),
    ],
    "windows": [Feature("dotprod", query=43), Feature("bf16", query=68)],
}
"""Bits of `AT_HWCAP` and `AT_HWCAP2`, keys of `sysctl`, and numbers of processor features."""
_USUAL_CPUS = {"x86_64": "avx2", "aarch64": "neon"}


@dataclass(frozen=True)
class Machine:
    triple: str
    processor: str
    system: str

    @staticmethod
    def named(triple: str | None = None) -> Machine:
        """By default this one."""
        text = process_triple() if triple is None else triple
        if not isinstance(text, str) or not (found := _TRIPLE.fullmatch(text)):
            raise UnsupportedError(
                f"cannot export for the triple {text!r}\n  help: join x86_64- or aarch64- with "
                "linux-gnu, apple-darwin, windows-msvc or windows-gnu"
            )
        processor = found["processor"].replace("arm64", "aarch64")
        if found["linux"]:
            return Machine(f"{processor}-unknown-linux-gnu", processor, "linux")
        if found["macos"]:
            version = found["macos"] != "darwin" and found["version"]
            return Machine(f"{processor}-apple-macosx{version or '11.0'}", processor, "macos")
        runtime = found["runtime"] or ("gnu" if found["windows"] == "mingw32" else "msvc")
        return Machine(f"{processor}-pc-windows-{runtime}", processor, "windows")

    def _has_family(self, cpu: Cpu) -> bool:
        return cpu.triple.replace("arm64", "aarch64").startswith(self.processor)

    def cpus(self, names: str | None, usual: Cpu) -> list[Cpu]:
        """The families in a list with commas, the best first. By default it is `usual`, unless
        that is of another processor.
        """
        if names is None:
            names = usual.name if self._has_family(usual) else _USUAL_CPUS[self.processor]
        if not isinstance(names, str):
            raise UnsupportedError(f'cpu must be a text such as "avx2,avx512", not {names!r}')
        found = {cpu_named(name.strip()) for name in names.split(",")}
        for cpu in found:
            if not self._has_family(cpu):
                raise UnsupportedError(
                    f"{cpu.name} is no CPU of {self.triple}: name one's --triple"
                )
        ranked = sorted(found, key=lambda cpu: NAMES.index(cpu.name))
        return [replace(cpu, triple=self.triple) for cpu in ranked]

    def features(self, cpu: Cpu) -> list[Feature]:
        """What `open` must find before it picks the code for `cpu`."""
        if self is WASM:
            return []
        listed = _X86_FEATURES if self.processor == "x86_64" else _ARM_FEATURES[self.system]
        known = {x.name: x for x in listed}
        return [known[flag[1:]] for flag in cpu.flags.split(",") if flag != "+neon"]


WASM = Machine("wasm32-unknown-unknown", "wasm32", "wasm")
