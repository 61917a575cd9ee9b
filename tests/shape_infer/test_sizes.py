"""`DimExpr`, the prover and the requirements of a function."""

import pickle

import anyshape
import pytest
from anyshape.shape_infer import DimExpr
from anyshape.shape_infer import dim_expr as dx
from anyshape.shape_infer.constraints import Requirement, ShapeEnv
from anyshape.shape_infer.parser import parse_dim
from anyshape.shape_infer.prover import Prover
from anyshape.shape_infer.rules import delinearize, linearize, slice_range
from fuzzing import budget
from hypothesis import given
from hypothesis import strategies as st
from random_sizes import check_expression

n, m, i, j = map(DimExpr.symbol, "nmij")


@budget(250, per_graph=20)
@given(st.integers(0, 2**64))
def test_random_expressions_agree_with_pythons_integers(seed):
    check_expression(seed)


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        ("(n + 1)*(n - 1)", "n*n - 1"),
        ("(4*n + 6) // 2", "2*n + 3"),
        ("(4*n + 3) // 8", "n // 2"),
        ("n // 2 // 3", "n // 6"),
        ("((n + 1) // 2 + 1) // 2", "(n + 3) // 4"),
        ("n*m // m", "n"),
        ("(6*n + 7) % 3", "1"),
        ("n % 8 % 4", "n % 4"),
        ("(4*n + 1) % 8", "4*(n % 2) + 1"),
        ("n % 4 // 4", "0"),
        ("n // -1", "-n"),
        ("min(n, n + 1, max(n, 3) + 0*m)", "min(max(3, n), n)"),
        ("max(n, 0)", "n"),
        ("broadcast(n, 1, broadcast(m, n))", "broadcast(m, n)"),
        ("broadcast(n, 3)", "3"),
        ("N*S + E", "N*S + E"),
    ],
)
def test_normal_forms(text, normal):
    dim = parse_dim(text)
    assert str(dim) == normal
    assert dim == parse_dim(normal) == pickle.loads(pickle.dumps(dim))


@pytest.mark.parametrize("text", ["", "n +", "n / 2", "2n", "n // 0", "f(n)", "(" * 99 + "n", "é"])
def test_bad_text_is_refused(text):
    with pytest.raises(anyshape.ShapeError):
        parse_dim(text)


def test_evaluation_needs_every_symbol():
    with pytest.raises(anyshape.ShapeError, match="no value given for m"):
        (n + m).evaluate({"n": 1})
    assert (n - n).evaluate({}) == 0


@pytest.mark.parametrize(
    ("claim", "a", "b", "proved"),
    [
        ("equal", n // 4 * 4 + n % 4, n, True),
        ("equal", n + (-n) % 4, (n + 3) // 4 * 4, True),
        ("equal", n // 2 + (n + 1) // 2, n, True),
        ("equal", dx.minimum(n, m) + dx.maximum(n, m), n + m, True),
        ("equal", n - dx.minimum(n, 1), dx.maximum(n - 1, 0), True),
        ("equal", n // 2 * 2, n, False),
        ("at_least", n, n // 3, True),
        ("at_least", (n + 3) // 4 * 4, n, True),
        ("at_least", dx.maximum(n, m), dx.minimum(n, 5), True),
        ("at_least", n * m, n, False),
        ("at_least", n, 1, False),
        ("unequal", 2 * n, 2 * m + 1, True),
        ("unequal", n % 4, 4, True),
        ("unequal", n, 1, False),
        ("divisible", 6 * n * m + 3 * n, 3 * n, True),
        ("divisible", n + (-n) % 8, 8, True),
        ("divisible", 6 * n, 4, False),
    ],
)
def test_claims(claim, a, b, proved):
    assert getattr(Prover(), claim)(a, b) == proved


def test_loop_axes_simplify_index_arithmetic():
    prover = Prover({i: n, j: 8})
    assert prover.simplify((8 * i + j) // 32) == i // 4
    assert prover.simplify((8 * i + j) % 8) == j
    assert prover.simplify(dx.minimum(i, n - 1) + i // n) == i
    assert prover.at_least(8 * n - 1, 8 * i + j)
    assert not prover.at_least(8 * n - 2, 8 * i + j)
    assert linearize(delinearize(i, (n, m, 3)), (n, m, 3)) == i


def test_facts_simplify_slices():
    assert slice_range(Prover(), n, 2, None, 1) == (dx.minimum(n, 2), n - dx.minimum(n, 2))
    assert slice_range(Prover(facts=(n - 4,)), n, 2, -1, 1) == (2, n - 3)


def test_a_requirement_is_proved_refuted_or_checked_once():
    def admit(*relation):
        return env.admit(Requirement(*relation, "the reason"), "here")

    env = ShapeEnv()
    assert not admit(n + 1, ">=", 1)
    assert admit(n, ">=", 4) and not admit(n, ">=", 2)
    assert admit(n % 4, "==", 0) and not admit(n // 4 * 4, "==", n)
    assert admit(i, "broadcasts with", j) and not admit(i, "broadcasts to", dx.broadcast(i, j))
    with pytest.raises(anyshape.ShapeError, match="the reason, but n is never 3"):
        admit(n, "==", 3)
    assert env.branch().admit(Requirement(m, ">=", 1, ""), "") and admit(m, ">=", 1)


def test_a_planted_fault_in_a_rule_is_caught(monkeypatch):
    """`(k*a + c) // (k*b)` forgets that `c` may be `k` or more."""
    right = dx._common_factor

    def wrong(r, b):
        g, high, low = right(r, b)
        return g, high - dx.terms(high).get((), 0), low

    def forget():
        for rule in (dx._floordiv, dx._mod, dx._substitute):
            rule.cache_clear()

    monkeypatch.setattr(dx, "_common_factor", wrong)
    forget()
    try:
        with pytest.raises(AssertionError):
            budget(250, shrink=False)(given(st.integers(0, 2**64))(check_expression))()
    finally:
        forget()
