"""`torch.cond` and `torch.while_loop`."""

from typing import Any

import torch

from ...runtime.dtypes import DType
from ..builder import Value
from .call import Call, rule
from .scalars import dtype_for


@rule(torch.ops.higher_order.cond)
def cond(c: Call, condition: Any, then: Any, otherwise: Any, operands: Any) -> list[Value]:
    return c.importer.b.cond(
        c.tensor(condition, DType.bool),
        lambda: c.importer.inline(then, operands),
        lambda: c.importer.inline(otherwise, operands),
    )


@rule(torch.ops.higher_order.while_loop)
def while_loop(c: Call, condition: Any, body: Any, first: Any, others: Any) -> list[Value]:
    def step(*carried: Value) -> list[Value]:
        values = c.importer.inline(body, [*carried, *others])
        return [*c.importer.inline(condition, [*values, *others]), *values]

    first = [x if isinstance(x, Value) else c.tensor(x, dtype_for(x)) for x in first]
    (start,) = c.importer.inline(condition, [*first, *others])
    return c.importer.b.while_loop(start, first, step)
