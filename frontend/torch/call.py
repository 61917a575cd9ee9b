"""The table of rules, and what a rule is given to translate one call with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from torch.fx import Node
from torch.fx.node import map_arg

from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim, DimExpr
from ..builder import Value
from ..call import BaseCall
from .casts import convert
from .internals import OpOverload
from .tensors import dtype_of

if TYPE_CHECKING:
    from .importer import Importer

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[Any, Callable[..., Any]] = {}
"""By `aten.name.overload`, by `aten.name` for every overload, or by Python function.

A rule takes a `Call`, the op's positional arguments with their defaults filled in, and the
keyword-only ones that it names. Its result is cast to the traced type. Among several results, one
may be a function, which is called only if that result is used.
"""


def rule(*targets: Any) -> Callable[[Rule], Rule]:
    """Registers a rule. A name is in `aten` unless it is written `namespace::name`."""

    def register(function: Rule) -> Rule:
        for target in targets:
            if isinstance(target, str):
                target = target.replace("::", ".") if "::" in target else f"aten.{target}"
            RULES[target] = function
        return function

    return register


def rule_for(target: Any) -> Callable[..., Any] | None:
    if not isinstance(target, OpOverload):
        return RULES.get(target)
    if target._schema.is_mutable:
        return None
    return RULES.get(str(target)) or RULES.get(str(target.overloadpacket))


@dataclass
class Call(BaseCall):
    """One node. A scalar is a number, a `DimExpr`, or failing that a tensor of rank 0."""

    importer: Importer
    node: Node

    @property
    def result(self) -> Any:
        """The first result, as PyTorch traced it."""
        traced = self.node.meta["val"]
        return traced[0] if isinstance(traced, tuple | list) else traced

    @property
    def dtype(self) -> DType:
        return dtype_of(self.result.dtype)

    def traced(self, position: int) -> Any:
        """An argument, as PyTorch traced it."""
        return map_arg(self.node.args[position], lambda x: x.meta["val"])

    def shape(self, written: Sequence[Any]) -> Sequence[Any]:
        """The result's shape as PyTorch inferred it, or else as the call spells it."""
        dims = list(map(self.importer.sizes.find, self.result.shape))
        return written if None in dims else dims

    def op(self, kind: str, /, *operands: Any, **attrs: Any) -> Any:
        return self.importer.b.op(kind, *operands, **attrs)

    def cast(self, x: Any, dtype: DType) -> Value:
        if not isinstance(x, Value):
            return self.op("full", shape=(), value=x, dtype=dtype)
        return convert(self.importer.b, x, dtype)

    def tensor(self, x: Any, dtype: DType | None = None) -> Value:
        """Like `cast`, by default to the result's type."""
        return self.cast(x, dtype or self.dtype)

    def wide(self, x: Any) -> Value:
        """`x` in the type that the result is computed in."""
        return self.tensor(x, self.dtype.working)

    def integers(self, xs: Sequence[Any]) -> Any:
        if any(isinstance(x, Value) for x in xs):
            return list(map(self.integer, xs))
        return self.op("full_int_array", value=xs)

    def size(self, x: Any) -> Dim:
        if isinstance(x, Value):
            raise UnsupportedError("this argument must not depend on the data")
        return x

    def fixed(self, x: Any) -> Any:
        """A number or a list of them, which must be known at compile time."""
        if isinstance(x, list | tuple):
            return tuple(map(self.fixed, x))
        if isinstance(x, Value | DimExpr):
            raise UnsupportedError("this argument must be a constant")
        return x

    def full(self, shape: Sequence[Any], value: Any, dtype: DType | None = None) -> Value:
        return self.op("full_with_tensor", self.tensor(value, dtype), self.integers(shape))

    def forms(self, x: Value) -> tuple[Value, ...]:
        """`x`, what it is a reshape of, and so on."""
        return self.importer.reshaped.get(x, (x,))

    def reshape(self, x: Value, shape: Sequence[Any]) -> Value:
        forms = self.forms(x)
        for known in forms:
            if known.shape == tuple(shape):
                return known
        result = self.op("reshape", forms[-1], self.integers(shape))
        self.importer.reshaped[result] = (result, *forms)
        return result

    def expand(self, x: Value, shape: Sequence[Any]) -> Value:
        return x if x.shape == tuple(shape) else self.op("expand", x, self.integers(shape))

    def for_gradients(self) -> Value:
        """Stands for a result that is there for PyTorch's own backward kernel."""
        raise UnsupportedError("only its first result is supported")
