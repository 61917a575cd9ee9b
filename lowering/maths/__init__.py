"""The elementwise operations that no target has an instruction for, in terms of those it has.

The expansions use no library, table or loop, so one form serves vectors, scalars and GPU threads.
"""

from collections.abc import Callable
from functools import lru_cache

from ...dialects.scalar import Scalar
from . import exponential, integers, logarithm, remainders, trigonometry
from .halves import cast

_FLOAT: dict[str, Callable[..., Scalar]] = {
    "expm1": exponential.expm1,
    "tanh": exponential.tanh,
    "erf": exponential.erf,
    "log": logarithm.log,
    "log1p": logarithm.log1p,
    "pow": logarithm.power,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "atan": trigonometry.atan,
    "floor_divide": remainders.floor_divide,
    "remainder": remainders.remainder,
    "fmod": remainders.fmod,
}
_INTEGER: dict[str, Callable[..., Scalar]] = {
    "floor_divide": integers.floor_divide,
    "remainder": integers.remainder,
    "trunc_divide": integers.trunc_divide,
    "fmod": integers.fmod,
    "shift_left": integers.shift_left,
    "shift_right": integers.shift_right,
}


def expand(node: Scalar, features: frozenset[str]) -> Scalar:
    """An equal expression over `node.args`, or `node` itself if the target implements it.

    The result may hold nodes that need expanding in turn. `features` names what the target has
    beyond the basics: `scale` (x86's `vscalefps`), `f16` (casts between it and f32) and `bf16`
    (the cast from f32).
    """
    if node.kind in ("cast", "exp") or node.kind in _FLOAT or node.kind in _INTEGER:
        return _expand(node, features)
    return node


@lru_cache(maxsize=4096)
def _expand(node: Scalar, features: frozenset[str]) -> Scalar:
    if node.kind == "cast":
        return cast(node, features)
    if node.kind == "exp":
        return exponential.exp(node.args[0], "scale" in features)
    return (_FLOAT if node.dtype.is_float else _INTEGER)[node.kind](*node.args)
