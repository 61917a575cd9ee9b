"""Describes a compiled program in the records that `abi/` reads."""

from __future__ import annotations

import itertools
import json
import string
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from . import state as states
from .abi import records
from .abi.language import NULL
from .abi.records import Axis, Interface, Message, Piece, Spec, State, Version
from .dtypes import DType
from .image import Image
from .keys import KEY, without_key
from .signature import TensorSpec


def dlpack_type(dtype: DType) -> int:
    """The code, the bits and one lane."""
    codes = {"bool": records.BOOL, "i": records.INT, "u": records.UINT}
    codes |= {"f": records.FLOAT, "bf": records.BFLOAT}
    return codes[dtype.name.rstrip(string.digits)] | dtype.bits << 8 | 1 << 16


def model_signature(image: Image) -> tuple[Sequence[TensorSpec], Sequence[TensorSpec]]:
    """What a plain call takes and gives."""
    if image.state:
        return image.state.inputs, image.state.outputs
    return without_key(image.inputs), image.outputs


class Tables:
    """The records for `image`, which also serve its code for other CPUs."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self._symbols: dict[str, int] = {}
        self.arguments = self._specs(image.inputs, 0)
        self.argument_words = sum(len(x.shape) + 1 for x in image.inputs)
        self.results = self._specs(image.outputs, self.argument_words)
        self.layout = image.state.states if image.state else ()
        sides = model_signature(image) if self.layout else ((), ())
        self.own_inputs, self.own_outputs = (self._specs(x, 0) for x in sides)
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
        if not self.layout:
            return [x for x in self.arguments if x.name != KEY.name], self.results
        taken, given = {x.input for x in self.layout}, {x.output for x in self.layout}
        inputs = [
            replace(self.argument(x.name), number=x.number)
            for x in self.own_inputs
            if x.name not in taken
        ]
        outputs = [x for x in self.own_outputs if x.name not in given]
        return inputs, [replace(_named(self.results, x.name), number=x.number) for x in outputs]

    def message(self, kind: str, template: str) -> Message:
        pieces = [
            Piece(text, records.NO_FIELD if field is None else int(field))
            for text, field, _, _ in string.Formatter().parse(template)
        ]
        found = Message(records.SHAPE_ERROR if kind == "shape" else records.EXECUTION_ERROR, pieces)
        text = template.format(0, 0, "")
        is_about_room = text.startswith(states.CAPACITY_MESSAGE.partition("{")[0])
        for x, state in zip(self.layout, self.states) if is_about_room else ():
            if x.rewrites and text.startswith(states.CAPACITY_MESSAGE.format(x.backup)):
                return replace(found, cramped=state, is_about_backup=True)
            if text.startswith(states.CAPACITY_MESSAGE.format(x.group or x.journal[0])):
                return replace(found, cramped=state)
        return found

    def spare_names(self, count: int) -> list[str]:
        taken = {str(dim) for x in self.image.inputs for dim in x.shape}
        unused = (f'"n{n}"' for n in itertools.count() if f"n{n}" not in taken)
        return list(itertools.islice(unused, count))

    def version(self, image: Image, main: Any, ragged: Any) -> Version:
        numbers = {x.name: n for n, x in enumerate(image.weights)}
        initial = [numbers.get(x.initial, -1) for x in self.layout]
        return Version(main, ragged, [self.message(*x) for x in image.messages], initial)

    def interface(self) -> Interface:
        axes = [axis for x in self.arguments for axis in x.axes]
        (inputs, outputs), (factor, row_axes) = self.step_signature(), self.image.ragged or (0, ())
        return Interface(
            key=self.argument(KEY.name),
            arguments=self.arguments,
            axes=axes,
            spare_names=self.spare_names(len(axes)),
            argument_words=self.argument_words,
            io_words=self.argument_words + sum(len(x.axes) + 1 for x in self.results),
            inputs=inputs,
            outputs=outputs,
            states=self.states,
            counts=self.argument(states.JOURNAL_COUNTS),
            row_factor=factor,
            row_axes=[self.arguments[n].axes[axis] for n, axis in row_axes],
        )


def _named(specs: Sequence[Spec], name: str | None) -> Spec:
    return next((x for x in specs if x.name == name), NULL)
