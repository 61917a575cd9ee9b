"""The options `precision` and `weights`, and the passes that they stand for."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.passes import ModulePass

from ..errors import InputError
from ..transforms.precision.formats import FORMATS, WeightFormat
from ..transforms.precision.weights import Bf16ProductsPass, NarrowWeightsPass

PRECISIONS = ("f32", "bf16")
WEIGHTS = ("bf16", *FORMATS)


@dataclass(frozen=True)
class Precision:
    """How far a caller lets products be rounded. By default, not at all."""

    products: str | None = None
    weights: str | WeightFormat | None = None

    def __post_init__(self) -> None:
        for name, value, known in (
            ("precision", self.products, PRECISIONS),
            (
                "weights",
                None if isinstance(self.weights, WeightFormat) else self.weights,
                ("f32", *WEIGHTS),
            ),
        ):
            if value is not None and (not isinstance(value, str) or value not in known):
                raise InputError(f"there is no {name}={value!r}: choose from {', '.join(known)}")

    def passes(self, has_bf16: bool, batched: bool) -> list[ModulePass]:
        """Without an instruction for bf16, rounding activations would only cost time."""
        found: list[ModulePass] = []
        is_bf16 = self.products == "bf16"
        if isinstance(self.weights, WeightFormat):
            found.append(NarrowWeightsPass(form=self.weights))
        elif weights := self.weights if self.weights in WEIGHTS else "bf16" if is_bf16 else None:
            found.append(NarrowWeightsPass(weights))  # pyright: ignore[reportArgumentType]
        return found + ([Bf16ProductsPass(batched)] if is_bf16 and has_bf16 else [])
