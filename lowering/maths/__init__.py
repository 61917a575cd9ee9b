"""The elementwise operations that no target has an instruction for, in terms of those it has.

The expansions use no library, table or loop, so one form serves vectors, scalars and GPU threads.
"""

from collections.abc import Callable
from functools import lru_cache

from ...dialects.scalar import DOTS, Apply, Opcode, Scalar
from ...dialects.scalar.structured import RANGE_FACTS, Code
from ...errors import UnsupportedError
from . import exponential, integers, logarithm, remainders, trigonometry
from .dots import expand_dot
from .halves import cast
from .saturation import saturating_cast

_FLOAT: dict[Opcode, Callable[..., Scalar]] = {
    Opcode.EXPM1: exponential.expm1,
    Opcode.TANH: exponential.tanh,
    Opcode.ERF: exponential.erf,
    Opcode.LOG: logarithm.log,
    Opcode.LOG1P: logarithm.log1p,
    Opcode.POW: logarithm.power,
    Opcode.SIN: trigonometry.sin,
    Opcode.COS: trigonometry.cos,
    Opcode.TAN: trigonometry.tan,
    Opcode.ATAN: trigonometry.atan,
    Opcode.FLOOR_DIVIDE: remainders.floor_divide,
    Opcode.REMAINDER: remainders.remainder,
    Opcode.FMOD: remainders.fmod,
}
_INTEGER: dict[Opcode, Callable[..., Scalar]] = {
    Opcode.FLOOR_DIVIDE: integers.floor_divide,
    Opcode.REMAINDER: integers.remainder,
    Opcode.TRUNC_DIVIDE: integers.trunc_divide,
    Opcode.FMOD: integers.fmod,
    Opcode.SHIFT_LEFT: integers.shift_left,
    Opcode.SHIFT_RIGHT: integers.shift_right,
}


def expand(node: Apply, features: frozenset[str]) -> Scalar:
    """An equal expression over `node.args`, or `node` itself if the target implements it.

    The result may hold nodes that need expanding in turn. `features` names what the target has
    beyond the basics: `scale` (x86's `vscalefps`), `f16` (casts between it and f32), `bf16`
    (the cast from f32) and `saturate` (casts from floats to narrow integers).
    """
    if node.opcode in (Opcode.CAST, Opcode.EXP) or node.opcode in _FLOAT or node.opcode in _INTEGER:
        return _expand(node, features)
    if node.opcode in (*RANGE_FACTS, Opcode.PANEL, Opcode.KEY_RANGE):
        return node.args[0]
    if node.opcode is Opcode.SCORED:
        raise UnsupportedError("an attention must be scheduled before it is lowered to loops")
    if node.opcode is Opcode.CODE:
        return Code.of(node).extracted()
    if node.opcode in DOTS or node.opcode is Opcode.DOT_PAIRS:
        return expand_dot(node)
    return node


@lru_cache(maxsize=4096)
def _expand(node: Apply, features: frozenset[str]) -> Scalar:
    if node.opcode is Opcode.CAST:
        found = node if "saturate" in features else saturating_cast(node)
        return cast(node, features) if found is node else found
    if node.opcode is Opcode.EXP:
        return exponential.exp(node.args[0], "scale" in features)
    return (_FLOAT if node.dtype.is_float else _INTEGER)[node.opcode](*node.args)
