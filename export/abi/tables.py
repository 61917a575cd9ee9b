"""The records that only an exported model has."""

from __future__ import annotations

from dataclasses import dataclass

from ...runtime.abi.language import NULL, Inline, symbol
from ...runtime.abi.records import Interface, Model, Version

ABI = 1
"""The number of the C interface, and of the format of the weights."""
MAGIC = int.from_bytes(b"anyshape", "little")
ALIGNMENT = 64
"""Of each weight, and the size of the header before them."""


@dataclass
class Feature:
    """An instruction set, and what to ask the CPU or the system for it."""

    name: str
    query: int = 0
    subquery: int = 0
    register: int = 0
    bit: int = 0
    saved_state: int = 0
    """The bits of XCR0, by which the system says that it saves the registers."""
    key: str = NULL


@dataclass
class Weight:
    offset: int
    size: int
    """In bytes, with the padding after it."""
    low_sum: int
    high_sum: int
    """Fletcher's checksum."""


@dataclass
class Build:
    version: Version
    features: list[Feature]
    weights: list[Weight]


@dataclass
class Export:
    identity: int
    """A digest of the weights and the signature, which the file of weights also has."""
    file_bytes: int
    interface: Interface
    builds: list[Build]
    """The best first."""
    threads: int
    seed: str


EXPORT = symbol("export", Export)


@dataclass
class Header:
    magic: int
    abi: int
    identity: int


@dataclass
class OpenModel(Model):
    build: Build
    users: int
    """The handle and the sessions."""
    cancels: int
    draws: int
    pages: int
    page_bytes: int
    seed: str
    """Its digits, or empty if the system gives the keys."""
    digits: Inline
    """Room for those of a seed that is set later."""
