"""The counter-based generator that all random ops draw from."""

from typing import Any, Literal

from xdsl.irdl import irdl_op_definition, result_def

from ...errors import ShapeError
from ...runtime.dtypes import DType
from ...runtime.keys import KEY
from ...shape_infer.dim_expr import Shape
from ..base import Op
from ..constraints import TENSOR
from ..scalar import Operand, Scalar
from ..sym import TensorType
from .elementwise import Elementwise
from .primitive import same_shape

ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
PARITY = 0x1BD11BDA
KEY_TYPE = TensorType.of(KEY.shape, DType.u32)


def _threefry(key0: Any, key1: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011), on arrays or on scalar expressions."""
    keys = key0, key1, key0 ^ key1 ^ PARITY
    x, y = x + key0, y + key1
    for group in range(1, 6):
        for distance in ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = ((y << distance) | (y >> (32 - distance))) ^ x
        x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + group)
    return x, y


class Threefry(Elementwise):
    """One `word` of the 64 random bits that a key of two u32 gives to a counter of two."""

    name = "cinn_op.threefry"

    @staticmethod
    def infer(
        key0: TensorType,
        key1: TensorType,
        low: TensorType,
        high: TensorType,
        *,
        word: Literal[0, 1],
    ) -> TensorType:
        same_shape(key0, key1, low, high)
        if any(x.dtype is not DType.u32 for x in (key0, key1, low, high)):
            raise ShapeError("a key and a counter are made of u32")
        return low

    @staticmethod
    def compute(index: Shape, *operands: Operand, word: int) -> Scalar:
        return _threefry(*(x[index] for x in operands))[word]

    @staticmethod
    def reference(*operands: Any, word: int) -> Any:
        return _threefry(*operands)[word]


@irdl_op_definition
class NewKey(Op):
    """A key that nothing else gets. `pd-decompose` derives each from the call's before it ends."""

    name = "cinn_op.new_key"
    result = result_def(TENSOR)
