"""Asks an x86-64 CPU for its instruction sets."""

from ...runtime.abi.language import Int32, Pointer, native, scratch
from .tables import Feature

EAX, EBX, ECX, EDX = range(4)
OSXSAVE = 27


@native("x86.cpuid")
def cpuid(leaf: Int32, subleaf: Int32, registers: Pointer) -> None: ...
@native("x86.saved_state")
def saved_state() -> int: ...


@native("system.has")
def has_feature(feature: Feature) -> bool:
    registers = scratch(4)
    cpuid(0, 0, registers)
    if feature.query > registers[EAX]:
        return False
    cpuid(feature.query, 0, registers)
    if feature.subquery and feature.subquery > registers[EAX]:
        return False
    cpuid(feature.query, feature.subquery, registers)
    if not registers[feature.register] >> feature.bit & 1:
        return False
    if not feature.saved_state:
        return True
    cpuid(1, 0, registers)
    if not registers[ECX] >> OSXSAVE & 1:
        return False
    return saved_state() & feature.saved_state == feature.saved_state
