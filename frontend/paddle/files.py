"""The files of an export: the program as JSON, and the parameters as records."""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...dialects.base import blaming
from ...dialects.limits import check_depth, check_op_count
from ...errors import ModelError, UnsupportedError
from ...runtime.dtypes import DType
from ..model_files import OtherFormat, joint_parameters
from ..weights import MIN_DEFERRED, DataFile, FileArray

Array = np.ndarray[Any, Any]

VERSIONS = range(1, 5)
_NON_FINITE = {"INF": math.inf, "-INF": -math.inf, "NaN": math.nan}
_RECORD_TYPES = {
    0: DType.bool, 1: DType.i16, 2: DType.i32, 3: DType.i64, 4: DType.f16, 5: DType.f32,
    6: DType.f64, 20: DType.u8, 21: DType.i8, 22: DType.bf16, 36: DType.u16, 37: DType.u32,
    38: DType.u64,
}  # fmt: skip


@dataclass
class Node:
    """An op. Values are numbers; the operand 0 is one that is omitted."""

    kind: str
    operands: list[int]
    results: list[int]
    types: list[Any]
    attrs: dict[str, Any]
    regions: list[Body]
    tracked: list[int] = field(default_factory=list)
    """The results whose `stop_gradient` is false."""


@dataclass
class Body:
    args: list[int]
    nodes: list[Node]

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()


def tensor_type(encoded: Any, kind: str = "0.t_dtensor") -> tuple[list[int], DType]:
    """The shape, with -1 for a dynamic size, and the element type."""
    if encoded["#"] != kind:
        raise UnsupportedError(f"expected the type {kind}, found {encoded['#']}")
    element, shape = encoded["D"][:2]
    return shape, DType.of(element["#"].removeprefix("0.t_").replace("ui", "u"))


def _attribute(encoded: Any) -> Any:
    if "VD" in encoded:
        return _NON_FINITE[encoded["VD"]]
    kind, value = encoded["#"], encoded.get("D")
    if kind == "0.a_array":
        return tuple(map(_attribute, value))
    if kind == "1.a_dtype":
        return None if value.startswith("Undefined") else value
    if kind == "1.a_scalar":
        return value[1]
    return tuple(value) if isinstance(value, list) else value


def _node(op: Any, depth: int) -> Node:
    if op["#"] == "p":
        attrs = {"name": str(op["A"][3]), "stored": bool(op["OA"][0])}
        attrs["shape"], attrs["dtype"] = tensor_type(op["O"]["TT"])
        results = [op["O"]["%"]]
        return Node(
            "parameter", [], results, [op["O"]["TT"]], attrs, [], results * (not op["OA"][1])
        )
    results = [x["%"] for x in op.get("O", ())]
    flags = {x["N"]: _attribute(x["AT"]) for x in op.get("OA", ())}
    stopped = [n for n, stops in zip(results, flags.get("stop_gradient", ())) if stops]
    dialect, _, name = op["#"].partition(".")
    return Node(
        name if dialect == "1" else f"{ {'0': 'builtin', '2': 'cf'}.get(dialect, dialect) }.{name}",
        [x["%"] for x in op.get("I", ())],
        results,
        [x["TT"] for x in op.get("O", ())],
        {x["N"]: _attribute(x["AT"]) for x in op.get("A", ())},
        [_body(region, depth + 1) for region in op.get("regions", ())],
        [n for n in results if n not in stopped],
    )


def _body(region: Any, depth: int = 0) -> Body:
    (block,) = region["blocks"]
    check_depth(depth)
    check_op_count(len(block["ops"]))
    return Body([x["#"] for x in block.get("args", ())], [_node(x, depth) for x in block["ops"]])


def _check_format(path: Path) -> None:
    """Whatever its name, a program starts as a JSON object does."""
    with path.open("rb") as file:
        start = file.read(4096).lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n")
    if not start.startswith(b"{") and path.suffix.lower() != ".json":
        raise OtherFormat(f"{path}: this format is not supported")


def read_program(source: Path, shown_as: Path | None = None) -> Body:
    _check_format(source)
    path = shown_as or source
    try:
        document = json.loads(source.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path}: not a Paddle export, as it is not JSON: {error}") from None
    if not isinstance(document, dict) or "base_code" not in document:
        raise OtherFormat(f"{path}: JSON, but not a Paddle export")
    try:
        if (header := document["base_code"])["magic"] != "pir":
            raise ValueError(f"the magic word is {header['magic']!r}")
        if header["version"] not in VERSIONS:
            raise UnsupportedError(f"{path}: format version {header['version']} is not supported")
        with blaming(str(path)):
            body = _body(document["program"]["regions"][0])
            check_op_count(sum(1 for _ in body.walk()))
            return body
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ModelError(f"{path}: not a Paddle export, or a damaged one: {error!r}") from None


def _varints(data: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            yield value
            value = shift = 0


def _read_records(path: Path, nodes: Mapping[str, Node | None]) -> Iterator[Array | FileArray]:
    """Those of a large file stay in it until they are needed. One that no op reads has no node."""
    size = (source := DataFile(path)).size
    with path.open("rb") as file:
        for name, node in nodes.items():
            try:
                for _ in range(struct.unpack("<4xQ", file.read(12))[0]):
                    file.seek(min(struct.unpack("<Q", file.read(8))[0], size), 1)
                (length,) = struct.unpack("<4xI", file.read(8))
                code, *dims = list(_varints(file.read(min(length, 1024))))[1::2]
            except (struct.error, ValueError):
                raise ModelError(f'{path}: cut short or damaged at the weight "{name}"') from None
            declared = (
                node.attrs if node else {"shape": dims, "dtype": _RECORD_TYPES.get(code, DType.u8)}
            )
            shape, dtype = declared["shape"], declared["dtype"]
            if _RECORD_TYPES.get(code) is not dtype or dims != shape:
                raise ModelError(
                    f'{path}: the weight "{name}" should be {dtype}{shape}, but its record is '
                    f"{_RECORD_TYPES.get(code, 'unknown')}{dims[:8]}"
                )
            if file.tell() + math.prod(dims) * dtype.size > size:
                raise ModelError(f'{path}: cut short at the weight "{name}"')
            array = FileArray(source, file.tell(), tuple(dims), dtype.numpy)
            file.seek(array.nbytes, 1)
            yield array if size >= MIN_DEFERRED else array.read()
        if file.tell() != size:
            raise ModelError(f"{path}: has more weights than the program uses")


def read_weights(program: Path, body: Body, listed: list[str] | None = None) -> dict[str, Any]:
    """The records lie in the order of their names, in one file or in one each.

    By default they are those that `body` reads, and else the `listed` ones.
    """
    stored = {
        x.attrs["name"]: x for x in body.walk() if x.kind == "parameter" and x.attrs["stored"]
    }
    names, joint = listed or sorted(stored), joint_parameters(program)
    if joint is None:
        files = [
            _read_records(program.parent / Path(name).name, {name: stored[name]}) for name in names
        ]
        return dict(zip(names, [array for file in files for array in file]))
    return dict(
        zip(names, list(_read_records(joint, {n: stored.get(n) for n in names})) if names else ())
    )
