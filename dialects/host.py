"""The `host` dialect: what one call does between kernels.

`host.launch` works on tensors. Memory planning turns a function of launches into a `host.func`,
in which buffers are allocated and freed, and every size is an expression over named symbols.
"""

from typing import ClassVar

from xdsl.ir import Dialect, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition, traits_def
from xdsl.traits import IsolatedFromAbove, IsTerminator

from ..errors import ModelError
from .base import Op


@irdl_attr_definition
class BufferType(ParametrizedAttribute, TypeAttribute):
    name = "host.buffer"


BUFFER = BufferType()


class _HostOp(Op):
    needs: ClassVar[tuple[str, ...]] = ()

    def check(self) -> None:
        if missing := [name for name in self.needs if name not in self.properties]:
            raise ModelError(f"expected the attribute {missing[0]}")


class Launch(_HostOp):
    """Runs `kernel` on its operands, then its new results, then `sizes`.

    One without results changes its last operand, which is why nothing may move past it.
    """

    name = "host.launch"
    needs = ("kernel", "sizes")


class Func(_HostOp):
    """`inputs` and `outputs` list [name, dtype, shape]. Input `i`'s axis `a` has size `_i_a`."""

    name = "host.func"
    needs = ("name", "inputs", "outputs")
    region_count = 1
    traits = traits_def(IsolatedFromAbove())


class Let(_HostOp):
    name = "host.let"
    needs = ("symbol", "value")


class Check(_HostOp):
    """Fails with `message`, a template for both sides' values, unless `lhs relation rhs`."""

    name = "host.check"
    needs = ("lhs", "relation", "rhs", "message")


class Weight(_HostOp):
    name = "host.weight"
    needs = ("name", "dtype", "shape")


class Alloc(_HostOp):
    name = "host.alloc"
    needs = ("bytes",)


class Free(_HostOp):
    name = "host.free"


class Copy(_HostOp):
    """Copies `bytes` from the first operand to the second."""

    name = "host.copy"
    needs = ("bytes",)


class Call(_HostOp):
    """Runs `kernel` on buffers and `sizes`."""

    name = "host.call"
    needs = ("kernel", "sizes")


class Bind(_HostOp):
    """Names the i64 in its operand `symbol`."""

    name = "host.bind"
    needs = ("symbol",)


class Assert(_HostOp):
    """Fails with `message` unless the bool in its operand is true."""

    name = "host.assert"
    needs = ("message",)


class Test(_HostOp):
    """Names the bool in its operand `symbol`, as 0 or 1."""

    name = "host.test"
    needs = ("symbol",)


class If(_HostOp):
    """Runs a region by the size `condition`. `symbols` get the sizes that the region yields."""

    name = "host.if"
    needs = ("condition", "symbols")
    region_count = 2


class While(_HostOp):
    """Carries buffers and sizes. `first` and the yield both give the condition, then the sizes.

    The sizes are called `carried` in the body, and `symbols` after the loop.
    """

    name = "host.while"
    needs = ("first", "carried", "symbols")
    region_count = 1


class Yield(_HostOp):
    """Hands over buffers that its region owns, with `sizes`: for a function, the outputs' dims."""

    name = "host.yield"
    needs = ("sizes",)
    traits = traits_def(IsTerminator())


def dialect() -> Dialect:
    ops = [Launch, Func, Let, Check, Weight, Alloc, Free, Copy, Call, Bind, Assert, Test, If, While]
    return Dialect("host", [*ops, Yield], [BufferType])
