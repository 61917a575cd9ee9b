"""`anyshape.paddle`: Paddle's `to_static`, and in `inference` the interface of Paddle Inference."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .static import to_static

__all__ = ["to_static"]


def __getattr__(name: str) -> Any:
    """`inference` needs no Paddle, so `to_static` is imported on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .static import to_static

    return to_static
