"""A host function that measures each of its launches."""

import itertools
from collections.abc import Sequence

from xdsl.ir import SSAValue

from ...dialects.loop_types import INDEX, WORDS
from ...runtime.dtypes import DType
from ...shape_infer.dim_expr import Dim
from .host import HostCode
from .scopes import Values

COLUMNS = ("nanoseconds", "calls", "bytes", "flops")


class ProfiledHostCode(HostCode):
    """Adds to the table of i64 at `address`, which has a row for each launch in the program's text.

    `work` has the bytes and the flops of each. Further rows start with each size that is bound.
    """

    def __init__(self, work: Sequence[tuple[Dim, Dim]], address: int) -> None:
        super().__init__()
        self._work, self._address = enumerate(work), address
        self._size_rows = itertools.count(len(work))

    def now(self) -> SSAValue:
        return self.code.call("anyshape_nanoseconds", result=INDEX)

    def _rows(self) -> SSAValue:
        return self.code.convert("inttoptr", self.size(self._address), WORDS)

    def read(self, buffer: SSAValue, dtype: DType) -> SSAValue:
        value = super().read(buffer, dtype)
        if dtype is DType.i64:
            self.code.store(value, self._rows(), self.size(next(self._size_rows) * len(COLUMNS)))
        return value

    def launch(self, kernel: str, buffers: Values, sizes: Sequence[Dim]) -> None:
        start = self.now()
        super().launch(kernel, buffers, sizes)
        spent, (row, work) = self.code.op("subi", self.now(), start), next(self._work)
        table = self._rows()
        for place, x in enumerate([spent, *map(self.size, (1, *work))], row * len(COLUMNS)):
            total = self.code.op("addi", self.code.load(table, self.size(place)), x)
            self.code.store(total, table, self.size(place))
