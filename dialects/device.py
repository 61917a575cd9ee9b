"""The `device` dialect: what GPU kernels need beside the loop dialects and xDSL's `gpu`."""

from xdsl.ir import Dialect

from .base import Op


class Shuffle(Op):
    """The value in the lane of this warp whose number is this lane's xor `mask`."""

    name = "device.shuffle"


class Shared(Op):
    """`size` elements that the threads of a block share."""

    name = "device.shared"


class Atomic(Op):
    """Takes a value, a memref and an offset, and combines them by the LLVM operation `kind`."""

    name = "device.atomic"


class Approximate(Op):
    """The hardware's f32 `kind`: `exp2`, `flushed_exp2` or `reciprocal`, to within two ulps."""

    name = "device.approximate"


class Fragments(Op):
    """Takes a shared memref and an offset. The lanes name the rows of four 8 x 8 tiles of halves.

    Each lane gets a pair from each tile, which is transposed first if `flipped`.
    """

    name = "device.fragments"


class Mma(Op):
    """A warp's 16 x 8 x 16 product of `dtype`: takes a lane's 4 and 2 pairs, and its 4 totals."""

    name = "device.mma"


class Launch(Op):
    """Takes the frame, the blocks, a block's width and height, and the arguments of `kernel`."""

    name = "device.launch"


def dialect() -> Dialect:
    return Dialect("device", [Shuffle, Shared, Atomic, Approximate, Fragments, Mma, Launch], [])
