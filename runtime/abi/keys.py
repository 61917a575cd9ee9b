"""The random key of each call under a seed."""

import math
from typing import cast

from .language import Array, Bytes, native, scratch
from .messages import write_number

SPACE = ord(" ")

# BLAKE2b, as RFC 7693 defines it.
ROUNDS, BLOCK_BYTES = 12, 128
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


def _compress(state: Array[int], block: Array[int], length: int, is_last: bool) -> None:
    v = scratch(16)
    for n in range(8):
        v[n] = state[n]
        v[8 + n] = IV[n]
    v[12] ^= length
    v[14] ^= -1 if is_last else 0
    for turn in range(ROUNDS):
        for n in range(16):
            _half_mix(v, n // 2, block[SIGMA[turn % 10] >> 60 - 4 * n & 15], n % 2 == 1)
    for n in range(8):
        state[n] ^= v[n] ^ v[8 + n]


@native("anyshape_entropy")
def entropy(seed: Bytes, call: int) -> int:
    """The digest of the seed's digits, a space, and the number of the call."""
    tail = cast(Bytes, scratch(4))
    tail[0] = SPACE
    digits = 0
    while seed[digits]:
        digits += 1
    length = digits + write_number(tail, 1, call, False)
    state = scratch(8)
    for n in range(8):
        state[n] = IV[n]
    state[0] ^= PARAMETERS
    for start in range((length + BLOCK_BYTES - 1) // BLOCK_BYTES):
        block = scratch(16)
        stop = min((start + 1) * BLOCK_BYTES, length)
        for n in range(start * BLOCK_BYTES, stop):
            cast(Bytes, block)[n % BLOCK_BYTES] = seed[n] if n < digits else tail[n - digits]
        _compress(state, block, stop, stop == length)
    return state[0]
