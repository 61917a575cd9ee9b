"""docs/ops.md says what the code does."""

import op_table


def test_the_page_is_current():
    current = op_table.PAGE.read_text("utf-8") == op_table.page()
    assert current, "docs/ops.md is stale: run `python tests/support/op_table.py`"
