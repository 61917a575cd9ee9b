"""Objects for the systems that cannot run here."""

from dataclasses import replace

import anyshape
import pytest
from anyshape.driver import compiler
from anyshape.driver.targets import target_named
from anyshape.lowering.cpu import objects
from anyshape.runtime.linking import target_machine
from llvmlite import binding as llvm


@pytest.mark.parametrize(
    ("cpu", "triple", "magic"),
    [
        ("neon", "arm64-apple-darwin24.1.0", b"\xcf\xfa\xed\xfe"),
        ("avx2", "x86_64-apple-darwin21.6.0", b"\xcf\xfa\xed\xfe"),
    ],
)
def test_mach_o(cpu, triple, magic):
    b, target = anyshape.NetBuilder(), target_named("cpu", cpu)
    x = b.input("x", ["n", "n"])
    family = replace(target.cpu, triple=triple)
    text, _ = objects.llvm_text(compiler.lower(b.build(b.softmax(x @ x)), target), family)
    code = target_machine(triple, family.model, family.flags).emit_object(llvm.parse_assembly(text))
    assert code.startswith(magic) and b"\0_anyshape_parallel\0" in code
