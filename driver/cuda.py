"""The code of a module that has been lowered for a GPU."""

from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..lowering.cuda import ptx

TARGETS = {"cuda": False, "cuda-tf32": True}
"""Whether each lets products of f32 matrices round their operands to TF32."""


def require_device() -> None:
    """Fails before a compile, and not after it, if there is no GPU to run on."""
    from ..runtime.cuda import device

    device.current_device()


def emit(module: ModuleOp, form: str) -> str:
    """The device's side, as `llvm` IR or else as PTX."""
    text = ptx.device_text(module)
    return text if form == "llvm" else ptx.ptx(text)


def host_units(module: ModuleOp, triple: str) -> tuple[list[str], tuple[tuple[str, str], ...]]:
    text, messages = ptx.host_text(module)
    return [f'target triple = "{triple}"\n\n{text}'], messages


def device_fields(module: ModuleOp) -> dict[str, Any]:
    """What an `Image` holds for the device."""
    names = tuple(x.sym_name.data for x in ptx.kernels(module))
    return {"ptx": emit(module, "ptx"), "kernels": names}
