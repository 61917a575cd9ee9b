"""Leaves the weights of a large `.pt2` file where they lie.

PyTorch reads every weight as it loads a program. So it is given a copy of the archive in which each
large weight is one element that repeats, and the real elements are read when they are packed.
"""

import io
import json
import math
import zipfile
from typing import Any, BinaryIO, NamedTuple

import torch

from ...errors import ModelError
from ..weights import DataFile, FileArray
from .tensors import dtype_of

MIN_LEFT = 1 << 16
"""PyTorch reads a weight of fewer bytes."""
_CONFIG = "data/weights/model_weights_config.json"
_ONE_ELEMENT = bytes(16)


class Hollow(NamedTuple):
    archive: BinaryIO
    records: dict[str, tuple[int, int]]
    """For each weight that was left out: the start and the size of its record in the real file."""

    def weight(self, file: DataFile, name: str, stand_in: torch.Tensor) -> FileArray:
        start, size = self.records[name]
        found = FileArray(file, start, tuple(stand_in.shape), dtype_of(stand_in.dtype).numpy)
        if found.nbytes > size:
            raise ModelError(f'the weight "{name}" is cut short')
        return found


def _is_whole_record(weight: dict[str, Any]) -> bool:
    """Whether its elements are in C order, from the start of their record."""
    if weight["use_pickle"] or not (meta := weight["tensor_meta"]):
        return False
    sizes, strides = ([x["as_int"] for x in meta[key]] for key in ("sizes", "strides"))
    is_dense = all(n == 1 or strides[a] == math.prod(sizes[a + 1 :]) for a, n in enumerate(sizes))
    return is_dense and meta["storage_offset"]["as_int"] == 0


def hollowed(file: BinaryIO) -> Hollow | None:
    """None if the archive has another layout, or the program depends on its weights' strides."""
    with zipfile.ZipFile(file) as source:
        root = source.namelist()[0].partition("/")[0]
        if (config_name := f"{root}/{_CONFIG}") not in source.namelist():
            return None
        if b"as_strided" in source.read(f"{root}/models/model.json"):
            return None
        config, users, records = json.loads(source.read(config_name)), {}, {}
        for name, weight in config["config"].items():
            users.setdefault(f"{root}/data/weights/{weight['path_name']}", {})[name] = weight
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as target:
            for member in (x for x in source.infolist() if x.filename != config_name):
                weights = users.get(member.filename, {})
                is_large = (
                    member.file_size >= MIN_LEFT and member.compress_type == zipfile.ZIP_STORED
                )
                if not (weights and is_large and all(map(_is_whole_record, weights.values()))):
                    target.writestr(member.filename, source.read(member))
                    continue
                with source.open(member):  # It reads the member's header, and no further.
                    records |= dict.fromkeys(weights, (file.tell(), member.file_size))
                for meta in (x["tensor_meta"] for x in weights.values()):
                    meta["strides"] = [{"as_int": 0}] * len(meta["strides"])
                target.writestr(member.filename, _ONE_ELEMENT)
            target.writestr(config_name, json.dumps(config))
    copy.seek(0)
    return Hollow(copy, records)
