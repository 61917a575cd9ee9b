"""The object files of a compile, from the cache where it has them.

A unit of LLVM IR is known by its text. A CPU kernel is also known by its text before it is
scheduled, so one that another program has had is neither scheduled nor lowered.
"""

import itertools
import logging
import marshal
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ...dialects import kernel
from ...dialects.graph.program import print_module
from ...lowering.cpu import objects
from ...lowering.kernel_pass import KernelPass
from ...runtime import cache
from ...runtime.llvmlite_internals import take_bytes
from .. import pipeline
from ..targets import CpuTarget, Messages, Target
from .fingerprint import fingerprint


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

    def _may_share_kernels(self, module: ModuleOp) -> bool:
        """A kernel's text must decide its code, and that of the routines that it calls."""
        is_own = type(self._target) is CpuTarget and not self._target.strategies
        is_early = not any(
            isinstance(x, FuncOp) or (isinstance(x, kernel.Func) and x.signature().schedule)
            for x in module.ops
        )
        return bool(cache.limit()) and is_own and is_early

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

    def _units(self, module: ModuleOp) -> Iterator[str]:
        target, passes = self._target, self._target.lowering()
        target.check_loops(module)
        earlier = list(itertools.takewhile(lambda x: not isinstance(x, KernelPass), passes))
        if shares := self._may_share_kernels(pipeline.run_passes(earlier, module)):
            self._recall_kernels(module)
        for functions in pipeline.run_by_kernel(passes[len(earlier) :], module):
            detached = [module.body.block.detach_op(x) for x in functions]
            texts, _ = target.host_units(ModuleOp(detached))
            if not shares:
                yield from texts
                continue
            for function, text in zip(detached, texts, strict=True):
                assert isinstance(function, FuncOp)
                name, symbols = function.sym_name.data, re.findall(r'@"?([\w.$-]+)', text)
                self._lowered[name] = _Function(self._key(text), frozenset(symbols))
                if name not in self._linked:
                    yield text
        texts, self.messages = target.host_units(module)
        logging.getLogger("anyshape").debug("generating code")
        yield from texts

    def jobs(self, module: ModuleOp) -> Iterator[Callable[[], Any]]:
        """Lowers `module`, and gives LLVM's work on each unit as soon as that is ready."""
        for text in self._units(module):
            key = self._key(text)
            self._code[key] = cache.get(key)
            if self._code[key] is None:
                yield objects.code_generator(text, self._target.cpu)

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
