"""The file of a saved executable: a ZIP archive, whose members docs/deploying.md describes."""

from __future__ import annotations

import dataclasses
import errno
import io
import json
import math
import mmap
import operator
import struct
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..errors import ExecutionError, ModelError, UnsupportedError
from . import linking
from .dtypes import DType
from .image import Image
from .signature import TensorSpec
from .state import StateLayout
from .weights import ALIGNMENT, bytes_of, checksum, lay_out

Array = np.ndarray[Any, Any]

FORMAT, VERSION = "anyshape", 2

_MANIFEST, _PROGRAM = "anyshape.json", "program.mlir"
_SPECS = ("inputs", "outputs", "weights")
_CHUNK = 1 << 18
"""Small enough that a chunk is still in the CPU's cache when it is checksummed and copied."""
_LOCAL_HEADER = struct.Struct("<26xHH")
"""What precedes a member's name and extra fields. It ends with their lengths."""
_PADDING, _PADDING_ID = struct.Struct("<HHH"), 0xD935
"""The extra field that aligns a member: its ID, its length and the alignment, and then zeros."""
_ZIP64_FIELD_BYTES = 20
_DAMAGE = (
    zipfile.BadZipFile, EOFError, OSError, RuntimeError, ValueError, LookupError, TypeError,
    AttributeError, OverflowError, struct.error,
)  # fmt: skip


class Artifact(NamedTuple):
    image: Image
    weights: Sequence[Array]
    threads: int | None = None
    seed: int | None = None


def is_artifact(path: Path) -> bool:
    """By its name, or else by the name of its first member."""
    if (named := path.suffix.lower() == f".{FORMAT}") or not path.is_file():
        return named
    with path.open("rb") as file:
        return file.read(64)[30:].startswith(_MANIFEST.encode())


def members_of(image: Image, **more: Any) -> dict[str, bytes]:
    """The members that describe `image`, the manifest first."""
    manifest = {"format": FORMAT, "version": VERSION, **more, **vars(image)}
    manifest["code"] = names = [f"code/{n}.o" for n in range(len(image.code))]
    for side in _SPECS:
        manifest[side] = [
            {"name": x.name, "dtype": DType.of(x.dtype).value, "shape": x.shape}
            for x in manifest[side]
        ]
    manifest["state"] = image.state and image.state.listed()
    program = manifest.pop("program").encode(errors="surrogatepass")
    return {_MANIFEST: json.dumps(manifest).encode(), _PROGRAM: program} | dict(
        zip(names, image.code)
    )


def _spec(name: Any, dtype: Any, shape: Any) -> TensorSpec:
    if not all(type(dim) is str or (type(dim) is int and dim >= 0) for dim in shape):
        raise ValueError(f"{name} has a malformed shape")
    return TensorSpec(str(name), DType(dtype).numpy, tuple(shape))


def image_from(read: Any) -> tuple[Image, dict[str, Any]]:
    """The image whose members `read` gives by name, and its manifest."""
    manifest = json.loads(read(_MANIFEST))
    if manifest["format"] != FORMAT:
        raise ValueError(f"its format is {manifest['format']!r}")
    if manifest["version"] not in range(1, VERSION + 1):
        raise UnsupportedError(
            f"format version {manifest['version']} needs a later anyshape; this one reads {VERSION}"
        )
    fields = {x.name: manifest[x.name] for x in dataclasses.fields(Image) if x.name in manifest}
    fields |= {side: tuple(_spec(**x) for x in manifest[side]) for side in _SPECS}
    fields |= {
        "code": tuple(map(read, dict.fromkeys(manifest["code"]))),
        "messages": tuple((kind, text) for kind, text in manifest["messages"]),
        "state": StateLayout.of(manifest["state"]) if manifest.get("state") else None,
        "program": read(_PROGRAM).decode(errors="surrogatepass"),
        **{name: str(manifest[name]) for name in ("target", "triple", "features", "runtime")},
    }
    return Image(**fields), manifest


