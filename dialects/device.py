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
    """The hardware's f32 `kind`, which is `exp2` or `reciprocal`, to within two ulps."""

    name = "device.approximate"


class Launch(Op):
    """Takes the frame, the blocks, a block's width and height, and the arguments of `kernel`."""

    name = "device.launch"


def dialect() -> Dialect:
    return Dialect("device", [Shuffle, Shared, Atomic, Approximate, Launch], [])
