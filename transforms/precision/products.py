"""What the passes of this package ask of a `cinn_op.contract`."""

from __future__ import annotations

import string
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ...dialects import cinn
from ...dialects.cinn.reduction import parse_spec
from ...dialects.sym import type_of
from ...shape_infer.dim_expr import Dim
from ..rewriting import blocks_of


@dataclass(frozen=True)
class Product:
    """The op, with the labels of its operands and its result."""

    op: cinn.Contract
    left: str
    right: str
    out: str

    @staticmethod
    def of(op: cinn.Contract) -> Product:
        return Product(op, *parse_spec(op.props.spec))

    def extent(self, label: str) -> Dim:
        a, b = (type_of(x).shape for x in self.op.operands)
        return (a + b)[(self.left + self.right).index(label)]

    @property
    def range_facts(self) -> dict[str, Any]:
        """The attributes that bound the right operand."""
        return {k: x for k, x in self.op.attrs.items() if k in ("b_bits", "b_small_sums") and x}

    @property
    def has_seven_bits(self) -> bool:
        """Whether it is as good as that: two products with u8 fit in an i16."""
        return bool(self.range_facts)

    @property
    def summed(self) -> str:
        """In the order of the loops over them."""
        return "".join(label for label in self.right if label not in self.out)

    @property
    def depth(self) -> str | None:
        """The innermost of the summed labels."""
        return next((k for k in reversed(self.summed) if self.extent(k) != 1), None)

    @property
    def column(self) -> str | None:
        """The last label of the result that the right operand alone has, unless it has size 1."""
        found = next(
            (k for k in reversed(self.out) if k in self.right and k not in self.left), None
        )
        return found if found and self.extent(found) != 1 else None

    @property
    def weight_order(self) -> str:
        """The labels of the right operand: the batch, the summed ones, and the column."""
        last = self.summed + (self.column or "")
        return "".join(label for label in self.right if label not in last) + last

    def new_labels(self, count: int) -> str:
        return "".join(k for k in string.ascii_letters if k not in self.left + self.right)[:count]


def products_of(module: ModuleOp) -> list[Product]:
    ops = (op for block in blocks_of(module) for op in block.ops)
    return [Product.of(op) for op in ops if isinstance(op, cinn.Contract) and op.type.size != 0]
