"""The `native` dialect: what loops need beside `scf`, `vector`, `memref`, `arith` and `math`."""

from xdsl.ir import Dialect
from xdsl.irdl import traits_def
from xdsl.traits import NoTerminator

from .base import Op


class Select(Op):
    """`arith.select`, with a vector condition too."""

    name = "native.select"


class Compare(Op):
    """The LLVM comparison `predicate`, such as `slt` or `oeq`, on scalars or vectors."""

    name = "native.compare"


class Convert(Op):
    """The LLVM conversion `kind`, such as `sitofp` or `fptosi.sat`, on scalars or vectors."""

    name = "native.convert"


class Step(Op):
    """The vector 0, 1, 2..."""

    name = "native.step"


class Gather(Op):
    """Takes a memref, a vector of offsets and a mask. Lanes that are off give 0."""

    name = "native.gather"


class Scatter(Op):
    """Takes a memref, a vector of offsets, a mask and the values."""

    name = "native.scatter"


class StreamStore(Op):
    """Takes a vector, a memref and an aligned offset, and stores past the caches."""

    name = "native.stream_store"


class Fence(Op):
    """Makes streaming stores visible to other threads."""

    name = "native.fence"


class Prefetch(Op):
    """Takes a memref and an offset, which need not be in range. `level` is the cache: 1 or 2."""

    name = "native.prefetch"


class Offset(Op):
    """The memref that starts this many elements into another."""

    name = "native.offset"


class Alloca(Op):
    """`size` elements on the stack, aligned for any vector."""

    name = "native.alloca"


class Scale(Op):
    """`x * 2**n` in one instruction, for 16 lanes of f32 on AVX-512."""

    name = "native.scale"


class Call(Op):
    """Calls `callee`: a function of the module or of the runtime. Memrefs pass as bare pointers."""

    name = "native.call"


class Parallel(Op):
    """Takes the frame, a count and a grain. Threads run the region on (start, stop, thread)."""

    name = "native.parallel"
    region_count = 1
    traits = traits_def(NoTerminator())


class Checked(Op):
    """Takes the frame and two sizes. Gives their `kind` (add or mul), or fails on overflow."""

    name = "native.checked"


class FailUnless(Op):
    """Takes the frame, a condition and two values. Ends the run with `error` and `message`.

    With the frame alone, it ends the run if something that it called has failed.
    """

    name = "native.fail_unless"


def dialect() -> Dialect:
    memory = [Gather, Scatter, StreamStore, Fence, Prefetch, Offset, Alloca]
    return Dialect(
        "native",
        [Select, Compare, Convert, Step, Scale, *memory, Call, Parallel, Checked, FailUnless],
        [],
    )
