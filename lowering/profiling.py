"""A host function that measures each of its launches."""

from collections.abc import Sequence

from ..dialects import native
from ..runtime.dtypes import DType
from ..shape_infer.dim_expr import Dim
from .code import INDEX, WORDS
from .host import HostCode
from .scopes import Values

TABLE = "<profile>"
"""The weight in which the measurements add up. It has a row for each launch in the program."""
COLUMNS = ("nanoseconds", "calls", "bytes", "flops")


class ProfiledHostCode(HostCode):
    """`work` has the bytes and the flops of each launch, in the order of the program's text."""

    def __init__(self, work: Sequence[tuple[Dim, Dim]]) -> None:
        super().__init__()
        self._work = enumerate(work)
        self._weights[TABLE, DType.i64, (len(work), len(COLUMNS))] = 0

    def launch(self, kernel: str, buffers: Values, sizes: Sequence[Dim]) -> None:
        start = self.call("anyshape_nanoseconds", result=INDEX)
        super().launch(kernel, buffers, sizes)
        spent = self.op("subi", self.call("anyshape_nanoseconds", result=INDEX), start)
        row, work = next(self._work)
        table = self.native(native.Convert, [self._pointer(self._table, 0)], WORDS, kind="index")
        for place, x in enumerate([spent, *map(self.size, (1, *work))], row * len(COLUMNS)):
            total = self.op("addi", self.load(table, self.size(place)), x)
            self.store(total, table, self.size(place))
