"""Describes a compiled program in the records that `abi/` reads."""

from __future__ import annotations

import itertools
import json
import string
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from ..errors import UnsupportedError
from ..runtime import state as states
from ..runtime.dtypes import DType
from ..runtime.image import Image
from ..runtime.keys import KEY, without_key
from ..runtime.signature import TensorSpec
from .abi import records, tensors
from .abi.language import NULL, Symbol
from .abi.records import Axis, Interface, Message, Piece, Spec, State, Version
from .machines import Machine
from .targets import Code
from .weights import WeightsFile


def entry_name(cpu_name: str) -> str:
    return f"main.{cpu_name}"


def dlpack_type(dtype: DType) -> int:
    """The code, the bits and one lane."""
    codes = {"bool": tensors.BOOL, "i": tensors.INT, "u": tensors.UINT}
    codes |= {"f": tensors.FLOAT, "bf": tensors.BFLOAT}
    return codes[dtype.name.rstrip(string.digits)] | dtype.bits << 8 | 1 << 16


def model_signature(image: Image) -> tuple[Sequence[TensorSpec], Sequence[TensorSpec]]:
    """What a plain call takes and gives."""
    if image.state:
        return image.state.inputs, image.state.outputs
    return without_key(image.inputs), image.outputs


class _Tables:
    def __init__(self, image: Image) -> None:
        self.image = image
        self._symbols: dict[str, int] = {}
        self.arguments = self._specs(image.inputs, 0)
        self.argument_words = sum(len(x.shape) + 1 for x in image.inputs)
        self.results = self._specs(image.outputs, self.argument_words)
        self.own_inputs, self.own_outputs = (self._specs(x, 0) for x in model_signature(image))
        self.layout = image.state.states if image.state else ()
        self.states = list(map(self._state, self.layout))

    def _axis(self, dim: int | str, place: int) -> Axis:
        symbol = self._symbols.setdefault(str(dim), len(self._symbols))
        size = dim if isinstance(dim, int) else -1
        return Axis(json.dumps(dim, ensure_ascii=False), symbol, size, place)

    def _specs(self, listed: Sequence[TensorSpec], place: int) -> list[Spec]:
        found = []
        for number, x in enumerate(listed):
            dtype = DType.of(x.dtype)
            spec = Spec(
                name=x.name,
                json_name=json.dumps(x.name, ensure_ascii=False),
                text=str(x),
                dtype_name=dtype.value,
                dtype=dlpack_type(dtype),
                itemsize=dtype.size,
                axes=[self._axis(dim, n) for n, dim in enumerate(x.shape, place + 1)],
                place=place,
                number=number,
            )
            found.append(spec)
            place += len(x.shape) + 1
        return found

    def argument(self, name: str | None) -> Spec:
        return _named(self.arguments, name)

    def _first_shape(self, state: states.State, spec: Spec) -> Any:
        for weight in self.image.weights:
            if weight.name == state.initial:
                return tuple(weight.shape)
        sizes = [max(x.size, 0) if n == state.axis else x.size for n, x in enumerate(spec.axes)]
        return NULL if -1 in sizes else tuple(sizes)

    def _state(self, x: states.State) -> State:
        own = _named(self.own_inputs, x.input)
        found = State(
            input=own,
            output=_named(self.own_outputs, x.output),
            buffer=self.argument(x.input),
            axis=-1 if x.axis is None else x.axis,
            is_kept=x.is_kept,
            first_shape=self._first_shape(x, own),
        )
        if x.mode == states.Mode.CARRIED:
            found.carried = _named(self.results, x.output)
        if x.group:
            found.length, found.new_length = self.argument(x.group), _named(self.results, x.group)
        if x.slides:
            found.offset, found.new_offset = self.argument(x.offset), _named(self.results, x.offset)
        if x.rewrites:
            found.backup = self.argument(x.backup)
        if x.mode == states.Mode.OVERWRITTEN:
            found.positions, found.values = map(self.argument, x.journal)
            found.journal = [y for y in self.layout if y.mode == x.mode].index(x)
        return found

    def step_signature(self) -> tuple[list[Spec], list[Spec]]:
        """The compiled function's specs of all that is no state, numbered as the model's own."""
        taken, given = {x.input for x in self.layout}, {x.output for x in self.layout}
        inputs = [
            replace(self.argument(x.name), number=x.number)
            for x in self.own_inputs
            if x.name not in taken
        ]
        if not self.layout:
            return inputs, self.results
        outputs = [x for x in self.own_outputs if x.name not in given]
        return inputs, [replace(_named(self.results, x.name), number=x.number) for x in outputs]

    def message(self, kind: str, template: str) -> Message:
        pieces = [
            Piece(text, records.NO_FIELD if field is None else int(field))
            for text, field, _, _ in string.Formatter().parse(template)
        ]
        found = Message(records.SHAPE_ERROR if kind == "shape" else records.EXECUTION_ERROR, pieces)
        text = template.format(0, 0, "")
        for x, state in zip(self.layout, self.states):
            if x.rewrites and text.startswith(states.CAPACITY_MESSAGE.format(x.backup)):
                return replace(found, cramped=state, is_about_backup=True)
            if text.startswith(states.CAPACITY_MESSAGE.format(x.group or x.journal[0])):
                return replace(found, cramped=state)
        return found

    def spare_names(self, count: int) -> list[str]:
        taken = {str(dim) for x in self.image.inputs for dim in x.shape}
        unused = (f'"n{n}"' for n in itertools.count() if f"n{n}" not in taken)
        return list(itertools.islice(unused, count))


def _named(specs: Sequence[Spec], name: str | None) -> Spec:
    return next((x for x in specs if x.name == name), NULL)


def interface_of(
    versions: Sequence[Code],
    machine: Machine,
    file: WeightsFile,
    threads: int | None,
    seed: int | None,
) -> Interface:
    if len(seed_text := "" if seed is None else str(seed)) > records.MAX_SEED_DIGITS:
        raise UnsupportedError(f"an exported seed has {records.MAX_SEED_DIGITS} digits at most")
    tables = _Tables(versions[0].image)

    def version(code: Code, weights: list[records.Weight]) -> Version:
        numbers = {x.name: n for n, x in enumerate(code.image.weights)}
        return Version(
            main=cast(int, Symbol(entry_name(code.cpu.name))),
            features=machine.features(code.cpu),
            weights=weights,
            messages=[tables.message(*x) for x in code.image.messages],
            initial=[numbers.get(x.initial, -1) for x in tables.layout],
        )

    axes = [axis for x in tables.arguments for axis in x.axes]
    inputs, outputs = tables.step_signature()
    return Interface(
        identity=file.identity,
        file_bytes=file.size,
        versions=list(map(version, versions, file.places)),
        threads=threads or 0,
        seed=seed_text,
        key=tables.argument(KEY.name),
        arguments=tables.arguments,
        axes=axes,
        spare_names=tables.spare_names(len(axes)),
        argument_words=tables.argument_words,
        io_words=tables.argument_words + sum(len(x.axes) + 1 for x in tables.results),
        inputs=inputs,
        outputs=outputs,
        states=tables.states,
        counts=tables.argument(states.JOURNAL_COUNTS),
    )
