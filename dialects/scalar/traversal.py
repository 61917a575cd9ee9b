"""Walks and rewrites expressions."""

from collections.abc import Callable, Mapping

from ...shape_infer import dim_expr as dx
from ...shape_infer.dim_expr import Dim, DimExpr
from .expressions import Reduce, Scalar, axes_in
from .opcodes import Opcode


def eager_args(node: Scalar) -> tuple[Scalar, ...]:
    """The operands of `node`, without the one that a lazy select seldom computes."""
    if node.opcode is Opcode.LAZY_SELECT:
        condition, _, fast = node.args
        return condition, fast
    return node.args


def walk(*roots: Scalar, lazy_arms: bool = True) -> list[Scalar]:
    """Each node once, after its arguments. Without `lazy_arms`, only what is usually computed."""
    done: dict[Scalar, None] = {}
    stack = list(reversed(roots))
    while stack:
        node = stack[-1]
        for arg in node.args if lazy_arms else eager_args(node):
            if arg not in done:
                stack.append(arg)
                break
        else:
            done[stack.pop()] = None
    return list(done)


def rewrite(root: Scalar, change: Callable[[Scalar], Scalar]) -> Scalar:
    """Rebuilds `root` from the leaves up, passing each node through `change`."""
    new: dict[Scalar, Scalar] = {}
    for node in walk(root):
        new[node] = change(node.with_args([new[arg] for arg in node.args]))
    return new[root]


def replace_nodes(root: Scalar, values: Mapping[Scalar, Scalar]) -> Scalar:
    new = dict(values)
    for node in walk(root):
        if node not in new:
            new[node] = node.with_args([new[arg] for arg in node.args])
    return new[root]


def substitute(root: Scalar, values: Mapping[DimExpr, Dim]) -> Scalar:
    """`root` with free loop axes replaced. The new values must not use an axis bound inside."""
    names = axes_in(values)
    new: dict[Scalar, Scalar] = {}

    def visit(node: Scalar) -> Scalar:
        if not node.axes & names:
            return node
        if node not in new:
            if isinstance(node, Reduce) and names & node.bound:
                free = {k: value for k, value in values.items() if k not in dict(node.loops)}
                args = [substitute(node.body, free)]
            else:
                args = [visit(arg) for arg in node.args]
            new[node] = node.with_args(args).with_dims(lambda dim: dx.substitute(dim, values))
        return new[node]

    return visit(root)


def without_cast(x: Scalar) -> Scalar:
    return x.args[0] if x.opcode is Opcode.CAST else x
