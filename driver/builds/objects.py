"""The object files of a compile, from the cache where it has them.

A unit of LLVM IR is known by its text. A CPU kernel is also known by its text before it is
scheduled, so one that another program has had is neither scheduled nor lowered.
"""

import itertools
import logging
import marshal
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from ...dialects import kernel
from ...dialects.graph.program import print_module
from ...lowering.cpu import objects
from ...lowering.kernel_pass import KernelPass, through_all
from ...runtime import cache
from ...runtime.llvmlite_internals import take_bytes
from .. import pipeline
from ..targets import CpuTarget, Messages, Target
from .fingerprint import fingerprint
from .workers import in_processes


class _Function(NamedTuple):
    key: str
    symbols: frozenset[str]
    """The global names in its LLVM IR, and so the routines that it calls."""


class Objects:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._code: dict[str, bytes | None] = {}
        """By the key of the unit. It is None until LLVM is done."""
        self._linked: set[str] = set()
        """The names of the kernels and routines that have their unit."""
        self._kernel_keys: dict[str, str] = {}
        """By name, for the kernels that the cache lacks."""
        self._lowered: dict[str, _Function] = {}
        self.messages: Messages = ()

    def _has_independent_kernels(self, module: ModuleOp) -> bool:
        """A kernel's text must decide its code, and that of the routines that it calls."""
        is_own = type(self._target) is CpuTarget and not self._target.strategies
        is_early = not any(
            isinstance(x, FuncOp) or (isinstance(x, kernel.Func) and x.signature().schedule)
            for x in module.ops
        )
        return is_own and is_early

    def _recall_kernels(self, module: ModuleOp) -> None:
        """Takes the kernels whose code is in the cache out of `module`."""
        assert isinstance(self._target, CpuTarget)
        target = self._target
        settings = cache.key_of(target.cpu, target.tuning, target.configs, fingerprint())
        for function in [x for x in module.ops if isinstance(x, kernel.Func)]:
            key = cache.key_of(print_module(function), settings)
            units = marshal.loads(listed) if (listed := cache.get(key)) else {}
            found = {
                unit: cache.get(unit) for name, unit in units.items() if name not in self._linked
            }
            if found and all(found.values()):
                self._code |= found
                self._linked.update(units)
                module.body.block.erase_op(function, safe_erase=False)
            else:
                self._kernel_keys[function.signature().name] = key

    def _key(self, text: str) -> str:
        return cache.key_of(text, self._target.cpu.model, self._target.cpu.flags, fingerprint())

    def _jobs_for(self, texts: Iterable[str]) -> Iterator[Callable[[], Any]]:
        for text in texts:
            if (key := self._key(text)) not in self._code:
                self._code[key] = cache.get(key)
                if self._code[key] is None:
                    yield objects.code_generator(text, self._target.cpu)

    def _rest(self, module: ModuleOp, passes: Sequence[ModulePass]) -> Iterator[str]:
        texts, self.messages = self._target.host_units(pipeline.run_passes(passes, module))
        logging.getLogger("anyshape").debug("generating code")
        yield from texts

    def _new_units(self, kernels: Iterable[dict[str, str]]) -> Iterator[str]:
        for name, text in (x for units in kernels for x in units.items()):
            symbols = frozenset(re.findall(r'@"?([\w.$-]+)', text))
            self._lowered[name] = _Function(self._key(text), symbols)
            if name not in self._linked:
                self._linked.add(name)
                yield text

    @contextmanager
    def jobs(self, module: ModuleOp) -> Iterator[Iterator[Callable[[], Any]]]:
        """Lowers `module`, and gives LLVM's work on each unit as soon as that is ready.

        It may fork on entry, so threads that compile must start after that.
        """
        target, passes = self._target, self._target.lowering()
        target.check_loops(module)
        earlier = list(itertools.takewhile(lambda x: not isinstance(x, KernelPass), passes))
        later = passes[len(earlier) :]
        if not self._has_independent_kernels(pipeline.run_passes(earlier, module)):
            yield self._jobs_for(self._rest(module, later))
            return
        if cache.limit():
            self._recall_kernels(module)
        kernels = [x for x in module.ops if isinstance(x, kernel.Func)]
        per_kernel = [x for x in later if isinstance(x, KernelPass)]
        names = {x.props.name for x in kernels}
        for function in kernels:
            function.detach()

        def units(number: int) -> dict[str, str]:
            functions = ModuleOp(through_all(per_kernel, kernels[number], names))
            symbols = [x.sym_name.data for x in functions.ops if isinstance(x, FuncOp)]
            return dict(zip(symbols, target.host_units(functions)[0], strict=True))

        with in_processes(units, len(kernels)) as found:
            yield self._jobs_for(itertools.chain(self._rest(module, later), self._new_units(found)))

    def _units_of(self, name: str) -> dict[str, str]:
        """The keys of a kernel's unit and of its routines', by their names."""
        units, waiting = {}, [name]
        while waiting:
            name = waiting.pop()
            units[name] = self._lowered[name].key
            waiting += [x for x in self._lowered[name].symbols - units.keys() if x in self._lowered]
        return units

    def collect(self, buffers: Iterable[Any]) -> tuple[bytes, ...]:
        """`buffers` are the results of the jobs. The order does not depend on what was cached."""
        missing = [key for key, code in self._code.items() if code is None]
        for key, code in zip(missing, map(take_bytes, buffers), strict=True):
            cache.put(key, code)
            self._code[key] = code
        for name, key in self._kernel_keys.items():
            cache.put(key, marshal.dumps(self._units_of(name)))
        return tuple(sorted(filter(None, self._code.values())))
