"""`to_static`: traces a layer or function once, and runs compiled code in its place."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from ... import api
from ...driver import compiler
from ...driver.input_shapes import with_shapes
from ...errors import Error, InputError
from ...frontend.paddle import internals, live
from ...frontend.paddle.live import InputSpec, map_leaves, paddle
from .compiled import CompiledTrace
from .guards import Guards, Identity

Axis = tuple[int, int]
"""The position of a tensor among a call's, and one of its axes."""

MAX_VARIANTS = 32
"""How many compiled forms of a function are kept for one layer."""
_PADDLE_OPTIONS = ("build_strategy", "backend", "full_graph")
"""They choose among Paddle's own compilers."""
_FIXED_OPTIONS = ("program", "entry", "state", "tune", "weights")
_CACHE = "_anyshape_variants"


class _Arguments:
    """The tensors of a call, and a key for all else that a trace depends on."""

    def __init__(self, bound: inspect.BoundArguments) -> None:
        self.bound = bound
        self.tensors: list[Any] = []
        self.names: list[str] = []
        self.records_gradients = paddle.is_grad_enabled()
        self.key: list[Any] = [self.records_gradients]
        for name, value in bound.arguments.items():
            self.key += name, repr(map_leaves(functools.partial(self._add, name), value))

    def _add(self, name: str, x: Any) -> None:
        x = paddle.to_tensor(x) if isinstance(x, np.ndarray) else x
        if isinstance(x, paddle.Tensor):
            self.tensors.append(x)
            self.names.append(f"{name}.{len(self.names)}" if name in self.names else name)
            self.key.append((x.ndim, x.dtype, x.stop_gradient))
        elif isinstance(x, int | float | str | np.generic | None):
            self.key.append(repr(x))
        else:
            self.key.append(Identity(x))

    def with_specs(self, fixed: Mapping[Axis, int]) -> tuple[Any, Any]:
        """The positional and the named arguments, with an `InputSpec` for each tensor."""
        positions = iter(range(len(self.tensors)))

        def spec(x: Any) -> Any:
            if not isinstance(x, paddle.Tensor | np.ndarray):
                return x
            tensor = self.tensors[n := next(positions)]
            shape = [fixed.get((n, axis), -1) for axis in range(tensor.ndim)]
            return InputSpec(shape, tensor.dtype, self.names[n], tensor.stop_gradient)

        return map_leaves(spec, (self.bound.args, self.bound.kwargs))

    def sizes(self) -> dict[Axis, int]:
        return {(n, axis): x for n, t in enumerate(self.tensors) for axis, x in enumerate(t.shape)}


class _Attempt(NamedTuple):
    trace: live.Trace
    functional: live.Functional
    guards: Guards
    fixed: dict[Axis, int]


class _Variant(NamedTuple):
    key: list[Any]
    fixed: dict[Axis, int]
    """The sizes that the function could not be traced without."""
    guards: Guards
    run: CompiledTrace


class _Variants(dict[Any, list[_Variant]]):
    """A layer holds its own, so they die with it. A copy of the layer starts with none."""

    def __reduce__(self) -> Any:
        return dict, ()


