"""Runs code for instruction sets that this x86 host lacks.

LLVM splits vectors that are too wide by itself. Each intrinsic is replaced by a function in plain
IR, written from the instruction's description in Intel's and Arm's manuals.
"""

import re
from contextlib import contextmanager
from unittest import mock

from anyshape.lowering.cpu import objects
from anyshape.lowering.cpu.families import Cpu, cpu_named

_DECLARATION = re.compile(
    r"^declare <(\d+) x (\w+)> @(llvm\.(?:x86|aarch64)\.[\w.]+)\((.*)\)$", re.MULTILINE
)


def _dot(lanes, result, types, group, a_kind, b_kind, add):
    """Each lane sums `group` products. An operand's kind is its element, and how that widens."""
    count, total = lanes * group, f"<{lanes} x {result}>"
    wide, lines = f"<{count} x {result}>", []
    for name, n, (element, widen) in (("a", len(types) - 2, a_kind), ("b", len(types) - 1, b_kind)):
        narrow = f"<{count} x {element}>"
        lines.append(f"%{name}.raw = bitcast {types[n]} %x{n} to {narrow}")
        if element == "i16" and result == "float":
            lines.append(f"%{name}.bits = zext {narrow} %{name}.raw to <{count} x i32>")
            lines.append(f"%{name}.high = shl <{count} x i32> %{name}.bits, splat (i32 16)")
            lines.append(f"%{name} = bitcast <{count} x i32> %{name}.high to {wide}")
        else:
            lines.append(f"%{name} = {widen} {narrow} %{name}.raw to {wide}")
    lines.append(f"%p = {'fmul' if result == 'float' else 'mul'} {wide} %a, %b")
    so_far = "%x0" if len(types) == 3 else "zeroinitializer"
    for n in range(group):
        picks = ", ".join(f"i32 {k}" for k in range(n, count, group))
        lines.append(f"%p{n} = shufflevector {wide} %p, {wide} poison, <{lanes} x i32> <{picks}>")
        lines.append(f"%s{n} = " + add.format(type=total, a=so_far, b=f"%p{n}", lanes=lanes))
        so_far = f"%s{n}"
    return [*lines, f"ret {total} {so_far}"]


_ADD, _FADD = "add {type} {a}, {b}", "fadd {type} {a}, {b}"
_SATURATING = "call {type} @llvm.sadd.sat.v{lanes}i16({type} {a}, {type} {b})"
_U8, _I8, _I16 = ("i8", "zext"), ("i8", "sext"), ("i16", "sext")
_DOTS = {
    "vpdpbusd": (4, _U8, _I8, _ADD),
    "sdot": (4, _I8, _I8, _ADD),
    "pmaddw.d": (2, _I16, _I16, _ADD),
    "pmaddubs.w": (2, _U8, _I8, _SATURATING),
    "dpbf16ps": (2, _I16, _I16, _FADD),
    "bfdot": (2, _I16, _I16, _FADD),
}
_SCALE = [
    "%n = call <16 x i32> @llvm.fptosi.sat.v16i32.v16f32(<16 x float> %x1)",
    "%y = call <16 x float> @llvm.ldexp.v16f32.v16i32(<16 x float> %x0, <16 x i32> %n)",
    "ret <16 x float> %y",
]


def _emulated(text):
    text = text.replace("bfloat", "i16")
    for found in list(_DECLARATION.finditer(text)):
        lanes, result, name, types = int(found[1]), found[2], found[3], found[4].split(", ")
        rule = next((x for key, x in _DOTS.items() if key in name), None)
        if rule or "scalef" in name:
            body = _dot(lanes, result, types, *rule) if rule else _SCALE
            parameters = ", ".join(f"{kind} %x{n}" for n, kind in enumerate(types))
            head = f"define internal <{lanes} x {result}> @{name}({parameters}) {{"
            text = text.replace(found[0], "\n".join([head, *body, "}"]))
            text = text.replace(f"@{name}(", f"@emulated.{name}(")
    return text


@contextmanager
def emulating(name):
    """Inside, `compile(cpu=name)` works. A CPU that runs here is left alone."""
    if cpu_named(name).runs_here:
        yield
        return
    host, real = cpu_named(), objects.code_generator

    def code_generator(text, cpu):
        real(text, cpu)  # LLVM must be able to select the true instructions too.
        return real(_emulated(text).replace(cpu.triple, host.triple), host)

    with (
        mock.patch.object(objects, "code_generator", code_generator),
        mock.patch.object(Cpu, "runs_here", True),
    ):
        yield
