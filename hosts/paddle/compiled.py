"""One trace as compiled code, and as one node of Paddle's autograd tape."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ... import api
from ...dialects.function import entry_function
from ...dialects.graph.program import with_module
from ...driver import compiler
from ...errors import ExecutionError, UnsupportedError
from ...frontend.paddle.live import Functional, Output, Trace, map_leaves, paddle
from ...runtime.signature import on_host
from ...transforms.backward_split import Split
from .tensors import Array, adopt, borrow


@dataclass
class _Call:
    """What one forward pass leaves for its backward pass."""

    compiled: "CompiledTrace"
    arrays: dict[str, Array]
    """The inputs and the residuals."""
    results: list[Any]
    versions: dict[str, tuple[Any, int]]


class _Anchor(paddle.autograd.PyLayer):
    """A tensor that depends on all variables, and gives them no gradient.

    When `paddle.grad` asks for some variables alone, a PyLayer must return `None` for each other
    argument, and is not told which. A list counts as asked for if its first tensor is.
    """

    @staticmethod
    def forward(context: Any, *variables: Any) -> Any:
        context.count = len(variables)
        return paddle.empty([])

    @staticmethod
    def backward(context: Any, seed: Any) -> tuple[None, ...]:
        return (None,) * context.count


class _Node(paddle.autograd.PyLayer):
    """Takes an anchor and the variables, and gives the outputs that have gradients."""

    @staticmethod
    def forward(context: Any, call: _Call, variables: list[Any]) -> Any:
        context.call = call
        context.set_materialize_grads(False)
        results, call.results = call.results, []
        return tuple(results)

    @staticmethod
    def backward(context: Any, *seeds: Any) -> Any:
        return ([paddle.zeros([]), *context.call.compiled.backward(context.call, seeds)],)


def _require_unused(call: Callable[[], _Call | None], name: str, seed: Any) -> None:
    """Paddle frees a PyLayer's context in `backward()`, and crashes if another pass reaches it."""
    if call() is None:
        raise UnsupportedError(
            f"{name}: backward() can pass through one call only once, also with retain_graph\n"
            "  help: add the losses up, or use paddle.grad for all but the last"
        )


class CompiledTrace:
    """Call it with the function's tensors and then the weights. `variables` are their positions."""

    def __init__(
        self, trace: Trace, found: Functional, variables: Sequence[int], options: Mapping[str, Any]
    ) -> None:
        self._name, self._result, self._options = trace.name, trace.result, options
        self._program, self._written = found.program, found.written
        self._inputs = [x.name for x in found.program.inputs]
        self._outputs = [x.name for x in found.program.outputs]
        arguments = dict(zip(self._inputs, entry_function(found.program.module).args))
        replaced = {x for x in self._written if not arguments[x].uses}  # As by `weight_norm`.
        self._variables = [x for n in variables if (x := self._inputs[n]) not in replaced]
        if set(self._variables) & set(self._written):
            raise UnsupportedError(
                f"{trace.name}: it writes in place to a tensor that needs a gradient\n"
                "  help: write to a clone() of it"
            )
        tracked = [self._outputs[n] for n in trace.tracked]
        with compiler.compiling():
            function = entry_function(found.program.module.clone())
            self._split = Split(function, self._variables, tracked, self._written)
            self._forward = self._compile(self._split.forward())
        self._results = [x.name for x in self._forward.outputs]
        self._backwards: dict[tuple[str, ...], tuple[Any, list[str], list[str]]] = {}

    def _compile(self, module: Any) -> Any:
        return api.compile(with_module(self._program, module), **self._options)

    def __call__(self, tensors: Sequence[Any]) -> Any:
        given = dict(zip(self._inputs, tensors, strict=True))
        arrays = {name: borrow(x) for name, x in given.items()}
        if self._split.is_random and "seed" not in self._options:  # `paddle.seed` decides.
            self._forward.reseed(int(paddle.randint(0, 2**31 - 1, [])))
        results = dict(zip(self._results, self._forward(*arrays.values())))
        count = len(self._outputs) - len(self._written)
        for name, output in zip(self._written, self._outputs[count:]):
            np.copyto(arrays[name], on_host(results.pop(output)))
        outputs = {name: adopt(results.pop(name)) for name in self._outputs[:count]}
        if names := self._split.differentiable:
            versions = {name: (x, x.inplace_version) for name, x in given.items()}
            call = _Call(self, arrays | results, [outputs[name] for name in names], versions)
            variables = [given[name] for name in self._variables]
            tracked = _Node.apply(call, [_Anchor.apply(*variables), *variables])
            for x in tracked:
                x.register_hook(partial(_require_unused, weakref.ref(call), self._name))
            outputs.update(zip(names, tracked))
        listed = list(outputs.values())
        return map_leaves(
            lambda x: listed[x.position] if isinstance(x, Output) else x, self._result
        )

    def _backward_for(self, seeded: tuple[str, ...]) -> tuple[Any, list[str], list[str]]:
        """An output that the loss does not use gets no seed, as zeros times Inf would be NaN."""
        with compiler.compiling():
            if seeded not in self._backwards:
                module, reached = self._split.backward(seeded)
                executable = self._compile(module)
                self._backwards[seeded] = executable, [x.name for x in executable.inputs], reached
        return self._backwards[seeded]

    def backward(self, call: _Call, seeds: Sequence[Any]) -> tuple[Any, ...]:
        if paddle.is_grad_enabled():
            raise UnsupportedError(
                f"{self._name}: create_graph=True is not supported\n"
                "  help: anyshape.grad gives second derivatives"
            )
        pairs = zip(self._split.differentiable, seeds)
        given = {name: borrow(x) for name, x in pairs if x is not None}
        executable, inputs, reached = self._backward_for(tuple(given))
        for tensor, version in (call.versions[x] for x in inputs if x in call.versions):
            if tensor.inplace_version != version:
                raise ExecutionError(
                    f'{self._name}: the gradient needs "{tensor.name}", which has been changed '
                    "in place since the forward pass"
                )
        arrays = call.arrays | given
        gradients = dict(zip(reached, map(adopt, executable(*(arrays[x] for x in inputs)))))
        return tuple(map(gradients.get, self._variables))
