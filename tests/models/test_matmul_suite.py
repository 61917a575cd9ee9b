"""The whole generated suite of matrix products passes exactly."""

import pytest
from anyshape.checking.matmuls import TYPES
from anyshape.cli.main import main


@pytest.mark.parametrize("types", TYPES)
def test_matrix_products(types, capsys):
    assert main(["e2e", "--matmul", types, "--max-elements-to-check", "0"]) == 0
    assert capsys.readouterr().out.endswith("60 passed, 0 failed\n")
