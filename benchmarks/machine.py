"""The machine's own limits, measured without anyshape's compiler."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

CHAINS = 12
STEPS = 20_000_000


def _best(task, threads, rounds=5):
    with ThreadPoolExecutor(threads) as pool:
        seconds = []
        for _ in range(rounds):
            start = time.perf_counter()
            list(pool.map(task, range(threads)))
            seconds.append(time.perf_counter() - start)
    return min(seconds)


def bandwidth(threads):
    """Bytes read and written per second by the C library's copy of 256 MB."""
    source, target = np.ones((2, threads, (256 << 20) // threads), np.uint8)
    return 2 * source.size / _best(lambda n: np.copyto(target[n], source[n]), threads)


def read_bandwidth(threads):
    """Bytes per second of a loop that only reads, over 512 MB. It is the best of 1 to 4 streams."""
    data = np.ones((threads, (512 << 20) // threads), np.uint8)
    loops = [_reader(data.shape[1] // streams, streams) for streams in (1, 2, 4)]
    return data.size / min(_best(lambda n, x=x: x(data[n].ctypes.data), threads) for x in loops)


def _reader(length, streams):
    kind, steps = "<16 x i32>", []
    for n in range(streams):
        steps += [
            f"%i{n} = add i64 %i, {n * length}\n%at{n} = getelementptr i8, ptr %p, i64 %i{n}",
            f"%ahead{n} = getelementptr i8, ptr %at{n}, i64 2048",
            f"call void @llvm.prefetch.p0(ptr %ahead{n}, i32 0, i32 2, i32 1)",
            f"%x{n} = load {kind}, ptr %at{n}, align 1\n%a{n + 1} = add {kind} %a{n}, %x{n}",
        ]
    return _native(
        "start:\nbr label %loop\nloop:\n%i = phi i64 [0, %start], [%next, %loop]",
        f"%a0 = phi {kind} [zeroinitializer, %start], [%a{streams}, %loop]",
        *steps,
        f"%next = add i64 %i, 64\n%more = icmp ult i64 %next, {length - 63}",
        f"br i1 %more, label %loop, label %done\ndone:\nstore {kind} %a{streams}, ptr %p, align 1",
    )


_engines = []


def _native(*lines):
    """A function of one pointer, `%p`. LLVM declares the intrinsics that it calls."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    features = llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(features=features)
    text = "\n".join(["define void @run(ptr %p) {", *lines, "ret void\n}"])
    _engines.append(engine := llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine))
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("run"))


def has_bf16():
    return llvm.get_host_cpu_features().get("avx512bf16", False)


def _instruction(precision):
    """The sums' type, the products in one step, and a step from `%a{n}` to `%b{n}`."""
    has = llvm.get_host_cpu_features().get
    lanes = 16 if has("avx512f") else 8 if has("avx") else 4
    floats, words, bits = f"<{lanes} x float>", f"<{lanes} x i32>", 32 * lanes

    def call(name, result, *operands):
        return f"call {result} @llvm.{name}({', '.join(operands)})"

    if precision == "bf16" and has_bf16():
        pairs = f"%h{{n}} = bitcast {floats} %first to <32 x bfloat>\n%b{{n}} = "
        operands = f"{floats} %a{{n}}", *["<32 x bfloat> %h{n}"] * 2
        return floats, 32, pairs + call("x86.avx512bf16.dpbf16ps.512", floats, *operands)
    if precision == "int8" and (has("avx512vnni") or has("avxvnni")):
        operands = f"{words} %a{{n}}", *[f"{words} %first"] * 2
        return words, 4 * lanes, "%b{n} = " + call(f"x86.avx512.vpdpbusd.{bits}", words, *operands)
    if precision == "int8" and has("avx2"):
        # The exact product without VNNI. As assembly, it is not hoisted out of the loop.
        step = (
            f'%w{{n}} = call {words} asm sideeffect "vpmaddwd $1, $1, $0", "=v,v"({words} %first)'
        )
        return words, 2 * lanes, f"{step}\n%b{{n}} = add {words} %a{{n}}, %w{{n}}"
    operands = *[f"{floats} %first"] * 2, f"{floats} %a{{n}}"
    return floats, lanes, "%b{n} = " + call(f"fma.v{lanes}f32", floats, *operands)


def peak_flops(threads, precision="f32"):
    """Of independent multiply-adds on the widest registers, by the best instruction there is."""
    (kind, products, step), chains = _instruction(precision), range(CHAINS)
    spin = _native(
        "start:",
        *(f"%first{n} = load volatile {kind}, ptr %p, align 4" for n in ("", *chains)),
        "br label %loop\nloop:\n%i = phi i64 [0, %start], [%next, %loop]",
        *(f"%a{n} = phi {kind} [%first{n}, %start], [%b{n}, %loop]" for n in chains),
        *(step.format(n=n) for n in chains),
        f"%next = add i64 %i, 1\n%more = icmp ult i64 %next, {STEPS}",
        "br i1 %more, label %loop, label %done\ndone:",
        *(f"store volatile {kind} %b{n}, ptr %p, align 4" for n in chains),
    )
    zeros = np.zeros(16, np.float32)
    seconds = _best(lambda _: spin(zeros.ctypes.data), threads)
    return 2 * products * CHAINS * STEPS * threads / seconds


_best_seen = {}


class Limits(NamedTuple):
    """What this machine can do in a second."""

    flops: float
    read_bytes: float
    copied_bytes: float

    @staticmethod
    def of(threads, precision="f32"):
        """The best that this process has seen, since a busy machine understates them."""
        now = peak_flops(threads, precision), read_bandwidth(threads), bandwidth(threads)
        _best_seen[threads, precision] = list(
            map(max, now, _best_seen.get((threads, precision), now))
        )
        return Limits(*_best_seen[threads, precision])

    def share(self, seconds, flops=0, read=0, copied=0):
        """The share of whichever limit is nearest, as a cell of a table."""
        least = {"FMA": flops / self.flops, "read": read / self.read_bytes}
        least["copy"] = copied / self.copied_bytes
        name = max(least, key=least.get)
        return f"{least[name] / seconds:.0%} of {name}"
