"""A sample of PyTorch's own op database. `torch_op_database.py` runs all of it."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("expecttest")
import torch_op_database as database

ONCE_WRONG = "index_add linspace.tensor_overload masked_scatter scatter scatter_add"


@pytest.mark.parametrize("name", sorted({*list(database.OPS)[::12], *ONCE_WRONG.split()}))
def test_nothing_is_silently_wrong(name):
    faults = [x for x in database.run(name, 2) if x[1] in (database.WRONG, database.FAILS)]
    assert not faults
