"""The reader of upstream MLIR, and what its values are."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from xdsl.ir import Operation, SSAValue

from ...dialects import scalar
from ...dialects.graph import Tensor
from ...errors import UnsupportedError
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim, DimExpr
from .nests import Nest, Part
from .reader import Reader


class UpstreamReader(Reader):
    """A scalar is a tensor of rank 0, or inside a `Nest` a tensor or a `Part` of that.

    An `index` or an `i64` is a `Dim` while it is a formula of sizes and loops.
    """

    handlers: ClassVar[dict[str, Callable[..., Any]]] = {}
    nest: Nest | None = None
    index: Sequence[Dim] = ()
    """What `linalg.index` gives."""
    guard: Tensor | None = None
    """Where a nest computes both sides of a branch: the indices for which this side counts."""

    def handle(self, op: Operation) -> Any:
        return self.handler(op)(self, op)

    @contextmanager
    def inside(self, nest: Nest | None, only_if: Tensor | None = None) -> Iterator[None]:
        saved = self.nest, self.guard
        self.nest = nest
        if only_if is not None:
            self.guard = only_if if self.guard is None else self.guard & only_if
        yield
        self.nest, self.guard = saved

    @property
    def current(self) -> Nest:
        """Outside any nest, one of no loops."""
        return self.nest or Nest(self.graph, ())

    def tensor(self, value: SSAValue) -> Tensor:
        x = self.values[value]
        if isinstance(x, Part):
            return self.current.spread(x)
        return x if isinstance(x, Tensor) else self.current.index(x)

    def part(self, value: SSAValue) -> Part:
        x = self.values[value]
        return x if isinstance(x, Part) else self.current.part(self.tensor(value))

    def known(self, value: SSAValue) -> Dim | None:
        x = self.values[value]
        if isinstance(x, int | DimExpr):
            return x
        x = x.tensor if isinstance(x, Part) else x
        is_known = x.data is not None and not x.rank and x.dtype is DType.i64
        return x.dims()[0] if is_known else None

    def size(self, value: SSAValue) -> Dim:
        """An index as a size. If only the run knows it, it gets a symbol."""
        found = self.known(value)
        if found is None and self.nest is None:
            return self.tensor(value).dims()[0]
        if found is None or scalar.axes_in([found]):
            raise UnsupportedError("a size must not vary inside a linalg op")
        return found
