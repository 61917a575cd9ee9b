"""Matrix products."""

import string

from ...errors import ShapeError
from ...shape_infer import dim_expr as dx
from ..graph import Graph, Tensor
from .registry import op


@op
def matmul(
    g: Graph, x: Tensor, y: Tensor, *, transpose_x: bool = False, transpose_y: bool = False
) -> Tensor:
    x = x.move_axis(-1, -2) if transpose_x and x.rank > 1 else x
    y = y.move_axis(-1, -2) if transpose_y and y.rank > 1 else y
    return x @ y


@op
def bmm(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    return g.contract("bmk,bkn->bmn", x, y)


def _labels(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with `...` spelt out."""
    given, arrow, out = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(ranks):
        raise ShapeError(f"{equation!r} does not have {len(ranks)} operands")
    counts = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    spare = "".join(k for k in string.ascii_letters if k not in equation)[: max(counts)]
    if not arrow:
        out = "..." + "".join(sorted(k for k in given if k.isalpha() and given.count(k) == 1))
    terms = [term.replace("...", spare[len(spare) - n :]) for term, n in zip(terms, counts)]
    out = out.replace("...", spare)
    known = set("".join(terms))
    if list(map(len, terms)) != ranks or not set(out) <= known <= set(string.ascii_letters):
        raise ShapeError(f"{equation!r} does not fit operands of ranks {ranks}")
    return terms, out


def _diagonal(g: Graph, x: Tensor, labels: str) -> tuple[Tensor, str]:
    """`x` with one axis for each label."""
    for label in sorted({k for k in labels if labels.count(k) > 1}):
        same = [n for n, k in enumerate(labels) if k == label]
        rest, size = [n for n in range(x.rank) if n not in same], x.shape[same[0]]
        outer = [x.shape[n] for n in rest]
        x = x.transpose(rest + same)
        x = x.conform([*outer, *[size] * len(same)], f"the axes {label!r} must have one size")
        step = dx.total(dx.product([size] * n) for n in range(len(same)))
        x = x.reshape([*outer, dx.product([size] * len(same))]).narrow(-1, 0, size, step, True)
        labels = labels.replace(label, "") + label
    return x, labels


def _summed(x: Tensor, labels: str, needed: str) -> tuple[Tensor, str]:
    x = x.reduce("sum", [n for n, k in enumerate(labels) if k not in needed])
    return x, "".join(k for k in labels if k in needed)


@op
def einsum(g: Graph, x: list[Tensor], *, equation: str) -> Tensor:
    """Operands are contracted from left to right. Axes of size 1 broadcast."""
    terms, out = _labels(equation, [y.rank for y in x])
    (a, left), *others = (_diagonal(g, *pair) for pair in zip(x, terms))
    for n, (b, right) in enumerate(others):
        needed = out + "".join(labels for _, labels in others[n + 1 :])
        for k in (k for k in left if k in right):
            pair = a.shape[left.index(k)], b.shape[right.index(k)]
            if k in needed or any(dx.bounds(dim)[1] <= 1 for dim in pair):
                (size,) = g.broadcast_shape(pair[:1], pair[1:])
                a = a.broadcast([size if j == k else dim for j, dim in zip(left, a.shape)])
                b = b.broadcast([size if j == k else dim for j, dim in zip(right, b.shape)])
        a, left = _summed(a, left, needed + right)
        b, right = _summed(b, right, needed + left)
        kept = "".join(k for k in dict.fromkeys(needed) if k in left + right)
        a, left = g.contract(f"{left},{right}->{kept}", a, b), kept
    a, left = _summed(a, left, out)
    return a.transpose([left.index(k) for k in out])


@op
def dot(g: Graph, x: Tensor, y: Tensor) -> Tensor:
    """Of two vectors, or of each pair of rows."""
    y = y.conform(x.shape, f"{x} and {y} must have one shape")
    return (x.widened() * y.widened()).reduce("sum", -1).cast(x.dtype)


@op
def mv(g: Graph, x: Tensor, vector: Tensor) -> Tensor:
    return g.contract("mk,k->m", x, vector)


@op
def addmm(
    g: Graph, bias: Tensor, x: Tensor, y: Tensor, *, beta: float = 1.0, alpha: float = 1.0
) -> Tensor:
    return (bias.widened() * beta + (x @ y).widened() * alpha).cast(x.dtype)


@op
def linear_v2(
    g: Graph, x: Tensor, weight: Tensor, bias: Tensor, *, transpose_weight: bool = False
) -> Tensor:
    """`x @ weight + bias`."""
    return matmul(g, x, weight, transpose_y=transpose_weight) + bias
