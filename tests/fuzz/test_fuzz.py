"""Random graphs give NumPy's results: interpreted, optimised, unoptimised, printed and parsed."""

import pytest
from anyshape.lowering.loops.code import Code
from differential import check_graph
from fuzzing import LONG, budget
from harness import in_child
from hypothesis import given
from hypothesis import strategies as st

pytestmark = pytest.mark.filterwarnings("ignore:The recursion limit will not be reset")

QUICK = 30
PARTS = 8 if LONG else 1
graphs = given(st.integers(0, 2**32), st.lists(st.integers(0, 999), min_size=2, max_size=7))


@pytest.mark.parametrize("part", range(PARTS))
@budget(QUICK, per_graph=1 / PARTS)
@graphs
def test_random_graphs(part, seed, steps):
    check_graph(seed, steps)


def test_a_planted_fault_in_a_tail_mask_is_caught(monkeypatch):
    """The mask loses its last lane. The faulty code stays in a process of its own."""
    right = Code.mask

    def wrong(code, count, lanes):
        return right(code, code.op("subi", count, code.constant(1)), lanes)

    @budget(QUICK, shrink=False)
    @graphs
    def run(seed, steps):
        check_graph(seed, steps)

    monkeypatch.setattr(Code, "mask", wrong)
    with pytest.raises(AssertionError, match=r"output \d+, inputs"):
        in_child(run)