def _write_aligned(archive: zipfile.ZipFile, name: str, data: memoryview) -> None:
    assert archive.fp is not None
    header = _LOCAL_HEADER.size + len(name) + _PADDING.size + _ZIP64_FIELD_BYTES
    zeros = bytes(-(archive.fp.tell() + header) % ALIGNMENT)
    member = zipfile.ZipInfo(name)
    member.extra = _PADDING.pack(_PADDING_ID, 2 + len(zeros), ALIGNMENT) + zeros
    with archive.open(member, "w", force_zip64=True) as target:
        for start in range(0, len(data), _CHUNK):
            target.write(data[start : start + _CHUNK])


def write(file: BinaryIO, artifact: Artifact) -> None:
    """Members carry no date, so equal executables give equal files."""
    members = members_of(
        artifact.image,
        threads=artifact.threads,
        seed=artifact.seed,
        checksums=list(map(checksum, artifact.weights)),
    )
    members[f"runtime/{linking.library_key()}.o"] = linking.library_code()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)
        for n, array in enumerate(artifact.weights):
            _write_aligned(archive, f"weights/{n}", bytes_of(array).data)


def _weight_members(archive: zipfile.ZipFile, specs: Sequence[TensorSpec]) -> list[zipfile.ZipInfo]:
    members = [archive.getinfo(f"weights/{n}") for n in range(len(specs))]
    for spec, member in zip(specs, members):
        if math.prod(map(operator.index, spec.shape)) * spec.dtype.itemsize != member.file_size:
            raise ValueError(f"the weight {spec} has {member.file_size} bytes")
    return members


def _copy_weights(archive: zipfile.ZipFile, specs: Sequence[TensorSpec]) -> list[Array]:
    members = _weight_members(archive, specs)
    with lay_out(specs, hurry=True) as arrays:
        for array, member in zip(arrays, members):
            with archive.open(member) as source:
                memory = bytes_of(array).data
                for start in range(0, len(memory), _CHUNK):
                    memory[start : start + _CHUNK] = source.read(_CHUNK)
    return arrays


def _map_weights(
    file: BinaryIO, archive: zipfile.ZipFile, specs: Sequence[TensorSpec], checksums: Sequence[int]
) -> list[Array]:
    """Views of the file. They are copies if a ZIP tool has moved them off their alignment."""
    whole = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    arrays = []
    for spec, member, expected in zip(
        specs, _weight_members(archive, specs), checksums, strict=True
    ):
        lengths = _LOCAL_HEADER.unpack_from(whole.data, member.header_offset)
        if (start := member.header_offset + _LOCAL_HEADER.size + sum(lengths)) % ALIGNMENT:
            return _copy_weights(archive, specs)
        arrays.append(whole[start : start + member.file_size].view(spec.dtype).reshape(spec.shape))
        if checksum(arrays[-1]) != expected:
            raise ValueError(f"bad checksum for the weight {spec}")
    return arrays


def read(file: BinaryIO, name: str, mapped: bool = False) -> Artifact:
    """Every member is checked for damage, and no size is believed that the file lacks.

    `mapped` weights are read-only views of the file. Those of version 1 are always copied.
    """
    size = file.seek(0, io.SEEK_END)
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if any(x.compress_type != zipfile.ZIP_STORED for x in members):
                raise ValueError("its members must be stored without compression")
            if sum(max(x.file_size, x.compress_size) for x in members) > size:
                raise ValueError("its members are larger than the file")
            image, manifest = image_from(archive.read)
            if (library := f"runtime/{linking.library_key()}.o") in archive.namelist():
                linking.library_code(archive.read(library))
            if mapped and manifest["version"] > 1:
                weights = _map_weights(file, archive, image.weights, manifest["checksums"])
            else:
                weights = _copy_weights(archive, image.weights)
            return Artifact(image, weights, manifest["threads"], manifest.get("seed"))
    except UnsupportedError as error:
        raise UnsupportedError(f"{name}: {error}") from None
    except MemoryError:
        raise ExecutionError(f"{name}: out of memory for the weights") from None
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno == errno.ENOMEM:
            raise ExecutionError(f"{name}: out of memory for the weights") from None
        raise ModelError(f"{name}: not a saved executable, or a damaged one: {error}") from None
