"""Random size expressions, checked against Python's integers."""

import itertools
import operator
import random

from anyshape.shape_infer import DimExpr
from anyshape.shape_infer import dim_expr as dx
from anyshape.shape_infer.parser import parse_dim
from anyshape.shape_infer.prover import Prover

NAMES = "nmij"
VALUES = [0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 31, 97, 2**31 + 1]
OPERATORS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv,
    "%": operator.mod, "min": dx.minimum, "max": dx.maximum,
}  # fmt: skip


def expression(rng, depth):
    """A dim, and Python source that computes it."""
    if depth == 0:
        leaf = rng.choice([*NAMES, *NAMES, rng.randint(-9, 33)])
        return (DimExpr.symbol(leaf) if isinstance(leaf, str) else leaf), str(leaf)
    name, (a, left) = rng.choice([*OPERATORS, "+", "//", "%"]), expression(rng, depth - 1)
    b, right = expression(rng, rng.randrange(depth))
    if b == 0 or (name in ("*", "//", "%") and rng.random() < 0.7):
        right = b = rng.choice([2, 2, 3, 4, 4, 6, 8, 12, 16, 32, -1, -2, -4])
    text = f"{name}({left}, {right})" if name.isalpha() else f"({left} {name} {right})"
    return OPERATORS[name](a, b), text


def check_expression(seed):
    """The normal form, its text, its bounds and what a prover says of it hold at many sizes."""
    rng = random.Random(seed)
    (dim, text), (other, _) = expression(rng, rng.randint(1, 4)), expression(rng, rng.randint(0, 2))
    n, _, i, j = map(DimExpr.symbol, NAMES)
    width, (fact, fact_text) = rng.choice([1, 2, 4, 8]), expression(rng, rng.randint(1, 2))
    prover = Prover({i: n, j: width}, (fact,))
    assert parse_dim(str(dim)) == dim == parse_dim(text), text
    equal_forms = dim, dx.without_mod(dim), dx.substitute(dx.substitute(dim, {n: n + 1}), {j: j})
    simple, (low, high) = prover.simplify(dim), prover.bounds(dim)
    claims = {
        operator.ge: prover.at_least(dim, other),
        operator.le: prover.at_least(other, dim),
        operator.eq: prover.equal(dim, other),
        operator.ne: prover.unequal(dim, other),
        lambda a, _: a % 4 == 0: prover.divisible(dim, 4),
    }
    code, fact_code = compile(text, "", "eval"), compile(fact_text, "", "eval")
    for inside in itertools.islice(itertools.cycle([False, True]), 24):
        at = {name: rng.choice(VALUES) for name in NAMES}
        if inside and at["n"]:
            at["i"], at["j"] = rng.choice([at["i"], -1]) % at["n"], at["j"] % width
        try:
            value, known = eval(code, dict(at)), eval(fact_code, dict(at)) >= 0
            compared = dx.evaluate(other, at)
        except (ZeroDivisionError, dx.ShapeError):
            continue
        where = f"{text} as {dim}, at {at}"
        assert [dx.evaluate(form, at) for form in equal_forms[:2]] == [value] * 2, where
        assert not at["n"] or dx.evaluate(equal_forms[2], at | {"n": at["n"] - 1}) == value, where
        assert dx.bounds(dim)[0] <= value <= dx.bounds(dim)[1], where
        if known and at["i"] < at["n"] and at["j"] < width:
            where += f", given j < {width} and {fact} >= 0"
            assert dx.evaluate(simple, at) == value and low <= value <= high, where
            for holds, proved in claims.items():
                assert not proved or holds(value, compared), f"{where}: {holds} {other}"
