"""The random key of each call. For a seed it is the one that `runtime/keys.py` gives."""

import math
from typing import cast

from . import system
from .language import WORD, Array, Bytes, place_of, scratch
from .messages import write_number
from .records import Model

SEED_WORDS = 16
SPACE = ord(" ")

# BLAKE2b, as RFC 7693 defines it.
ROUNDS = 12
PARAMETERS = 0x01010008
"""No key, and a digest of 8 bytes."""
IV = tuple(math.isqrt(prime << 128) % (1 << 64) for prime in (2, 3, 5, 7, 11, 13, 17, 19))
SIGMA = (
    0x0123456789ABCDEF, 0xEA489FD61C02B753, 0xB8C052FDAE367194, 0x7931DCBE265A40F8,
    0x905724AFE1BC683D, 0x2C6A0B834D75FE19, 0xC51FED4A0763928B, 0xDB7EC13950F4862A,
    0x6FE9B308C2D714A5, 0xA2847615FB9E3CD0,
)  # fmt: skip
"""Each digit is the index of a word of the message."""


def _half_mix(v: Array[int], step: int, word: int, is_second: bool) -> None:
    """Steps 0 to 3 mix the columns of the state, and 4 to 7 its diagonals."""
    a = step % 4
    shift = step // 4
    b = 4 + (a + shift) % 4
    c = 8 + (a + 2 * shift) % 4
    d = 12 + (a + 3 * shift) % 4
    v[a] += v[b] + word
    v[d] = _rotated(v[d] ^ v[a], 16 if is_second else 32)
    v[c] += v[d]
    v[b] = _rotated(v[b] ^ v[c], 63 if is_second else 24)


def _rotated(word: int, bits: int) -> int:
    return word >> bits | word << 64 - bits


def _blake2b(block: Array[int], length: int) -> int:
    v = scratch(16)
    for n in range(16):
        v[n] = IV[n % 8]
    v[0] ^= PARAMETERS
    v[12] ^= length
    v[14] ^= -1
    for turn in range(ROUNDS):
        for n in range(16):
            _half_mix(v, n // 2, block[SIGMA[turn % 10] >> 60 - 4 * n & 15], n % 2 == 1)
    return IV[0] ^ PARAMETERS ^ v[0] ^ v[8]


def reseed(model: Model, seed: Bytes) -> None:
    system.clear(model.seed, SEED_WORDS * WORD)
    n = 0
    while seed[n]:
        cast(Bytes, model.seed)[n] = seed[n]
        n += 1
    model.draws = 0


def next_key(model: Model, key: Array[int]) -> None:
    key[1] = system.atomic_add(place_of(model.draws), 1)
    if not model.seed[0]:
        key[0] = system.entropy()
        return
    block = scratch(SEED_WORDS)
    system.move(block, model.seed, SEED_WORDS * WORD)
    text = cast(Bytes, block)
    length = 0
    while text[length]:
        length += 1
    text[length] = SPACE
    key[0] = _blake2b(block, write_number(text, length + 1, key[1], False))