@dataclass(eq=False)
class _Dispatcher:
    function: Callable[..., Any]
    specs: list[Any] | None
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        self.name = getattr(self.function, "__qualname__", type(self.function).__name__)
        self.signature = inspect.signature(self.function)
        self.own: list[_Variant] = []

    def _variants(self, args: Sequence[Any]) -> list[_Variant]:
        if not args or not isinstance(args[0], paddle.nn.Layer):
            return self.own
        if not isinstance(vars(args[0]).get(_CACHE), _Variants):
            vars(args[0])[_CACHE] = _Variants()
        return vars(args[0])[_CACHE].setdefault(self, [])

    def __call__(self, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        call, variants = _Arguments(self.signature.bind(*args, **named)), self._variants(args)
        for key, fixed, guards, run in variants:
            fits = key == call.key and all(
                call.tensors[n].shape[axis] == size for (n, axis), size in fixed.items()
            )
            if fits and (weights := guards.current_weights()) is not None:
                return run([*call.tensors, *weights])
        with compiler.compiling():
            found = self._most_general(call) if self.specs is None else self._declared(call)
        weights = list(found.functional.weights.values())
        found.guards.watch(weights, [self.function, args, named])
        tensors = [*call.tensors, *weights]
        wanted = [n for n, x in enumerate(tensors) if not x.stop_gradient and x.is_floating_point()]
        variables = wanted if call.records_gradients else []
        run = CompiledTrace(found.trace, found.functional, variables, self.options)
        variant = _Variant(call.key, found.fixed if self.specs is None else {}, found.guards, run)
        variants[:] = [variant, *variants[: MAX_VARIANTS - 1]]
        found.guards.commit()
        return run(tensors)

    def _attempt(self, call: _Arguments, fixed: dict[Axis, int]) -> _Attempt:
        with (guards := Guards()).recording():
            trace = live.trace(self.function, *call.with_specs(fixed), self.name)
        return _Attempt(trace, live.import_functional(trace), guards, fixed)

    def _declared(self, call: _Arguments) -> _Attempt:
        """The specs describe the first tensors. Any others have dynamic sizes."""
        fixed: dict[Axis, int] = {}
        for n, (spec, x) in enumerate(zip(self.specs or (), call.tensors)):
            if len(spec.shape) != x.ndim:
                raise InputError(
                    f'{self.name}: "{call.names[n]}" has the shape {list(x.shape)}, '
                    f"but its input_spec says {list(spec.shape)}"
                )
            fixed |= {(n, axis): size for axis, size in enumerate(spec.shape) if size >= 0}
        return self._attempt(call, fixed)

    def _fitting(self, call: _Arguments, fixed: dict[Axis, int]) -> _Attempt | None:
        """A trace with these sizes fixed, if there is one that holds at the sizes of `call`."""
        with suppress(Error):
            found = self._attempt(call, fixed)
            shapes = {name: list(x.shape) for name, x in zip(call.names, call.tensors)}
            with_shapes(found.functional.program, shapes)
            return found
        return None

    def _most_general(self, call: _Arguments) -> _Attempt:
        """Leaves each size dynamic that can be. Paddle's convolutions need their channels."""
        sizes = call.sizes()
        channels = {k: x for k, x in sizes.items() if k[1] == 1 and call.tensors[k[0]].ndim > 2}
        if found := self._fitting(call, {}):
            return found
        found = (self._fitting(call, channels) if channels else None) or self._attempt(call, sizes)
        for axis in list(found.fixed):
            if fewer := {k: x for k, x in found.fixed.items() if k != axis}:
                found = self._fitting(call, fewer) or found
        return found


def _flat_specs(input_spec: Any) -> list[Any] | None:
    if input_spec is None:
        return None
    if not isinstance(input_spec, list | tuple):
        raise InputError(f"input_spec must be a list of InputSpecs, not {input_spec!r}")
    leaves: list[Any] = []
    map_leaves(leaves.append, input_spec)
    return [x for x in leaves if isinstance(x, InputSpec | paddle.Tensor)]


def to_static(function: Any = None, input_spec: Any = None, **options: Any) -> Any:
    """Like `paddle.jit.to_static`: compiles a layer, a function or a method, also as a decorator.

    A layer is changed in place and returned. `options` are those of `anyshape.compile`.
    """
    if function is None:
        return functools.partial(to_static, input_spec=input_spec, **options)
    if not callable(function):
        raise InputError(f"expected a Paddle layer or a function, not {type(function).__name__}")
    options = {name: x for name, x in options.items() if name not in _PADDLE_OPTIONS}
    allowed = [x for x in inspect.signature(api.compile).parameters if x not in _FIXED_OPTIONS]
    if unknown := sorted(options.keys() - set(allowed)):
        raise InputError(f"there is no option {unknown[0]!r}; there are {', '.join(allowed)}")
    plain, owner, declared = live.unwrapped(function)
    input_spec = declared if input_spec is None else input_spec
    dispatcher = _Dispatcher(plain, _flat_specs(input_spec), options)

    @functools.wraps(plain)
    def compiled(*args: Any, **named: Any) -> Any:
        if not paddle.in_dynamic_mode():  # It is part of a larger trace.
            return internals.converted(plain)(*args, **named)
        return dispatcher(args, named)

    vars(compiled).update({"dygraph_function": plain, live.DECLARED_SPEC: input_spec})
    vars(compiled)["__signature__"] = dispatcher.signature  # `paddle.jit.save` reads it.
    wrapped = MethodType(compiled, *owner) if owner else compiled
    if not isinstance(function, paddle.nn.Layer):
        return wrapped
    vars(function)["forward"] = wrapped
    return function
