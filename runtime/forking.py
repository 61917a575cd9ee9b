"""Makes `fork` safe beside other threads that load or compile.

A child has only the thread that forked, so a lock that another thread held stays locked for ever.
Loading and compiling take many: Python's locks on modules that are being imported, llvmlite's, and
LLVM's own. So a fork waits until no other thread is in such a section.
"""

# Their fork hooks take locks that a compile needs. Hooks that are registered later run earlier,
# so importing them first lets ours wait for that compile before those locks are taken.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Generic, TypeVar

from . import system

T = TypeVar("T")


class _Gate:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.inside: set[int] = set()
        """The threads that are in a section."""
        self.forking: set[int] = set()
        """The threads that wait to fork. No new section starts meanwhile."""
        self.locks: list[AbstractContextManager[Any]] = []
        self.generation = 0
        """How many forks lie between the first process and this one."""
        self._held: dict[int, ExitStack] = {}

    def before_fork(self) -> None:
        thread = threading.get_ident()
        held = self._held[thread] = ExitStack()
        held.enter_context(self.changed)
        self.forking.add(thread)
        self.changed.notify_all()
        self.changed.wait_for(lambda: self.inside <= self.forking)
        for lock in self.locks:
            held.enter_context(lock)

    def after_fork_in_parent(self) -> None:
        with self._held.pop(thread := threading.get_ident()):
            self.forking.discard(thread)
            self.changed.notify_all()

    def after_fork_in_child(self) -> None:
        self._held.pop(thread := threading.get_ident()).close()
        self.changed, self.forking = threading.Condition(), set()
        self.inside &= {thread}
        self.generation += 1


_gate = _Gate()
system.on_fork(
    before=_gate.before_fork,
    after_in_parent=_gate.after_fork_in_parent,
    after_in_child=_gate.after_fork_in_child,
)


@contextmanager
def delaying_fork() -> Iterator[None]:
    """A section that a fork on another thread waits for. Sections may nest, and run in parallel."""
    if (thread := threading.get_ident()) in _gate.inside:
        yield
        return
    try:
        with _gate.changed:
            _gate.changed.wait_for(lambda: not _gate.forking)
            _gate.inside.add(thread)
        yield
    finally:
        with _gate.changed:
            _gate.inside.discard(thread)
            _gate.changed.notify_all()


@contextmanager
def may_fork_at_once() -> Iterator[bool]:
    """Whether no other thread is in a section. None enters one meanwhile."""
    with _gate.changed:
        yield _gate.inside <= {threading.get_ident()}


def hold_during_fork(lock: AbstractContextManager[Any]) -> None:
    """Registers a lock that threads also take outside any section, and before the earlier ones."""
    _gate.locks.insert(0, lock)


class PerProcess(Generic[T]):
    """Call it for a value that is made on first use, and made anew in a forked child."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def __call__(self) -> T:
        generation = _gate.generation
        return self._values.get(generation) or self._values.setdefault(generation, self._make())


class ProcessLock(PerProcess[AbstractContextManager[Any]]):
    """`with lock():` takes a lock that is free in a forked child, so no fork has to wait for it.

    What it guards must be sound at every moment, since the child finds it as it was.
    """

    def __init__(self) -> None:
        super().__init__(threading.Lock)


class cached_property(Generic[T]):
    """`functools.cached_property` without the lock that it takes in Python 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> T:
        if instance is None:
            return self  # pyright: ignore[reportReturnType]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
