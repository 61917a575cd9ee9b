"""What a trace has read from Python, so that a change to any of that is noticed."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...frontend.paddle.internals import SETTLED_BY_A_CALL, layer_tables
from ...frontend.paddle.live import TRACING, map_leaves, paddle
from .reachable import Reader, readers_from

Slot = tuple[dict[str, Any], str]
_PLAIN = bool | int | float | str | None


class Identity:
    """Compares a value by identity, and keeps it alive so that no other gets its address."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def describe(tensor: Any) -> Any:
    """All that a trace takes from a weight."""
    if not isinstance(tensor, paddle.Tensor):
        return None
    return tensor.shape, tensor.dtype, tensor.stop_gradient


def _snapshot(value: Any) -> Any:
    """Numbers, text, sets and arrays by value, anything else by identity."""

    def leaf(x: Any) -> Any:
        if isinstance(x, np.ndarray | np.generic):
            return x.dtype, x.shape, x.tobytes()
        if isinstance(x, set):
            return frozenset(x)
        return (type(x), x) if isinstance(x, _PLAIN) else Identity(x)

    return map_leaves(leaf, value)


def _is_setting(name: str, value: Any) -> bool:
    """Paddle keeps its own tables in private dicts, and replaces `forward` while it traces."""
    is_users = not name.startswith("_") and name != "forward"
    return is_users or type(value) in (list, tuple) or isinstance(value, _PLAIN)


class Guards:
    """Layers' attributes (`training` is one), sublayers and hooks, and where their weights are.

    Also the globals, closed-over variables and fields of other objects that the code can read.
    """

    def __init__(self) -> None:
        self._layers: dict[int, Any] = {}
        self._attributes: dict[tuple[int, str], tuple[dict[str, Any], Any, Any]] = {}
        self._parts: list[tuple[dict[Any, Any], list[Any]]] = []
        self._slots: list[tuple[Slot, Any]] = []
        self._weights: list[list[Slot]] = []
        self._assigned: list[tuple[Slot, Any]] = []
        self._values: list[tuple[Reader, Any]] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        def read(layer: Any, name: str) -> Any:
            self._layers[id(layer)] = layer
            table = object.__getattribute__(layer, "__dict__")
            is_new = name in table and (id(layer), name) not in self._attributes
            if is_new and _is_setting(name, value := table[name]):
                self._attributes[id(layer), name] = table, _snapshot(value), value
            return object.__getattribute__(layer, name)

        with TRACING:
            paddle.nn.Layer.__getattribute__ = read
            try:
                yield
            finally:
                del paddle.nn.Layer.__getattribute__
                self._undo_assignments()

    def _undo_assignments(self) -> None:
        for (layer, name), (table, _, old) in self._attributes.items():
            if (new := table.get(name, old)) is old:
                continue
            if name in SETTLED_BY_A_CALL:
                self._attributes[layer, name] = table, _snapshot(new), new
            else:
                self._assigned.append(((table, name), new))
                table[name] = old

    def commit(self) -> None:
        """Makes the assignments of the traced code, which `recording` undid for another try."""
        for (table, name), value in self._assigned:
            table[name] = value

    def watch(self, weights: list[Any], call: list[Any]) -> None:
        """A layer's weight is looked up in each call, since the layer may get another tensor.

        `call` has the function and its arguments.
        """
        homes: dict[int, list[Slot]] = {}
        held = [value for _, _, value in self._attributes.values()]
        roots = [*call, *held, *self._layers.values()]
        for layer in self._layers.values():
            tensors, parts = layer_tables(layer)
            self._parts += [(table, list(table.values())) for table in parts]
            roots += parts
            for table in tensors:
                self._slots += [((table, name), None) for name, x in table.items() if x is None]
                for name, x in table.items():
                    homes.setdefault(id(x), []).append((table, name))
        self._values = [(read, _snapshot(read())) for read in readers_from(roots)]
        for x in weights:
            self._weights.append(slots := homes.get(id(x), [({"": x}, "")]))
            self._slots.append((slots[0], describe(x)))

    def current_weights(self) -> list[Any] | None:
        """The weights as they are now, or `None` if the trace no longer holds."""
        for (_, name), (table, snapshot, old) in self._attributes.items():
            now = table.get(name)
            if not (now is old and isinstance(old, _PLAIN)) and _snapshot(now) != snapshot:
                return None
        if any(_snapshot(read()) != old for read, old in self._values):
            return None
        for table, old in self._parts:
            if len(table) != len(old) or not all(map(operator.is_, table.values(), old)):
                return None
        if any(describe(table.get(name)) != old for (table, name), old in self._slots):
            return None
        found = [[table.get(name) for table, name in slots] for slots in self._weights]
        is_still_tied = all(x is tied[0] for tied in found for x in tied[1:])
        return [tied[0] for tied in found] if is_still_tied else None
