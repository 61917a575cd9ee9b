"""Loads object code into this process, against the runtime's own native code."""

import ctypes
import itertools
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite.binding as llvm
from numpy._core import _multiarray_umath  # pyright: ignore[reportAttributeAccessIssue]

from ..errors import ModelError
from . import system
from .cache import fetch, get, key_of
from .forking import hold_during_fork
from .headroom import has_headroom, require_room_for_llvm
from .llvmlite_internals import LOCK, emit_to_buffer, take_bytes

T = TypeVar("T")

_SERVICES = "adopt", "alloc", "free", "grow", "nanoseconds", "parallel", "poll"
SERVICES = [f"anyshape_{x}" for x in _SERVICES]
"""What compiled code may call."""
CLEANUP_PASSES = "always_inliner", "sroa", "simplify_cfg"
"""What the translator's IR needs."""
_NUMPY_API = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
"""Places in NumPy's table of C functions, which its ABI fixes."""

_lock = threading.RLock()
hold_during_fork(LOCK)
hold_during_fork(_lock)
_library_code = bytearray()
_names = (f"anyshape_{n}" for n in itertools.count())


def portable_triple(triple: str) -> str:
    """Without macOS's version, on which no code depends. On Windows, the linker takes ELF."""
    triple = re.sub(r"-darwin[\d.]*$", "-darwin", triple)
    return f"{triple}-elf" if triple.endswith("-windows-msvc") else triple


@cache
def process_triple() -> str:
    return portable_triple(llvm.get_process_triple())


@cache
def _host_features() -> frozenset[str]:
    if not process_triple().startswith("x86_64"):
        return frozenset({"neon", *system.arm_features()})
    return frozenset(name for name, has in llvm.get_host_cpu_features().items() if has)


def host_key() -> str:
    """It differs between machines for which other code may be chosen."""
    return key_of(process_triple(), sorted(_host_features()))


def _has_jit_link(triple: str) -> bool:
    """JITLink keeps an object's sections together. llvmlite lacks it on Windows.

    The other linker maps each section on its own, and aborts the process if they land further apart
    than a 32-bit offset reaches. So code for that one has 64-bit addresses.
    """
    return "-windows-" not in triple


def target_machine(triple: str, cpu: str = "", features: str = "", opt: int = 2) -> Any:
    """A new one, since only one thread at a time may use it."""
    require_room_for_llvm()
    if triple == process_triple():  # The other targets would bring 10 MB of LLVM into memory.
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    target = llvm.Target.from_triple(triple)
    reloc, model = ("pic", "small") if _has_jit_link(triple) else ("static", "large")
    return target.create_target_machine(cpu, features, opt, reloc=reloc, codemodel=model)


def run_passes(module: Any, machine: Any, *names: str) -> None:
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
    manager = llvm.create_new_module_pass_manager()
    for name in names:
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, builder)


def lacking(triple: str, features: str) -> str:
    """What this machine lacks to run code for `triple` with LLVM's `features`, if anything."""
    if triple != process_triple():
        return triple
    names = [flag[1:] for flag in features.split(",") if flag.startswith("+")]
    return ", ".join(name for name in names if name not in _host_features())


@cache
def runtime_version() -> str:
    """A digest of all that compiled code may rely on: the text of this package."""
    home = Path(__file__).parent
    files = sorted([*home.glob("*.py"), *home.glob("*/*.py"), *home.glob("*/*.ll")])
    return key_of(*(x.read_text("utf-8") for x in files))


def runtime_source() -> str:
    """The allocator, the thread pool and `abi/`, as LLVM IR for this process."""
    from .translation.library import text_for_python

    return text_for_python(process_triple())


@cache
def library_key() -> str:
    return key_of(runtime_version(), process_triple(), llvm.llvm_version_info, object.__basicsize__)


def library_code(stored: bytes | None = None) -> bytes:
    """The object file of `runtime_source`. An artifact offers its `stored` copy, to save time."""

    def build() -> bytes:
        machine = target_machine(process_triple())
        module = llvm.parse_assembly(runtime_source(), llvm.create_context())
        run_passes(module, machine, *CLEANUP_PASSES)
        return take_bytes(emit_to_buffer(machine, module))

    with _lock:
        if not _library_code:
            _library_code.extend(stored or fetch(library_key(), build))
        return bytes(_library_code)


def build_library_early() -> None:
    """On a machine's first compile, LLVM builds the runtime while Python does other work."""
    if not _library_code and has_headroom(1 << 30) and get(library_key()) is None:
        with suppress(RuntimeError):  # No thread can start.
            threading.Thread(target=library_code, name="anyshape-runtime").start()


def _texts(*names: str) -> str:
    return "".join((Path(__file__).parent / x).read_text("utf-8") for x in names)


def _python_symbols() -> dict[str, int]:
    read = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p)
    table = read(("PyCapsule_GetPointer", ctypes.pythonapi))(_multiarray_umath._ARRAY_API, None)
    found = {name: table[place] for name, place in _NUMPY_API.items()}
    for name in set(re.findall(r'@native\("(\w+)', _texts("abi/cpython.py"))) - found.keys():
        found[name] = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
    return found


class _Runtime:
    def __init__(self) -> None:
        machine = target_machine(process_triple())
        written = _texts(*(f"native/{x}" for x in (system.NATIVE_FILE, "pool.ll", "memory.ll")))
        self.jit = llvm.create_lljit_compiler(machine, use_jit_link=_has_jit_link(process_triple()))
        self.system_symbols = system.symbols(written)
        sources = written + _texts("abi/python.py", "abi/keys.py")
        exports = set(re.findall(r'(?:@|@native\(")(anyshape_\w+)', sources))
        self.library = self.link([library_code()], exports, _python_symbols())
        # Threads and live arrays point into the library until the process ends.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        system.on_fork(after_in_child=ctypes.PYFUNCTYPE(None)(self.library["anyshape_forked"]))

    def link(
        self, code: Iterable[bytes], exports: Iterable[str], imports: Mapping[str, int]
    ) -> Any:
        require_room_for_llvm()
        builder = llvm.JITLibraryBuilder().add_current_process()
        for data in code:
            builder.add_object_img(data)
        for name, address in {**self.system_symbols, **imports}.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        try:
            return builder.link(self.jit, next(_names))
        except RuntimeError as error:
            raise ModelError(f"the compiled code does not link: {error}") from None


def once(make: Callable[[], T]) -> Callable[[], T]:
    """Like `functools.cache`, but two threads never both make the value."""
    cached = cache(make)

    def get() -> T:
        with _lock:
            return cached()

    return get


_runtime = cache(_Runtime)


@contextmanager
def only_linking() -> Iterator[None]:
    """Around a load. Starting LLVM touches 40 MB of its library, of which no run needs any."""
    system.unmap_pages("libllvmlite.so")
    yield
    system.unmap_pages("libllvmlite.so")


def trim() -> None:
    """Empties the allocator's lists, if it has been started."""
    if _runtime.cache_info().currsize:
        ctypes.CFUNCTYPE(None)(runtime_address("anyshape_trim"))()


def runtime_address(name: str) -> int:
    with _lock:
        return _runtime().library[name]


def link(
    code: Iterable[bytes], exports: Iterable[str], imports: Mapping[str, int] | None = None
) -> Any:
    """A library that maps each of `exports` to an address, which is valid while it lives."""
    with _lock:
        services = {name: runtime_address(name) for name in SERVICES}
        return _runtime().link(code, exports, services | dict(imports or {}))
