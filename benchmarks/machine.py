"""The machine's own limits, measured without anyshape's compiler."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np

CHAINS = 12
STEPS = 20_000_000


def _best(task, threads, rounds=7):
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


def peak_flops(threads):
    """Of independent f32 multiply-adds on the widest registers."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    kind, chains = f"<{lanes} x float>", range(CHAINS)
    fma = f"{kind} @llvm.fma.v{lanes}f32"
    lines = [
        f"declare {fma}({kind}, {kind}, {kind})",
        "define void @spin(ptr %p) {\nstart:",
        *(f"%first{n} = load volatile {kind}, ptr %p, align 4" for n in ("", *chains)),
        "br label %loop\nloop:\n%i = phi i64 [0, %start], [%next, %loop]",
        *(f"%a{n} = phi {kind} [%first{n}, %start], [%b{n}, %loop]" for n in chains),
        *(f"%b{n} = call {fma}({kind} %first, {kind} %first, {kind} %a{n})" for n in chains),
        f"%next = add i64 %i, 1\n%more = icmp ult i64 %next, {STEPS}",
        "br i1 %more, label %loop, label %done\ndone:",
        *(f"store volatile {kind} %b{n}, ptr %p, align 4" for n in chains),
        "ret void\n}",
    ]
    machine = llvm.Target.from_default_triple().create_target_machine(features=features.flatten())
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(lines)), machine)
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
    zeros = np.zeros(lanes, np.float32)
    return 2 * lanes * CHAINS * STEPS * threads / _best(lambda _: spin(zeros.ctypes.data), threads)
