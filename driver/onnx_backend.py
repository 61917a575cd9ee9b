"""anyshape as a backend of `onnx.backend`, and so of `onnx.backend.test.BackendTest`."""

from collections.abc import Mapping
from typing import Any

import onnx
from onnx.backend import base

from ..errors import Error
from ..frontend.onnx import import_model
from ..runtime.executable import Executable
from . import artifacts  # noqa: F401  (It registers pickling.)
from .compiler import executable_of
from .targets import TARGETS, target_named


class Prepared(base.BackendRep):
    def __init__(self, executable: Executable) -> None:
        self.executable = executable

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes one array, a list or a mapping. The results go by position and by name."""
        if isinstance(inputs, Mapping):
            results = self.executable(**inputs)
        else:
            results = self.executable(*inputs if isinstance(inputs, list | tuple) else [inputs])
        names = [spec.name for spec in self.executable.outputs]
        return base.namedtupledict("Outputs", names)(*results)


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """A CUDA device counts only if it can run something."""
        if (target := _target(device)) == "cpu" or target not in TARGETS:
            return target == "cpu"
        try:
            cls.run_node(onnx.helper.make_node("Constant", [], ["y"], value_int=0), [], device)
        except Error:
            return False
        return True

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            import_model(model)
        except Error:
            return False
        return _target(device) in TARGETS

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> Prepared:
        """Of `options`, `threads` is passed to `compile`."""
        program, target = import_model(model), target_named(_target(device))
        return Prepared(executable_of(program, target, options.get("threads")))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` defaults to the newest."""
        given = dict(zip(filter(None, node.input), inputs, strict=True))
        stored = [onnx.numpy_helper.from_array(x[...], name) for name, x in given.items()]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        version = options.get("opset_version", onnx.defs.onnx_opset_version())
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], node.op_type, [], results, stored),
            opset_imports=[onnx.helper.make_opsetid(node.domain, version)],
        )
        return cls.run_model(model, [], device)


def _target(device: str) -> str:
    return device.lower().removesuffix(":0")
