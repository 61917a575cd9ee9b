"""The C header, and the ES module with its TypeScript types."""

import json
import re
import string
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..runtime.dtypes import DType
from ..runtime.image import Image
from ..runtime.signature import TensorSpec
from ..runtime.tables import dlpack_type, model_signature
from .abi.tables import ABI
from .weights import WeightsFile

_TEMPLATES = Path(__file__).parent / "templates"
_KEYWORDS = re.compile(
    "and|asm|auto|bool|break|case|catch|char|class|concept|const|continue|default|delete|do|double"
    "|else|enum|explicit|export|extern|false|float|for|friend|goto|if|inline|int|long|main|mutable"
    "|namespace|new|not|operator|or|private|protected|public|register|restrict|return|short|signed"
    "|sizeof|static|std|struct|switch|template|this|throw|true|try|typedef|union|unsigned|using"
    "|virtual|void|volatile|while|xor"
)
_ARRAYS = {
    DType.bool: "Uint8Array", DType.f16: "Uint16Array", DType.bf16: "Uint16Array",
    DType.i64: "BigInt64Array", DType.u64: "BigUint64Array",
}  # fmt: skip


def c_name(name: str) -> str:
    """A file's name as an identifier of C and C++."""
    plain = "".join(x for x in unicodedata.normalize("NFKD", name) if not unicodedata.combining(x))
    word = re.sub(r"\W", "_", plain, flags=re.ASCII)
    return word if word[0].isalpha() and not _KEYWORDS.fullmatch(word) else f"model_{word}"


def _filled(template: str, **values: Any) -> str:
    class Template(string.Template):
        delimiter = "@"

    return Template((_TEMPLATES / template).read_text("utf-8")).substitute(values)


def _comment(lines: Iterator[str]) -> str:
    """Escapes all that could end a comment, open another, or be a trigraph."""

    def safe(line: str) -> str:
        return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", ascii(line)[1:-1])

    return "\n".join(f" * {safe(x)}".rstrip() for x in lines)


def _step_signature(image: Image) -> tuple[list[TensorSpec], list[TensorSpec], list[TensorSpec]]:
    """A session's inputs, outputs and states."""
    inputs, outputs = model_signature(image)
    states = image.state.states if image.state else ()
    named = {x.name: x for x in inputs}
    return (
        [x for x in inputs if x.name not in {y.input for y in states}],
        [x for x in outputs if x.name not in {y.output for y in states}],
        [named[x.input] for x in states],
    )


def _description(image: Image, constraints: Sequence[str]) -> Iterator[str]:
    sections: dict[str, Sequence[Any]] = dict(zip(("Inputs", "Outputs"), model_signature(image)))
    if image.state:
        titles = "A session's inputs", "A session's outputs", "A session's states"
        sections |= dict(zip(titles, _step_signature(image)))
    for title, specs in sections.items():
        yield from (f"{title}:", *(f"  {n}  {x}" for n, x in enumerate(specs)), "")
    yield "Sizes with one name must be equal." + " Also:" * bool(constraints)
    yield from (f"  {x}" for x in constraints)


def header(name: str, image: Image, constraints: Sequence[str], built_for: str) -> str:
    inputs, outputs = model_signature(image)
    return _filled(
        "header.h",
        net=name,
        NET=name.upper(),
        abi=ABI,
        built_for=built_for,
        description=_comment(_description(image, constraints)),
        dlpack=(_TEMPLATES / "dlpack.h").read_text("utf-8").rstrip(),
        inputs=len(inputs),
        outputs=len(outputs),
        states=len(image.state.states) if image.state else 0,
    )


def _array_name(spec: TensorSpec) -> str:
    dtype = DType.of(spec.dtype)
    return _ARRAYS.get(dtype, f"{dtype.value.capitalize()}Array")


def _sides(image: Image) -> dict[str, Sequence[TensorSpec]]:
    names = "inputs", "outputs", "stepInputs", "stepOutputs", "states"
    return dict(zip(names, (*model_signature(image), *_step_signature(image))))


def es_module(name: str, image: Image, file: WeightsFile) -> str:
    def described(x: TensorSpec) -> dict[str, Any]:
        dtype = DType.of(x.dtype)
        facts = {"name": x.name, "type": dtype.value, "dims": x.shape}
        return facts | {"array": _array_name(x), "code": dlpack_type(dtype)}

    facts: dict[str, Any] = {"name": name, "identity": str(file.identity), "bytes": file.size}
    facts |= {side: list(map(described, specs)) for side, specs in _sides(image).items()}
    return _filled("module.mjs", model=json.dumps(facts))


def typescript_types(image: Image, constraints: Sequence[str]) -> str:
    def members(specs: Sequence[TensorSpec]) -> str:
        arrays = {x.name: _array_name(x) for x in specs}
        return "".join(f"\n  {json.dumps(name)}: Tensor<{x}>;" for name, x in arrays.items())

    sides = {side: members(specs) for side, specs in _sides(image).items()}
    return _filled("types.d.mts", description=_comment(_description(image, constraints)), **sides)
